"""Time, tables, jumps and narrow features, against closed forms."""

import numpy as np
import pytest
import sympy
import torch
from numpy.testing import assert_allclose
from sympy import Abs, Heaviside, Max, Mod, Piecewise, exp, floor, sign, sin, sqrt, tanh

import tsfast
from tsfast import System, Table, t

both_methods = pytest.mark.parametrize("method", ["auto", "stiff"])
W = 1e-3
# Functions of s that act only near s = 3.33, and their integrals from 0 to 10.
NARROW = {
    "band": (lambda s: Piecewise((1, (s > 3.33) & (s < 3.33 + W)), (0, True)), W),
    "abs band": (lambda s: Piecewise((1, Abs(s - 3.33) < W), (0, True)), 2 * W),
    "square band": (lambda s: Piecewise((1, (s - 3.33) ** 2 < W**2), (0, True)), 2 * W),
    "two steps": (lambda s: Heaviside(s - 3.33) - Heaviside(s - 3.33 - W), W),
    "triangle": (lambda s: Max(0, 1 - Abs(s - 3.33) / W), W),
    "table": (lambda s: Table(3.33 + W * np.arange(3), [0, 1, 0])(s), W),
    "smooth table": (lambda s: Table(3.33 + W * np.arange(3), [0, 1, 0], True)(s), 4 / 3 * W),
    "gaussian": (lambda s: exp(-(((s - 3.33) / W) ** 2)), np.pi**0.5 * W),
    "tanh pair": (lambda s: tanh((s - 3.33) / W) - tanh((s - 3.33) / W - 1), 2 * W),
    "sigmoids": (lambda s: 1 / (1 + exp((3.33 - s) / W)) / (1 + exp((s - 3.35) / W)), 0.02),
    "quartic peak": (lambda s: 1 / (1 + ((s - 3.33) / W) ** 4), np.pi / 2**0.5 * W),
    "pulse train": (lambda s: Piecewise((1, Mod(s, 1) < W), (0, True)), 10 * W),
    "crests": (lambda s: Heaviside(sin(8 * np.pi * s) - 0.9999), 10 * np.arccos(0.9999) / np.pi),
}


@pytest.mark.parametrize("name", NARROW)
def test_no_narrow_feature_of_time_or_state_is_missed(name):
    feature, area = NARROW[name]
    system = System(
        lambda x, u, p: {"s": 1, "by_state": feature(x.s), "by_time": feature(t)},
        states={"s": (0, 10), "by_state": (0, 0.01), "by_time": (0, 0.01)},
    )
    for times in ([0, 10], np.linspace(0, 10, 11), np.linspace(0, 10, 778)):
        assert_allclose(system.simulate([0, 0, 0], t=times)[-1, 1:], area, 3e-5)


@both_methods
def test_a_cart_is_braked_by_a_strip_and_turned_by_a_barrier(method):
    def cart(x, u, p):
        barrier = 1e3 * (x.q - 6) / 0.02 * exp(-(((x.q - 6) / 0.02) ** 2))
        return {
            "q": x.v,
            "v": barrier - Piecewise((5 * x.v, (x.q > 3.33) & (x.q < 3.38)), (0, True)),
        }

    rng = np.random.default_rng(0)
    x0 = np.c_[rng.uniform(0, 3, 24), rng.uniform(1, 2, 24)]
    system = System(cart, {"q": (0, 10), "v": (-2, 2)})
    x = system.simulate(x0, dt=1.0, n_samples=20, method=method)
    assert_allclose(x[:, -1, 1], 0.5 - x0[:, 1], atol=1e-4)  # through the strip, there and back


def coulomb_rest(q, mu):
    "Where a unit oscillator, released at q, sticks: each half swing loses 2 mu."
    while abs(q) > mu:
        q = 2 * mu * np.sign(q) - q
    return q


FRICTIONS = {"sign": sign, "piecewise": lambda v: Piecewise((1, v > 0), (-1, True))}


@pytest.mark.parametrize("form", FRICTIONS)
@pytest.mark.parametrize("settings", [{}, {"rtol": 1e-3}, {"rtol": 1e-10}, {"method": "nonstiff"}])
def test_dry_friction_sticks_where_it_should(form, settings):
    system = System(
        lambda x, u, p: {"q": x.v, "v": u.force - x.q - 0.1 * FRICTIONS[form](x.v)},
        states={"q": (-2, 2), "v": (-2, 2)},
        inputs={"force": (-1, 1)},
    )
    q0, near = np.linspace(-1.93, 1.9, 9), 30 * settings.get("rtol", 1e-6) + 1e-8
    x = system.simulate(np.c_[q0, 0 * q0], np.zeros(101), 0.5, **settings)
    assert_allclose(x[:, -1], [[coulomb_rest(q, 0.1), 0] for q in q0], atol=near)

    force = 0.09 * np.sin(np.arange(200))  # never enough, and then enough
    x = system.simulate([0, 0], np.r_[force, 0.3, 0.3], np.pi / 2, **settings)
    assert_allclose(x[:-1], 0, atol=near)
    assert_allclose(x[-1], [0.2, 0.2], atol=near)


