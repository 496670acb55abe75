"""Surrogates of large systems, their guard, and surrogates in discrete time."""

import copy
from dataclasses import replace

import numpy as np
import onnxruntime
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sympy import asinh, exp, log, sin, sinh

import tsfast
from tsfast.export import to_casadi, to_onnx
from tsfast.pinn import OutOfRangeWarning
from tsfast.pinn.losses import SystemResidual
from tsfast.systems import Coordinates
from tsfast.systems.scenarios import draw_scenarios, random_inputs

QUIET = {"seed": 0, "show_bar": False}


def fresh(surrogate, n=4):
    x0, u, _ = draw_scenarios(surrogate.system, None, n, surrogate.dt, np.random.default_rng(7))
    return x0.copy(), u


def solved(surrogate, x0, u, params=None):
    return surrogate.system.simulate(x0, u, surrogate.dt, surrogate.hold, params, rtol=2e-5)


def share(x, truth, spread):
    return np.sqrt(np.mean(((x - truth) / spread) ** 2))


@pytest.fixture(scope="module")
def spread(reduced):
    return solved(reduced, *fresh(reduced, 16)).std((0, 1))


def test_free_runs_follow_the_solver_as_the_report_says(reduced, spread):
    (x0, u), params = fresh(reduced), {"Da": [0.32, 0.4, 0.45, 0.48]}
    error = share(reduced.simulate(x0, u, params=params), solved(reduced, x0, u, params), spread)
    assert error < 0.02 and reduced.solver_share < 0.01
    assert 0.3 < error / reduced.report.guarded_error < 3
    assert reduced.report.modes < 18 and reduced.report.reduces


def test_the_outputs_alone_are_those_of_the_states(reduced):
    x0, u = fresh(reduced)
    u[1, 40:45, 0] = 1.3  # the solver's rows too
    y = reduced.simulate_outputs(x0, u)
    assert reduced.solver_steps[1, 40:44].all()
    assert_allclose(y, reduced.observe(reduced.simulate(x0, u)), atol=1e-6)


@pytest.mark.parametrize("change", ["jagged", "input", "varied", "fixed"])
def test_the_solver_takes_what_is_far_from_the_training_runs(reduced, change):
    (x0, *_), (u, *_) = fresh(reduced)
    x0[::2] += 0.1 * (change == "jagged")
    u = u[:2] + [0.5 * (change == "input"), 0, 0]
    params = {"varied": {"Da": 0.6}, "fixed": {"B": 0.3}}.get(change)
    assert_allclose(
        reduced.simulate(x0, u, params=params), solved(reduced, x0, u, params), atol=2e-4
    )
    assert reduced.solver_share == 1
    assert_allclose(
        reduced.step(x0, u[0], params=params), solved(reduced, x0, u, params)[1], atol=2e-4
    )
    if change != "fixed":
        with pytest.warns(OutOfRangeWarning):
            reduced.simulate(x0, u, params=params, fallback=False)


def test_modes_that_never_came_together_are_doubted(reduced):
    r = reduced.report.modes
    z = reduced.basis.encode(solved(reduced, *fresh(reduced, 16))).reshape(-1, r)
    corners = np.where(np.random.default_rng(0).random((20, r)) < 0.5, z.min(0), z.max(0))
    reduced.step(reduced.basis.decode(corners), [1, 1, 1])
    assert reduced.solver_share > 0.7


@pytest.mark.parametrize("by_steps", [False, True])
def test_a_network_that_drifts_is_found_out(reduced, spread, by_steps):
    drifting, (x0, *_), u = copy.deepcopy(reduced), fresh(reduced)[0], np.ones((1500, 3))
    drifting.step(x0, u[0])  # its packed weights must not outlive the change
    with torch.no_grad():
        drifting.rollout.model.head.bias[0] += 0.5
    drifting.trust = replace(drifting.trust, limits=np.array([np.inf]))
    truth, states = solved(reduced, x0, u), [x0]
    for row in u[1:] if by_steps else ():
        states.append(drifting.step(states[-1], row))
    guarded = np.array(states) if by_steps else drifting.simulate(x0, u)
    alone = drifting.simulate(x0, u, fallback=False)
    assert (
        share(guarded[500:], truth[500:], spread) < 0.06 < share(alone[500:], truth[500:], spread)
    )


