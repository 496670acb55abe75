"""Gradients through `System.simulate`, against finite differences and closed forms."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from sympy import Max, Piecewise, sign, sin

from tsfast import System, Table, t
from tsfast.systems import adm1, nominal_feed, operating_point, pendulum

SPRING = Table([-2, 0, 0.5, 2], [-3, 0, 0.2, 4])
DYNAMICS = {
    "smooth": lambda x, u, p: {"q": x.v, "v": u.u * sin(t) - p.k * sin(x.q) - p.c * x.v},
    "stiff": lambda x, u, p: {"q": x.v, "v": 1e5 * (u.u - p.k * x.q**3 - x.v) - p.c * x.v},
    "bends": lambda x, u, p: {"q": x.v, "v": Max(u.u, x.v) - p.k * SPRING(x.q) - p.c * x.v},
    "jumps": lambda x, u, p: {
        "q": x.v,
        "v": u.u - 4 * p.k * x.q - p.c * sign(x.v) + Piecewise((1, t > p.k), (0, True)),
    },
    "sticks": lambda x, u, p: {"q": x.v, "v": 0.2 * u.u - p.k * x.q - 2 * p.c * sign(x.v)},
}


def plant(name):
    states = {"q": (-2, 2), "v": (-4, 4)}
    return System(DYNAMICS[name], states, {"u": (-1, 1)}, {"k": 1.0, "c": 0.3})


def leaf(value, dtype=torch.float64):
    return torch.tensor(value, dtype=dtype, requires_grad=True)


@pytest.mark.parametrize("name", DYNAMICS)
@pytest.mark.parametrize("hold", ["zoh", "foh"])
def test_gradcheck(name, hold):
    system, times = plant(name), [0, 0.5, 1.2, 1.5, 2.6, 3.7]
    x0, u, k = leaf([[1.0, 0.3], [-0.7, 0.1]]), leaf([0.3, 0.3, -0.5, 1, 0, 0]), leaf([1.1, 0.9])

    def run(x0, k, c, u):
        return system.simulate(x0, u, None, hold, {"k": k, "c": c}, t=times, rtol=1e-9)

    for inputs in (u, u.detach()):
        assert torch.autograd.gradcheck(run, (x0, k, leaf(0.3), inputs), eps=1e-5, atol=1e-3)


def test_gradcheck_at_default_settings_by_name_and_through_step():
    system = pendulum()

    def run(theta, torque, w2):
        x = system.simulate({"theta": theta, "omega": 0}, {"torque": torque}, 0.02)
        return system.step(x[-1], torque[0], 0.3, torque[1], {"w2": w2})

    assert torch.autograd.gradcheck(run, (leaf(1.0), leaf([0.5] * 30), leaf(9.0)))


@pytest.mark.parametrize("unit", [1e-9, 1.0, 1e6])
def test_a_run_at_rest_has_its_gradients_in_any_unit(unit):
    lag = System(
        lambda x, u, p: {"x": u.u - p.k * x.x}, {"x": (0, unit)}, {"u": (0, unit)}, {"k": 2}
    )
    x0, u = leaf([0.0]), leaf([0.0] * 11)
    lag.simulate(x0, u, 0.5)[-1].backward()
    assert_allclose(x0.grad, np.exp(-10), 1e-4)
    assert_allclose(u.grad, [*((1 - np.exp(-1)) / 2 * np.exp(-np.arange(9.0, -1, -1))), 0], 1e-4)


def test_float32_arguments_and_later_changes_to_them():
    x0, u = leaf([1.0, 0], torch.float32), np.ones(5)
    pendulum().simulate(x0, u, 0.1).sum().backward()
    expected, x0.grad = x0.grad, None
    x = pendulum().simulate(x0, u, 0.1)
    u[:] = 9
    x.sum().backward()
    assert x.dtype == x0.grad.dtype == torch.float32 and torch.equal(x0.grad, expected)
    with torch.no_grad():
        assert not pendulum().simulate(x0, u, 0.1).requires_grad
    with pytest.raises(ValueError, match="get no gradient"):
        pendulum().simulate(x0, u, t=leaf([0.0, 1, 2, 3, 4]))


def test_the_digester_by_a_rate_constant():
    digester = adm1()
    x0, feed = operating_point(digester), np.tile(1.5 * nominal_feed(digester), (6, 1))

    def acetate(k):
        return digester.simulate(x0, feed, 1.0, params={"k_m_ac": k}, rtol=1e-8)[-1, 6]

    acetate(k := leaf(11.0)).backward()
    assert_allclose(k.grad, (acetate(11.01) - acetate(10.99)) / 0.02, 1e-4)


def test_gradients_outlast_an_empty_tank():
    tank = System(
        lambda x, u, p: {"h": u.q - p.a * x.h**0.5}, {"h": (0, 5)}, {"q": (0, 2)}, {"a": 0.5}
    )
    inflow = np.repeat([0, 1.5], 40)

    def level(a):
        return tank.simulate(4, inflow, 0.3, params={"a": a}, rtol=1e-9)[-1, 0]

    level(a := leaf(0.5)).backward()
    assert_allclose(a.grad, (level(0.5001) - level(0.4999)) / 2e-4, 1e-4)