def test_blocks_stick_together_and_break_away_one_by_one():
    "Each of three blocks is pulled with the force t, and moves off once that passes its friction."
    limits = {"a": 1.0, "b": 2.0, "c": 2.0}
    system = System(
        lambda x, u, p: {k: t - mu * sign(x[k]) for k, mu in limits.items()},
        states=dict.fromkeys(limits, (-5, 5)),
    )
    times = np.linspace(0, 4, 14)
    exact = (times[:, None] - list(limits.values())).clip(min=0) ** 2 / 2
    assert_allclose(system.simulate([0, 0, 0], t=times), exact, atol=1e-6)


def test_a_relay_holds_its_set_point_and_a_quantiser_its_edge():
    def plant(x, u, p):
        heater = Piecewise((30, x.T < 293), (0, True))
        return {"T": heater - (x.T - 283), "energy": heater, "level": 2.5 - floor(x.level)}

    system = System(plant, {"T": (280, 300), "energy": (0, 100), "level": (0, 5)})
    warm = np.log(1.5)  # then the heater runs a third of the time
    x = system.simulate([283, 0, 0.2], dt=1.0, n_samples=11)
    assert_allclose(x[-1], [293, 30 * warm + 10 * (10 - warm), 3], 1e-5)


def test_a_state_slides_along_a_curved_switch():
    def spiral(x, u, p):
        push = -0.5 * sign(x.a**2 + x.b**2 - 1) + 0.2
        return {"a": push * x.a - x.b, "b": push * x.b + x.a}

    x = System(spiral, {"a": (-2, 2), "b": (-2, 2)}).simulate([0.5, 0], t=[0, 5, 10])
    assert_allclose(x[1:], [[np.cos(s), np.sin(s)] for s in (5, 10)], atol=1e-4)


@pytest.mark.parametrize(
    "outflow",
    [
        lambda h: sqrt(Max(h, 0)),
        lambda h: Piecewise((sqrt(h), h > 0), (0, True)),
        lambda h: sign(h) * sqrt(Abs(h)),
        lambda h: sqrt(Table([0, 9], [0, 9])(h)),
    ],
)
@both_methods
def test_a_locked_branch_is_not_taken_beyond_its_domain(outflow, method):
    system = System(lambda x, u, p: {"h": u.q - outflow(x.h)}, {"h": (0, 4)}, {"q": (0, 1)})
    x = system.simulate(1, np.r_[np.zeros(8), np.ones(80)], 0.5, method=method)[:, 0]
    assert_allclose(x[:9], (1 - np.arange(9) / 4).clip(min=0) ** 2, atol=1e-5)
    assert_allclose(x[-1], 1, atol=1e-5)


def test_a_state_that_rests_on_a_switch_takes_the_branch_as_written():
    def valves(x, u, p):
        above, from_zero = (Piecewise((1, test), (0, True)) for test in (x.z > 0, x.z >= 0))
        return {"z": 0, "a": above + sign(x.z), "b": from_zero, "c": Heaviside(u.u)}

    system = System(valves, dict.fromkeys("zabc", (-1, 1)), {"u": (-1, 1)})
    assert_allclose(
        system.simulate([0] * 4, [0, -1, 3], 1.0, "foh")[-1], [0, 0, 2, 0.75], atol=1e-9
    )


def with_everything():
    curve, rng = Table([3, 1, 0, -2], [0, 2, 1, 5], smooth=True), np.random.default_rng(0)

    def dynamics(x, u, p):
        hidden = [tanh(z) for z in tsfast.dense(rng.normal(size=(3, 2)), [x.a, u.u], [p.k, 0, 1])]
        return {"a": curve(x.a) * sin(t) - x.a + tsfast.dense([[p.k, 0.5, -1]], hidden)[0]}

    def outputs(x, u, p):
        return {"y": x.a * u.u + Table([0, 1], [0, 2])(t)}

    return System(dynamics, {"a": (-3, 4)}, {"u": (-1, 1)}, {"k": 0.7}, outputs), curve