@pytest.mark.filterwarnings("ignore:the network is not accurate")
def test_an_undamped_swing_neither_grows_nor_drifts_in_silence():
    system = tsfast.systems.pendulum().with_params(c=0)
    surrogate, rest = tsfast.fit_surrogate(system, 0.1, steps=750, **QUIET), np.zeros(100_000)
    for release, fallback in [(0.05, False), (0.05, True), (1.0, True)]:
        x = surrogate.simulate([release, 0], rest, fallback=fallback)
        assert abs(abs(x[-100:, 0]).max() - release) < 0.1 * release
    assert surrogate.solver_share > 0.5
    turn = 0.1 * 9.81**0.5
    exact = [[np.cos(turn), 0.1 * np.sin(turn) / turn], [-10 * turn * np.sin(turn), np.cos(turn)]]
    slopes = torch.autograd.functional.jacobian(lambda x: surrogate.step(x, 0.0), torch.zeros(2))
    assert_allclose(slopes, exact, atol=2e-6)
    assert "the better tool" in repr(surrogate.report)


def test_a_reduced_surrogate_stays_at_rest(reduced):
    middle = np.ones((3000, 3))
    rest = reduced.system.simulate(fresh(reduced)[0][0], middle, reduced.dt, rtol=2e-5)[-1]
    assert_allclose(reduced.simulate(rest, middle, fallback=False)[-1], rest, atol=2e-5)


@pytest.mark.parametrize("method", ["simulate", "simulate_outputs"])
def test_gradients_run_through_modes_and_solver_steps(reduced, method):
    model, (x0, *_) = copy.deepcopy(reduced).double(), fresh(reduced)[0]
    u = torch.ones(6, 3, dtype=torch.float64)
    u[2, 0], Da = 1.22, torch.tensor(0.4, dtype=torch.float64)
    x0 = torch.tensor(model.simulate(x0, np.ones((30, 3)))[-1])
    moves = [1e-3 * x0, 1e-2 * torch.linspace(-1, 1, 18).reshape(6, 3).double(), 0.1 * Da]

    def total(x0, u, Da):
        return getattr(model, method)(x0, u, params={"Da": Da}).square().sum()

    point = [value.clone().requires_grad_() for value in (x0, u, Da)]
    slopes = torch.autograd.grad(value := total(*point), point)
    assert model.solver_steps.tolist() == [False, False, True, False, False]
    assert value.item() == pytest.approx(total(x0, u, Da).item(), rel=1e-5)
    for k, move in enumerate(moves):
        up, down = (
            total(*(v.detach() + (s * move if j == k else 0) for j, v in enumerate(point)))
            for s in (0.1, -0.1)
        )
        assert (slopes[k] * move).sum().item() == pytest.approx((up - down).item() / 0.2, rel=0.02)


@settings(max_examples=15, derandomize=True, deadline=None)
@given(n_rows=st.integers(1, 21), batch=st.integers(1, 4), far=st.integers(0, 20))
def test_any_piece_of_a_batch_is_the_same_run(reduced, n_rows, batch, far):
    x0, u = fresh(reduced)
    u[:, far, 0] = 1.25
    whole = reduced.simulate(x0, u[:, :21])
    assert_allclose(
        reduced.simulate(x0[:batch], u[:batch, :n_rows]), whole[:batch, :n_rows], atol=1e-6
    )


