"""What a `System` declares: checked, saved, and independent of its names."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sympy import exp, log

import tsfast
from tsfast import Coordinates, System
from tsfast.systems import adm1, operating_point, pendulum
from tsfast.systems.scenarios import draw_scenarios

LOGARITHMS = Coordinates(
    lambda x, p: {"excess": x.b - p.k * x.a, "size": log(x.a)},
    lambda z, p: {"a": exp(z.size), "b": z.excess + p.k * exp(z.size)},
    spread={"excess": 0.01},
    settled=["excess"],
)


def plant(**declared):
    def dynamics(x, u, p):
        return {"a": u.u - x.a, "b": 50 * (p.k * x.a - x.b)}

    return System(dynamics, {"a": (0, 4), "b": (0, 8)}, {"u": (0, 4)}, {"k": 2}, **declared)


def reloaded(system, tmp_path):
    tsfast.save(system, tmp_path / "system.safetensors")
    return tsfast.load(tmp_path / "system.safetensors")


def test_coordinates_follow_the_parameters_and_are_saved(tmp_path):
    system = plant(coordinates=LOGARITHMS, positive="a", angles=["b"]).with_params(k=3)
    for model in (system, reloaded(system, tmp_path)):
        assert (model.positive, model.angles, model.angle_outputs) == (("a",), ("b",), ("b",))
        assert (model.n_leading, model.coordinate_spread[1]) == (1, 0.01)
        assert_allclose(model.encode([2, 7]), [np.log(2), 1])
        assert_allclose(model.decode([[np.log(2)]]), [[2, 6]])
        z = torch.tensor([0.5], dtype=torch.float64, requires_grad=True)
        model.decode(z).sum().backward()
        assert_allclose(z.grad, 4 * np.exp(0.5))


def test_no_coordinates_give_a_negative_state(tmp_path):
    system = reloaded(plant(positive=["a"]), tmp_path)
    z = np.random.default_rng(0).normal(0, 30, (1000, 2))
    x = system.decode(z)
    assert x[:, 0].min() >= 0 and np.array_equal(x[:, 1], z[:, 1])
    assert_allclose(system.decode(system.encode(x)), x, atol=1e-9)


def test_bundled_scenarios_are_found_again_and_own_ones_left_out(tmp_path):
    def draw(n, rng, system, dt):
        return np.ones((n, 2)), np.full((n, round(1 / dt), 1), system.params["k"]), None

    own = plant(scenarios=draw).with_params(k=3)
    x0, u, params = draw_scenarios(own, None, 4, 0.1, np.random.default_rng(0), vary={"k": (1, 2)})
    assert u.shape == (4, 10, 1) and (u == 3).all() and params["k"].max() < 2
    assert reloaded(own, tmp_path).scenarios is None

    digester = adm1(V_liq=2400)
    first, second = (
        s.scenarios(2, np.random.default_rng(0)) for s in (digester, reloaded(digester, tmp_path))
    )
    assert_array_equal(first[1], second[1])


def test_declarations_go_by_position():
    digester = adm1()
    saved = digester.to_saved()
    saved.config["states"] = [(f"s{i}", ends) for i, ends in enumerate(digester.states.values())]
    renamed, x = System.from_saved(saved), operating_point(digester)
    assert_array_equal(renamed.encode(x), digester.encode(x))
    assert len(renamed.positive) == 40 and "s30" not in renamed.positive and renamed.scenarios


def test_an_output_that_is_an_angle_state_is_an_angle():
    assert pendulum().angle_outputs == ("angle",)


@pytest.mark.parametrize(
    ("declared", "cause"),
    [
        ({"positive": ["c"]}, "positive has the unknown name 'c'"),
        ({"angles": ["u"]}, "angles has the unknown name 'u'"),
        ({"scenarios": [1, 2]}, "scenarios must be a function"),
        ({"coordinates": (log, exp)}, "must be a Coordinates"),
        ({"coordinates": Coordinates(lambda x, p: {"a": x.a}, None)}, "must return 2 coordinates"),
        (
            {"coordinates": Coordinates(LOGARITHMS.encode, lambda z, p: {"a": 10**z.size, "b": 1})},
            "decode does not undo encode",
        ),
    ],
)
def test_bad_declarations_are_refused(declared, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        plant(**declared)
