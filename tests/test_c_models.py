"""Surrogates, filters and learned observers as C and as FMUs, held to their `step` in Python."""

import copy
import subprocess
from dataclasses import replace

import fmpy
import numpy as np
import pytest
import torch
from fmpy.validation import validate_fmu
from numpy.testing import assert_allclose, assert_array_equal
from sympy import Max, cos, exp, log, sin, tanh

import tsfast
from tsfast import Record, System, t
from tsfast.engine.solver import solver_for
from tsfast.export import to_c, to_fmu
from tsfast.export.c_files import STRICT, find_compiler
from tsfast.observer import (
    ExtendedKalmanFilter,
    SlidingWindowObserver,
    UnscentedKalmanFilter,
    fit_filter,
    generate_benchmark,
)
from tsfast.observer.estimates import BITS, as_codes
from tsfast.pinn import DampedAnsatzPINN, Rollout, Surrogate
from tsfast.pinn.surrogate.guarded import Trust
from tsfast.systems import Coordinates, duffing, pendulum, tubular_reactor

QUIET = {"seed": 0, "show_bar": False}
BY_SOLVER, BAD_ARGUMENT, BAD_INPUT, OFF_BEAT = 16 + 32 + 64, -1, -5, -6
WIDE = (-3, 3)


@pytest.fixture
def compiled(tmp_path):
    return lambda model, **settings: to_c(model, tmp_path, **settings).load(*STRICT)