def test_time_tables_and_dense_layers_agree_in_every_back_end(tmp_path):
    system, curve = with_everything()
    rng = np.random.default_rng(1)
    x, u, times = rng.uniform(-3, 4, (50, 1)), rng.uniform(-1, 1, (50, 1)), rng.uniform(0, 2, 50)
    hidden = np.tanh(np.c_[x, u] @ np.random.default_rng(0).normal(size=(3, 2)).T + [0.7, 0, 1])
    exact = curve(x) * np.sin(times)[:, None] - x + hidden @ [[0.7], [0.5], [-1]]
    tsfast.save(system, tmp_path / "system.safetensors")
    for model in (system, tsfast.load(tmp_path / "system.safetensors")):
        assert_allclose(model.rhs(x, u, t=times), exact, atol=1e-13)
    point = torch.tensor(np.c_[x, u], requires_grad=True)
    rates = system.rhs(point[:, :1], point[:, 1:], t=times)
    assert_allclose(rates.detach(), exact, atol=1e-13)
    (slopes,) = torch.autograd.grad(rates.sum(), point)
    assert_allclose(system.jacobian(x, u, t=times)[:, 0], slopes, atol=1e-12)
    assert_allclose(system.linearize(x, u, t=times).D[:, 0], x)
    assert r"\sin{\left(t \right)}" in system._repr_latex_()

    function = pytest.importorskip("casadi") and tsfast.export.to_casadi(system)
    assert_allclose(function.map(50)(x.T, u.T, times[None]).T, exact, atol=1e-13)


def test_time_goes_on_from_t0_and_is_never_assumed():
    system, _ = with_everything()
    u, times = np.sin(np.arange(20)), 0.3 * np.arange(20)
    x = system.simulate(1, u, t=100 + times)
    assert_allclose(system.simulate(x[9], u[9:], 0.3, t0=times[9]), x[9:], atol=1e-5)
    assert_allclose(system.step(x[9], u[9], 0.3, t0=times[9]), x[10], atol=1e-5)
    for call in (
        lambda: system.step(1, 0, 0.3),
        lambda: system.rhs(1, 0),
        lambda: system.observe(1, 0),
    ):
        with pytest.raises(ValueError, match="is missing; these equations read the time"):
            call()
    with pytest.raises(ValueError, match="the time is tsfast.t"):
        System(lambda x, u, p: {"a": sympy.Symbol("t")}, {"a": (0, 1)})


def test_a_long_table_of_time_is_integrated_exactly():
    rng = np.random.default_rng(2)
    times, values = rng.exponential(size=5000).cumsum(), rng.normal(size=5000)
    table = Table(times - times[0], values)
    x = System(lambda x, u, p: {"a": table(t)}, {"a": (-99, 99)}).simulate(0, t=times[[0, -1]])
    assert_allclose(x[-1, 0], np.trapezoid(values, times), atol=1e-7)


TOOLS = {
    "surrogate": lambda system: tsfast.fit_surrogate(system, 0.1),
    "observer": lambda system: tsfast.fit_observer(system, 0.1, {"y": 0.1}),
    "world model": lambda system: tsfast.fit_world_model(system, dt=0.1),
    "smoother": lambda system: tsfast.observer.PinnSmoother(system, {"y": 0.1}, [1]),
    "physics loss": lambda system: tsfast.pinn.PhysicsLoss(system),
}


@pytest.mark.parametrize("tool", TOOLS)
def test_tools_for_unchanging_equations_refuse_the_time_by_name(tool):
    with pytest.raises(ValueError, match=f"{tool} needs equations that do not read tsfast.t"):
        TOOLS[tool](with_everything()[0])


def test_a_wrapped_angle_jumps_where_it_should():
    system = System(
        lambda x, u, p: {"a": 1, "b": sympy.atan2(sin(x.a), sympy.cos(x.a))},
        states={"a": (0, 10), "b": (-5, 5)},
    )
    assert_allclose(system.simulate([0, 0], dt=2 * np.pi, n_samples=4)[:, 1], 0, atol=1e-7)


@pytest.mark.parametrize("rtol", [1e-3, 1e-6, 1e-9])
def test_branches_that_meet_are_not_mixed(rtol):
    "`a - b` follows a sine far below the tolerance of either, and `c` sums its upper halves."

    def rectifier(x, u, p):
        gap = x.a - x.b
        follow = 1e3 * (gap - 1e-6 * sin(x.s))
        rectified = sympy.Piecewise((1e6 * gap, gap > 0), (0, True))
        return {"a": -0.01 * x.a, "b": follow - 0.01 * x.b, "s": 1, "c": rectified}

    system = System(rectifier, {"a": (0, 20), "b": (0, 20), "s": (0, 50), "c": (0, 20)})
    x = system.simulate([10, 10, 0, 0], dt=2 * np.pi, n_samples=5, rtol=rtol)
    assert_allclose(x[:, 3], 2 * np.arange(5), rtol=2e-3)