def chain(n=18, **declared):
    """Tanks in a row, each with a second-order reaction."""

    def dynamics(x, u, p):
        c = [u.feed, *(x[f"c{i}"] for i in range(n))]
        return {f"c{i}": 5 * (c[i] - c[i + 1]) - p.k * c[i + 1] ** 2 for i in range(n)}

    states = {f"c{i}": (0, 2) for i in range(n)}
    return tsfast.System(dynamics, states, {"feed": (0.5, 2)}, {"k": 0.3}, **declared)


def test_scenarios_may_vary_parameters_and_declare_coordinates(tmp_path):
    def scenarios(n, rng):
        x0 = np.ones(18) * rng.uniform(0.5, 1.5, (n, 1))
        u = random_inputs(np.array([[0.5, 2]]), n, 80, rng)
        return x0, u, {"k": rng.uniform(0.2, 0.5, n)}

    logs = Coordinates(
        lambda x, p: {f"c{i}": (log if i else asinh)(x[f"c{i}"]) for i in range(18)},
        lambda z, p: {f"c{i}": (exp if i else sinh)(z[f"c{i}"]) for i in range(18)},
    )
    system = chain(
        scenarios=scenarios,
        coordinates=logs,
        outputs=lambda x, u, p: {"made": p.k * u.feed * x.c17},
    )
    surrogate = tsfast.fit_surrogate(system, 0.1, "foh", steps=300, **QUIET)
    x0, u, params = scenarios(3, np.random.default_rng(1))
    x = surrogate.simulate(x0, u, params=params)
    assert list(surrogate.vary) == ["k"] and surrogate.solver_share < 0.05
    assert_allclose(x, solved(surrogate, x0, u, params), atol=0.02)
    assert_allclose(
        surrogate.simulate_outputs(x0, u, params), system.observe(x, u, params), atol=1e-6
    )
    tsfast.save(surrogate, tmp_path / "chain.safetensors")
    loaded = tsfast.load(tmp_path / "chain.safetensors")
    assert_array_equal(loaded.simulate(x0, u, params=params), x)
    assert repr(loaded.report) == repr(surrogate.report)
    first = {"x": x0, "u": u[:, 0], "u_next": u[:, 1], "p": params["k"][:, None]}
    by_casadi = to_casadi(loaded)(*(value.T for value in first.values())).full().T
    to_onnx(loaded, tmp_path / "chain.onnx")
    by_onnx = onnxruntime.InferenceSession(tmp_path / "chain.onnx").run(None, first)[0]
    alone = surrogate.simulate(x0, u[:, :2], params=params, fallback=False)[:, 1]
    assert_allclose([by_casadi, by_onnx], [alone, alone], atol=1e-5)


def test_without_scenarios_it_makes_some_up():
    system = chain(positive=[f"c{i}" for i in range(18)])
    surrogate = tsfast.fit_surrogate(system, 0.1, steps=300, **QUIET)
    u = 1 + 0.4 * np.sin(np.arange(99) / 5)
    x = surrogate.simulate(np.zeros(18) + 0.01, u)
    assert x.min() >= 0 and surrogate.solver_share < 0.1
    assert_allclose(x, solved(surrogate, x[0], u), atol=0.03)


def test_a_system_that_does_not_reduce_says_so_and_stays_right():
    def scenarios(n, rng):
        return rng.uniform(0, 2, (n, 18)), np.ones((n, 4, 1)), None

    with pytest.warns(UserWarning, match="does not reduce"):
        surrogate = tsfast.fit_surrogate(
            chain(scenarios=scenarios), 0.02, modes=3, steps=20, **QUIET
        )
    x0, u, _ = scenarios(2, np.random.default_rng(0))
    assert_allclose(surrogate.simulate(x0, u), solved(surrogate, x0, u), atol=1e-3)
    assert not surrogate.report.reduces and "does not reduce" in repr(surrogate.report)