def inputs(system, n):
    levels = np.random.default_rng(0).uniform(*system.input_range.T, (n // 10, len(system.inputs)))
    return levels.repeat(10, 0)


def spoiled(y, noise):
    "With noise, gaps, an outlier, an infinite reading, a frozen sensor and an offset."
    rng, n = np.random.default_rng(1), len(y)
    y, first = y + noise * rng.normal(size=y.shape), np.ravel(noise)[0]
    y[rng.random(y.shape) < 0.05], y[n // 10 : n // 10 + 15] = np.nan, np.nan
    y[n // 4, 0], y[n // 3, -1] = y[n // 4, 0] + 200 * first, np.inf
    y[n // 2 : n // 2 + 20, 0] = np.nanmean(y[n // 2 - 3 : n // 2, 0])
    y[3 * n // 4 :, 0] += 8 * first
    return y


def same_estimates(estimator, c, y, u, gaps=None, rtol=1e-6):
    "Step both, to within `rtol` of a standard deviation. Returns every flag that came up."
    estimator.reset()
    seen = 0
    for c.y, c.u, dt in zip(
        y, u, np.full(len(y), estimator.dt) if gaps is None else gaps, strict=True
    ):
        status, estimate = c.step(dt), estimator.step(c.y, c.u, dt)
        codes = as_codes(estimate.flags, estimator.screen.channels)
        assert_array_equal(c.flags, codes)
        assert status == np.bitwise_or.reduce(codes)
        assert_allclose((c.state - estimate.state) / estimate.std, 0, atol=rtol)
        assert_allclose(c.std, estimate.std, rtol=rtol)
        seen |= status
    return seen


def stiff():
    return System(
        lambda x, u, p: {"a": -1e4 * (x.a - sin(x.b)), "b": 0.1 * x.a - 0.15 * x.b + Max(u.f, 0)},
        {"a": WIDE, "b": WIDE},
        {"f": (-0.3, 0.3)},
    )


def two_starts(n, rng):
    return rng.choice([-1.5, 1.5], (n, 1)) + 0.1 * rng.random((n, 1)), rng.random((n, 50, 1)), {}


PLANTS = {  # the system, and the settings of its filter
    "pendulum": lambda: (pendulum(), {"track": {"c": (0.1, 1)}}),
    "stiff": lambda: (stiff(), {"hold": "foh", "input_std": {"f": 0.02}}),
    "24 states": lambda: (tubular_reactor(12), {}),
    "positive, with no input": lambda: (
        System(
            lambda x, u, p: {"a": x.a * (1 - x.b), "b": x.b * (x.a - 1)},
            {"a": (0, 4), "b": (0, 3)},
            outputs=lambda x, u, p: {"caught": x.a * x.b, "lab": x.a},
            positive=["a", "b"],
        ),
        {"occasional": ["lab"], "relative_noise": {"caught": 0.01}},
    ),
    "time and several beliefs": lambda: (
        System(
            lambda x, u, p: {"a": sin(t) - 0.2 * x.a},
            {"a": WIDE},
            {"f": (0, 1)},
            outputs=lambda x, u, p: {"y": x.a**2 * cos(t) + u.f},
            scenarios=two_starts,
        ),
        {},
    ),
}


@pytest.mark.parametrize(
    ("name", "kind"),
    [(name, ExtendedKalmanFilter) for name in PLANTS] + [("pendulum", UnscentedKalmanFilter)],
)
def test_a_filter_on_a_spoiled_and_uneven_log_of_another_plant(name, kind, compiled):
    system, settings = PLANTS[name]()
    u, gaps = inputs(system, 300), np.random.default_rng(2).choice([0.05, 0.1, 0.1, 0.23], 300)
    times, params = gaps.cumsum() - gaps[0], {k: 1.2 * v for k, v in system.params.items()}
    x = system.simulate(system.state_range @ [0.4, 0.6], 0.8 * u, t=times, params=params)
    y = spoiled(system.observe(x, u, t=times), 0.01)
    kf = kind(system, 0.1, dict.fromkeys(system.output_names, 0.01), **settings)
    assert same_estimates(kf, c := compiled(kf), y, u, gaps, rtol=1e-4) == sum(BITS.values())
    if kf.params:
        assert_allclose(c.params, [*kf.params.values()], rtol=1e-6)


def test_a_fitted_filter_starts_afresh_and_leaves_pythons_as_it_was(compiled):
    system, u = duffing(), inputs(duffing(), 300)
    y = system.observe(system.simulate([0, 0], 0.9 * u, 0.1), u)
    y += 0.01 * np.random.default_rng(0).normal(size=y.shape)
    kf = fit_filter(system, Record(u=u, y=y, dt=0.1), extended=True, steps=10, show_bar=False)
    kf.run(y[:50], u[:50])
    twin, c = copy.deepcopy(kf), compiled(kf)
    assert_array_equal(kf.step(y[50], u[50]).state, twin.step(y[50], u[50]).state)
    same_estimates(kf, c, spoiled(y, 0.01), u)


def test_a_refused_sample_changes_nothing(compiled):
    system = System(lambda x, u, p: {"a": 0.9 * x.a + tanh(u.f)}, {"a": WIDE}, {"f": WIDE}, dt=0.5)
    kf, u = ExtendedKalmanFilter(system, 0.5, {"a": 0.02}), inputs(system, 100)
    y, c = spoiled(system.simulate([0], u, 0.5), 0.02), compiled(kf)
    same_estimates(kf, c, y, u, np.tile([0.5, 0.5, 0.5, 1.0], 25))
    faults = [
        (0, 0.7, OFF_BEAT),
        (0, 0, BAD_ARGUMENT),
        (np.nan, 0.5, BAD_INPUT),
        (99, 1, BAD_INPUT),
    ]
    for c.u, dt, status in faults:
        assert c.step(dt) == status
        with pytest.raises(ValueError, match="steps of|positive|limits"):
            kf.step(c.y, c.u, dt)
    c.y, c.u = 1.0, 0.3
    c.step(0.5)
    assert_allclose(c.state, kf.step(1.0, 0.3).state, rtol=1e-9)


@pytest.fixture(scope="module")
def observer():
    small = {"steps": 60, "n_scenarios": 64, "n_samples": 100, "hidden_size": 16}
    return tsfast.fit_observer(pendulum(), 0.1, {"angle": 0.01}, **small, **QUIET)


def test_a_learned_observer(observer, compiled):
    system, u = observer.system, inputs(observer.system, 400)
    y = spoiled(system.observe(system.simulate([1, 0], u, 0.1, params={"c": 0.6})), 0.01)
    u[150:170] *= 8
    assert same_estimates(observer, c := compiled(observer), y, u, rtol=1e-3) == sum(BITS.values())
    assert c.step(0.2) == OFF_BEAT
    c.u = np.inf
    assert c.step(0.1) == BAD_INPUT
    c.y, c.u = 1.0, 0.3
    c.step(0.1)
    assert_allclose(c.state, observer.step(1.0, 0.3).state, atol=1e-4)


def test_the_shipped_observer(compiled):
    shipped, series = tsfast.pretrained("adm1-observer"), generate_benchmark(1, seed=21)
    y, u = spoiled(series.measurements[0][:300], shipped.screen.noise_std), series.noisy_feed[0]
    assert same_estimates(shipped, compiled(shipped), y, u[:300], rtol=5e-3) & BITS["absurd"]


def same_steps(surrogate, c, x, u, params=None, fallback=True):
    "Step both. Returns the statuses."
    c.init()
    c.x, c.p, statuses = x, surrogate.system.param_array(params), []
    for c.u, following in zip(u[:-1], u[1:], strict=True):
        ramps = {"u_next": following} if surrogate.hold == "foh" else {}
        x = surrogate.step(x, c.u, params=params, fallback=fallback, **ramps)
        statuses.append(c.call("ramp", surrogate.dt, following) if ramps else c.step(surrogate.dt))
        assert statuses[-1] >= 0 and bool(statuses[-1] & BY_SOLVER) == surrogate.solver_steps[0]
        assert_allclose((c.x - x) / np.ptp(surrogate.system.state_range, axis=1), 0, atol=2e-5)
    assert c.observe() >= 0
    assert_allclose(c.y, surrogate.observe(c.x, c.u, params), rtol=1e-12)
    return np.array(statuses)


def test_a_small_surrogate_leaves_the_same_steps_to_the_solver(surrogate, compiled):
    c, u = compiled(surrogate), 0.5 * inputs(surrogate.system, 400)
    u[200:205] = 1.2 * surrogate.system.input_range[:, 1]
    statuses = same_steps(surrogate, c, [1.0, 0], u, {"c": 0.3})
    assert (statuses[200:205] & 17 == 17).all() and (statuses == 0).mean() > 0.5
    assert (same_steps(surrogate, c, [1.0, 0], u[:20], {"c": 0.7}) == 16).all()

    before = c.x.copy()
    assert c.step(0.2) == OFF_BEAT
    c.u = np.nan
    assert c.step(0.1) == BAD_ARGUMENT and (c.x == before).all()


def test_the_network_alone(surrogate, compiled):
    c, u = compiled(surrogate, fallback=False), 0.5 * inputs(surrogate.system, 100)
    assert not same_steps(surrogate, c, [1.0, 0], u, {"c": 0.3}, fallback=False).any()
    x, c.u = c.x.copy(), 1.2 * surrogate.system.input_range[:, 1]
    assert c.step(0.1) & 16
    with pytest.warns(tsfast.guard.OutOfRangeWarning):
        assert_allclose(c.x, surrogate.step(x, c.u, params={"c": 0.3}, fallback=False), atol=1e-4)


def test_a_reduced_surrogate(reduced, compiled):
    c, u = compiled(reduced), inputs(reduced.system, 600)
    u[300:310] = reduced.system.input_range @ [-0.3, 1.3]
    statuses = same_steps(reduced, c, c.x.copy(), u, {"Da": 0.4})
    assert (statuses[300:310] & 16).all() and (statuses == 0).mean() > 0.5


def test_a_reduced_surrogate_in_declared_coordinates_and_float64(compiled):
    names = [f"c{i}" for i in range(8)]

    def tanks(x, u, p):
        before = [u.feed, *(x[name] for name in names)]
        return {k: 3 * (v - x[k]) - p.k * x[k] ** 2 for k, v in zip(names, before, strict=False)}

    logs = Coordinates(
        lambda x, p: {k: log(x[k] + p.k) for k in names},
        lambda z, p: {k: exp(z[k]) - p.k for k in names},
    )
    ranges = dict.fromkeys(names, (0.2, 2)), {"feed": (0.5, 2)}
    system = System(tanks, *ranges, {"k": 0.05}, coordinates=logs)
    vary = {"k": (0.03, 0.08)}
    model = tsfast.fit_surrogate(system, 0.1, "foh", vary, modes=7, steps=200, **QUIET).double()
    c = compiled(model)
    assert (same_steps(model, c, c.x.copy(), inputs(system, 300), {"k": 0.06}) == 0).mean() > 0.5


@pytest.mark.filterwarnings("ignore:the network is not accurate")
def test_a_loaded_stiff_surrogate_counts_its_drift_from_step_to_step(compiled, tmp_path):
    tsfast.save(tsfast.fit_surrogate(stiff(), 0.1, steps=100, **QUIET), tmp_path / "stiff")
    solver_for.cache_clear()  # as in a new process, which has yet to find the equations stiff
    model, u = tsfast.load(tmp_path / "stiff"), inputs(stiff(), 400)
    trust = {"limits": np.full(2, np.inf), "usual_error": 0.01, "gain": 1.0, "decay": 0.999}
    model.trust = replace(model.trust, **trust)
    statuses = same_steps(model, compiled(model), [0.0, 0], u)
    model.simulate([0.0, 0], u)
    assert (statuses & 64).any() and (model.solver_steps == (statuses & BY_SOLVER > 0)).all()


def standing_still(rate):
    "A surrogate whose network says that nothing changes, and whose steps are never in doubt."
    system = System(lambda x, u, p: {"a": rate(x, u, p)}, {"a": (0, 2)}, {"f": (0, 2)}, {"k": 1e-4})
    network = DampedAnsatzPINN(1, 1, 1, 16, 1, seed=0)
    network.amplitude.zero_()
    model = Surrogate(system, Rollout(network, [(0, 2)], [(0, 2)], 1.0), "zoh", {})
    model.trust = Trust(np.array([0.01]), np.array([np.inf]), usual_error=0.01)
    return model


@pytest.mark.parametrize(
    "step",
    [
        lambda model, x: model.step({"a": x[0]}, {"f": 1}, params={"k": np.array(1e-4)}),
        lambda model, x: model.step(torch.as_tensor(x, dtype=torch.float32), torch.ones(1)),
        lambda model, x: model.step(x, 1, dt=1, u_next=1),
    ],
)
def test_steps_of_any_form_count_their_drift(step):
    model, x, by_solver = standing_still(lambda x, u, p: -p.k * u.f * x.a), [1.1], []
    expected = model.simulate(x, np.ones(301))[-1]
    in_one_run = model.solver_steps
    for _ in range(300):
        x = step(model, x)
        by_solver.append(model.solver_steps[0])
    assert in_one_run.any() and (by_solver == in_one_run).all()
    assert_allclose(x, expected, rtol=1e-6)


def test_a_check_that_the_solver_cannot_make_is_an_error(compiled):
    model, x = standing_still(lambda x, u, p: u.f * x.a**2), [1.5]  # blows up within a step
    c = compiled(model, x0=x, u0=1)
    for _ in range(15):
        x = model.step(x, 1)
        assert c.step(1) == 0
    assert c.step(1) < 0
    with pytest.raises(RuntimeError, match="the solver failed.*a = 1.5"):
        model.step(x, 1)


@pytest.mark.parametrize("kind", ["filter", "observer", "surrogate"])
def test_fmpy_runs_them(kind, observer, surrogate, tmp_path, monkeypatch):
    monkeypatch.setenv("CC", " ".join([*find_compiler(), *STRICT]))
    system, u = pendulum(), 0.5 * inputs(pendulum(), 100)
    y = system.observe(system.simulate([1, 0], u, 0.1))
    y += 0.01 * np.random.default_rng(0).normal(size=y.shape)
    kf = ExtendedKalmanFilter(system, 0.1, {"angle": 0.01})
    model = {"filter": kf, "observer": observer, "surrogate": surrogate}[kind]
    signals = {"time": 0.1 * np.arange(100), "torque": u[:, 0]}
    if model is surrogate:
        x = np.zeros(2)
        expected = [x := surrogate.step(x, row) for row in u]
    else:
        model.reset()
        expected, signals["angle"] = model.run(y, u).state, y[:, 0]
    assert validate_fmu(path := str(to_fmu(model, tmp_path / "unit.fmu"))) == []
    given = np.rec.fromarrays([*signals.values()], names=[*signals])
    result = fmpy.simulate_fmu(path, stop_time=10, input=given, output=["omega"])
    assert_allclose(result["omega"][1:], np.array(expected)[:, 1], atol=1e-4)


def test_names_stay_text_and_the_example_runs(tmp_path):
    state, sensor, given = 'θ */ "$name', "overall", "%s\n{u}"
    system = System(
        lambda x, u, p: {state: u[given] - x[state]},
        {state: WIDE},
        {given: WIDE},
        outputs=lambda x, u, p: {sensor: x[state]},
        name="{0} */ $NAME",
    )
    files, program = (
        to_c(ExtendedKalmanFilter(system, 0.1, {sensor: 0.1}), tmp_path),
        tmp_path / "run",
    )
    sources = files.example, files.source
    subprocess.run(
        [*find_compiler(), "-std=c99", *STRICT, *sources, "-o", program, "-lm"], check=True
    )
    printed = subprocess.run([program], check=True, capture_output=True, encoding="utf-8").stdout
    assert printed.count(f"{state} = ") == 10


def test_what_cannot_be_exported_is_refused(observer, surrogate, tmp_path):
    learning = SlidingWindowObserver(tsfast.pretrained("adm1-observer"), finetune_every=5)
    for model, settings, error, text in [
        (learning, {}, ValueError, "finetune_every=0"),
        (tsfast.pretrained("adm1-fusion"), {}, TypeError, "its parts"),
        (observer, {"x0": [0, 0]}, TypeError, "as it was made"),
        (surrogate, {"rtol": 1e-3}, ValueError, "rtol"),
    ]:
        with pytest.raises(error, match=text):
            to_c(model, tmp_path / "out", **settings)
    assert not (tmp_path / "out").exists()