@pytest.mark.parametrize(
    "scenarios, options, message",
    [
        (lambda n, rng: (np.ones((n, 17)), np.ones((n, 9, 1)), None), {}, "x0 must have shape"),
        (lambda n, rng: (np.ones(18), np.ones((n, 9, 2)), None), {}, "inputs of shape"),
        (lambda n, rng: (-50 * np.ones(18), np.ones((n, 9, 1)), None), {}, "cannot finish"),
        (None, {"modes": 19}, "modes must be at most 18"),
        (None, {"tolerance": [1, 2]}, "tolerance must have shape"),
        (None, {"tolerance": 0}, "tolerance must be"),
    ],
)
def test_bad_scenarios_and_settings_are_named(scenarios, options, message):
    with pytest.raises(ValueError, match=message):
        tsfast.fit_surrogate(chain(scenarios=scenarios), 0.1, **options, **QUIET)


@pytest.mark.parametrize("modes", [None, 2])
def test_a_system_in_discrete_time(modes):
    system = tsfast.System(
        lambda x, u, p: {"a": x.a + 0.02 * x.b, "b": 0.98 * x.b + 0.02 * (u.push - 4 * sin(x.a))},
        {"a": (-1, 1), "b": (-2, 2)},
        {"push": (-1, 1)},
        dt=0.02,
    )
    surrogate = tsfast.fit_surrogate(system, 0.1, modes=modes, steps=300, **QUIET)
    u = np.sin(np.arange(80) / 9)
    a, b, by_hand = 0.3, 0.0, []
    for push in u.repeat(5):
        by_hand.append((a, b))
        a, b = a + 0.02 * b, 0.98 * b + 0.02 * (push - 4 * np.sin(a))
    assert_allclose(surrogate.simulate([0.3, 0], u), by_hand[::5], atol=0.01)
    assert surrogate.solver_share == 0
    assert_allclose(to_casadi(surrogate)([0.3, 0], u[0]).full()[:, 0], by_hand[5], atol=0.005)
    with pytest.raises(ValueError, match="steps of 0.02"):
        tsfast.fit_surrogate(system, 0.03)
    with pytest.raises(ValueError, match="in discrete time"):
        tsfast.pinn.PhysicsLoss(system)


@pytest.mark.parametrize("modes", [None, 2])
def test_learned_terms_and_tables_count_everywhere(modes):
    drag, spring = tsfast.Learned("drag"), tsfast.Table([-2, 0, 2], [-5, 0, 3], smooth=True)
    blank = tsfast.System(
        lambda x, u, p: {"a": x.b, "b": u.push - spring(x.a) - x.b - drag(x.b)},
        {"a": (-1, 1), "b": (-2, 2)},
        {"push": (-1, 1)},
        outputs=lambda x, u, p: {"lost": drag(x.b)},
    )
    weights = np.r_[drag.params[:3], 0, [0.1] * 8, [0] * 8, [0.7] * 8]  # 0.8 tanh(0.7 b)
    system, u = blank.with_terms({"drag": drag.replace(params=weights)}), np.sin(np.arange(80) / 9)
    truth = system.simulate([0.5, 0], u, 0.1)
    assert abs(truth - blank.simulate([0.5, 0], u, 0.1)).max() > 0.05
    assert float(to_casadi(system)([0, 1], 0)[1]) == pytest.approx(-1 - 0.8 * np.tanh(0.7))
    run = torch.tensor(u)[None, :, None], torch.tensor(truth)[None]
    right, wrong = (SystemResidual(each, 0.1)(*run)["b"] for each in (system, blank))
    assert right < 1e-4 * wrong

    surrogate = tsfast.fit_surrogate(system, 0.1, modes=modes, steps=300, **QUIET)
    assert_allclose(surrogate.simulate([0.5, 0], u, fallback=False), truth, atol=0.01)
    lost = surrogate.simulate_outputs([0.5, 0], u)
    assert_allclose(lost, 0.8 * np.tanh(0.7 * truth[:, 1:]), atol=0.01)
    if modes:
        step = to_casadi(surrogate)
        assert float(step.observe(step.encode([0, 1]), 0)) == pytest.approx(0.8 * np.tanh(0.7))
