"""What every streaming estimator promises, checked on each of them."""

import copy
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg import expm

import tsfast
from tsfast.models import RNNModel
from tsfast.observer import (
    ExtendedKalmanFilter,
    FusedEstimator,
    PinnSmoother,
    SlidingWindowObserver,
    UnscentedKalmanFilter,
    benchmark_split,
    stack_estimates,
)

DT, NOISE, INPUT_NOISE = 0.1, 0.05, 0.2
SPRING = tsfast.System(
    lambda x, u, p: {"x": x.v, "v": u.force - 2 * x.x - 0.5 * x.v},
    states={"x": (-3, 4), "v": (-4, 4)},
    inputs={"force": (0, 2)},
)
SENSORS = {"noise_std": {"x": NOISE}, "input_std": {"force": INPUT_NOISE}}


class Log(NamedTuple):
    x: np.ndarray
    y: np.ndarray
    u: np.ndarray


def spring_log(seed, n=100):
    """The force is often zero, so that its noisy log is often negative."""
    rng = np.random.default_rng(seed)
    u = rng.uniform(-1, 2, (n // 20, 1)).clip(min=0).repeat(20, 0)
    x = SPRING.simulate(rng.uniform(-1, 1, 2), u, DT)
    return Log(x, rng.normal(x[:, :1], NOISE), rng.normal(u, INPUT_NOISE))


@pytest.fixture(scope="module")
def learned_file(tmp_path_factory):
    small = {"n_scenarios": 256, "n_samples": 100, "steps": 350, "hidden_size": 16}
    small["mismatch"] = 0  # the spring is exact, and the default's bands allow for one that is not
    observer = tsfast.fit_observer(SPRING, DT, **SENSORS, **small, seed=0, show_bar=False)
    tsfast.save(observer, path := tmp_path_factory.mktemp("contract") / "learned.safetensors")
    return path


@pytest.fixture(scope="module")
def digester_logs():
    series = benchmark_split("val", 2).first_days(6)
    return list(map(Log, series.states, series.measurements, series.noisy_feed))


@pytest.fixture(params=["ukf", "ekf", "learned", "fusion", "sliding", "digester fusion"])
def case(request):
    """A function that makes a fresh estimator, and logs of its plant."""

    def ukf():
        return UnscentedKalmanFilter(SPRING, DT, **SENSORS)

    def learned():
        return tsfast.load(request.getfixturevalue("learned_file"))

    def sliding():
        return SlidingWindowObserver(tsfast.pretrained("adm1-observer"), window_hours=6)

    makers = {
        "ukf": ukf,
        "ekf": lambda: ExtendedKalmanFilter(SPRING, DT, **SENSORS),
        "learned": learned,
        "fusion": lambda: FusedEstimator(ukf(), learned()),
        "sliding": sliding,
        "digester fusion": lambda: FusedEstimator(tsfast.pretrained("adm1-ukf"), sliding()),
    }
    if request.param in ("sliding", "digester fusion"):
        return makers[request.param], request.getfixturevalue("digester_logs")
    return makers[request.param], [spring_log(seed) for seed in range(10)]


@pytest.fixture
def subject(case):
    """A fresh estimator, and 16 rows of readings and inputs."""
    make, logs = case
    return make(), logs[0].y[:16].copy(), logs[0].u[:16].copy()


def assert_same(ours, theirs, rtol=1e-12):
    assert [(e.t, e.flags) for e in ours] == [(e.t, e.flags) for e in theirs]
    assert_allclose(stack_estimates(ours), stack_estimates(theirs), rtol)


def afresh(estimator, y, u):
    estimator.reset()
    return estimator.run(y, u)


def test_step_equals_run_and_reset_starts_afresh(subject):
    estimator, y, u = subject
    stepped = [estimator.step(y_k, u_k) for y_k, u_k in zip(y, u, strict=True)]
    assert_allclose([e.t for e in stepped], estimator.dt * np.arange(len(y)))
    assert all(e.state.shape == e.std.shape == (len(estimator.state_names),) for e in stepped)
    assert not np.allclose(estimator.run(y, u)[0].state, stepped[0].state)
    assert_same(afresh(estimator, y[:5], u[:5]) + estimator.run(y[5:], u[5:]), stepped)


def test_advance_is_pure_and_is_what_step_does(subject):
    estimator, y, u = subject
    expected = afresh(estimator, y, u)
    afresh(estimator, y[:3], u[:3])
    stream, memory = copy.deepcopy(estimator.stream), estimator.initial()
    for k, estimate in enumerate(expected):
        arguments = copy.deepcopy(given := (memory, y[k], u[k]))
        estimator.advance(memory, y[-1], u[-1], estimator.dt)  # a branch that is thrown away
        memory, state, std, _ = estimator.advance(*given, estimator.dt)
        np.testing.assert_equal(given, arguments)
        assert_allclose([state, std], [estimate.state, estimate.std], 1e-12)
    np.testing.assert_equal(estimator.stream, stream)
    assert_same(estimator.run(y[3:], u[3:]), expected[3:])


def test_an_earlier_stream_takes_it_back(subject):
    estimator, y, u = subject
    estimator.run(y[:4], u[:4])
    earlier, expected = estimator.stream, estimator.run(y[4:], u[4:])
    assert_same([estimator.follow(earlier, y[4], u[4])[1]], expected[:1])
    estimator.stream = earlier
    assert_same(estimator.run(y[4:], u[4:]), expected)


def test_it_shares_no_array_with_its_caller(subject):
    estimator, y, u = subject
    expected, y_k, u_k = afresh(estimator, y, u), y[0].copy(), u[0].copy()
    estimator.reset()
    first = estimator.step(y_k, u_k)
    for array in (y_k, u_k, first.state, first.std):
        array[:] = 7
    assert_same(estimator.run(y[1:], u[1:]), expected[1:])


def test_missing_readings_are_bridged_and_absurd_ones_count_as_missing(subject):
    estimator, y, u = subject
    full, gaps, wild = afresh(estimator, y, u), y.copy(), y.copy()
    gaps[8:], wild[8:] = np.nan, np.inf
    without, absurd = afresh(estimator, gaps, u), afresh(estimator, wild, u)
    assert np.isfinite(stack_estimates(without)).all() and np.isinf(wild[8:]).all()
    assert without[-1].flags == {"missing": estimator.sensor_names}
    assert absurd[-1].flags == {"absurd": estimator.sensor_names}
    assert_array_equal(stack_estimates(absurd), stack_estimates(without))
    assert np.log(without[-1].std / full[-1].std).mean() > 0
    afresh(estimator, y[:8], u[:8])
    assert_same([estimator.step({}, u[8])], without[8:9])


def test_a_constant_reading_is_stuck_unless_that_is_allowed(subject):
    estimator, y, u = subject
    y[:, 0] = y[0, 0]
    assert afresh(estimator, y, u)[-1].flags["stuck"] == estimator.sensor_names[:1]
    estimator.screen.stuck_after = None
    assert "stuck" not in afresh(estimator, y, u)[-1].flags


def test_every_way_to_give_a_sample_is_the_same(subject):
    estimator, y, u = subject
    expected, names = (
        afresh(estimator, y[:3], u[:3]),
        (estimator.sensor_names, estimator.input_names),
    )

    def by_name(values, names):
        return dict(reversed(list(zip(names, values.T, strict=True))))

    ways = [
        lambda values, names: values.tolist(),
        lambda values, names: values.squeeze()[()],  # a number, where there is one channel
        lambda values, names: torch.tensor(values, requires_grad=True),
        by_name,
        lambda values, names: (pd.DataFrame, pd.Series)[values.ndim == 1](by_name(values, names)),
    ]
    for way in ways:
        estimator.reset()
        first = estimator.step(*map(way, (y[0], u[0]), names))
        assert_same([first, *estimator.run(*map(way, (y[1:3], u[1:3]), names))], expected)
    record = tsfast.Record(y=by_name(y[:3], names[0]), u=by_name(u[:3], names[1]), dt=estimator.dt)
    assert_same(afresh(estimator, record, None), expected)


@pytest.mark.parametrize("n_before", [0, 1, 9])
def test_save_and_load_in_mid_stream(subject, n_before, tmp_path):
    estimator, y, u = subject
    y[6:, 0] = y[6, 0]  # found to be stuck only after the restart, from the repeats before it
    expected = afresh(estimator, y, u)
    estimator.reset()
    for k in range(n_before):
        estimator.step(y[k].squeeze()[()], u[k].squeeze()[()])
    tsfast.save(estimator, tmp_path / "running.safetensors")
    loaded = tsfast.load(tmp_path / "running.safetensors")
    assert (
        type(loaded) is type(estimator) and loaded.screen.settings() == estimator.screen.settings()
    )
    assert_same(loaded.run(y[n_before:], u[n_before:]), expected[n_before:], 1e-9)
    assert_same(afresh(loaded, y[:2], u[:2]), expected[:2], 1e-9)


def test_bad_input_is_named_and_changes_nothing(subject):
    estimator, y, u = subject
    expected, name, late = afresh(estimator, y, u), estimator.input_names[0], u.copy()
    late[-1, 0] = np.nan
    afresh(estimator, y[:4], u[:4])
    for call, arguments, message in [
        (estimator.step, (y[4], u[4] * np.nan), f"{name} is nan"),
        (estimator.step, (y[4], u[4] + 1e9), f"{name} is 1e.09"),
        (estimator.step, (y[4], None), "u is missing"),
        (estimator.step, (np.append(y[4], 1), u[4]), "must have shape"),
        (estimator.step, ({"nonsense": 1}, u[4]), "unknown name 'nonsense'"),
        (estimator.step, ("text", u[4]), "real numbers"),
        (estimator.run, (y, late), f"{name} is nan at row 15"),
        (estimator.run, (y, u[:-1]), "16 rows of measurements and 15"),
    ]:
        with pytest.raises(ValueError, match=message):
            call(*arguments)
    assert_same(estimator.run(y[4:], u[4:]), expected[4:])


def test_a_late_reading_gives_what_it_would_have_on_time_also_after_loading(subject, tmp_path):
    estimator, y, u = subject
    expected, gaps, name = afresh(estimator, y, u), y.copy(), estimator.sensor_names[0]
    gaps[[0, 5, 11], 0] = np.nan
    afresh(estimator, gaps[:7], u[:7])
    for k in range(7, 12):
        now = estimator.step(gaps[k], u[k])
    estimator.add_sample({name: y[11, 0]}, at=now.t)
    tsfast.save(estimator, tmp_path / "waiting.safetensors")
    for own in (estimator, tsfast.load(tmp_path / "waiting.safetensors")):
        own.add_sample({name: y[5, 0]}, at=now.t - 6 * own.dt)
        assert_same([own.add_sample({name: y[0, 0]}, at=0)], expected[11:12], 1e-9)
        assert_same(own.run(y[12:], u[12:]), expected[12:], 1e-9)


def test_a_sample_too_old_or_from_the_future_changes_nothing(subject):
    estimator, y, u = subject
    expected, dt = afresh(estimator, y, u), estimator.dt
    estimator.reset()
    with pytest.raises(ValueError, match="no earlier sample"):
        estimator.add_sample(y[0], at=0)
    estimator.run(y[:10], u[:10])
    with pytest.raises(ValueError, match="before the first sample"):
        estimator.add_sample(y[0], at=-dt)
    estimator.look_back = 4 * dt
    for readings, at, message in [
        (y[0], 4.5 * dt, "older than the look-back"),
        (y[0], 9.5 * dt, "in the future"),
        (y[0], np.nan, "one finite time"),
        ({"nonsense": 1}, 8 * dt, "unknown name 'nonsense'"),
    ]:
        with pytest.raises(ValueError, match=message):
            estimator.add_sample(readings, at=at)
    assert_same([estimator.add_sample(y[5], at=5 * dt)], expected[9:10])
    assert_same(estimator.run(y[10:], u[10:]), expected[10:])


def test_forecast_and_replay_leave_it_as_it_was(case):
    make, logs = case
    estimator, (x, y, u) = make(), (np.array(part[:2]) for part in zip(*logs, strict=True))
    expected = afresh(estimator, y[0, :50], u[0, :50])
    now = afresh(estimator, y[0, :40], u[0, :40])[-1]
    ahead, system = estimator.forecast(u[0, 39:60]), estimator.system
    assert_allclose(ahead.time, estimator.dt * np.arange(39, 60))
    assert_allclose([ahead.state[0], ahead.std[0]], [now.state, now.std], 1e-6)
    truths = x[0, 39:60], system.observe(x[0, 39:60])
    for truth, (low, high) in zip(truths, [ahead.interval(), ahead.output_interval()], strict=True):
        assert ((low <= truth) & (truth <= high)).mean() > 0.8
    states, stds = estimator.replay(y[::-1, :50], u[::-1, :50])
    assert_allclose([states[1], stds[1]], stack_estimates(expected), 1e-4, 1e-7)
    assert_same(estimator.run(y[0, 40:50], u[0, 40:50]), expected[40:])


def test_a_run_reads_like_a_list_and_an_empty_one_changes_nothing(subject):
    estimator, y, u = subject
    assert len(estimator.run(y[:0], u[:0])) == estimator.n_steps == 0
    y[3] = np.nan
    found = estimator.run(y, u)
    assert_same([*found[:2], *found[2:][::-1][::-1]], [found[k - 16] for k in range(16)])
    assert found.flagged("missing").tolist() == ["missing" in e.flags for e in found]
    assert_array_equal(found.interval(), np.swapaxes([e.interval() for e in found], 0, 1))


def test_the_error_bars_are_honest(case):
    """Two σ should hold 95 %, and the median miss of a Gaussian is 0.67 σ."""
    make, logs = case
    estimator, misses = make(), []
    for log in logs:
        states, stds = stack_estimates(afresh(estimator, log.y, log.u))
        misses.append(np.abs(states - log.x)[20:] / stds[20:])
    assert (np.array(misses) < 2).mean() > 0.88 and np.median(misses) > 0.25


def test_on_a_linear_plant_the_ukf_is_the_kalman_filter():
    A, B = np.hsplit(expm(DT * np.array([[0, 1, 0], [-2, -0.5, 1], [0, 0, 0]]))[:2], [2])
    mean, P, log = np.zeros(2), np.eye(2), spring_log(0)
    settings = {"x0": mean, "P0": P, "Q": 0, "solver": {"rtol": 1e-11}}
    estimates = UnscentedKalmanFilter(SPRING, DT, **SENSORS, **settings).run(log.y, log.u)
    assert log.u.min() < 0
    for estimate, y, u in zip(estimates, log.y, log.u, strict=True):
        gain = P[:, 0] / (P[0, 0] + NOISE**2)
        mean, P = mean + gain * (y - mean[0]), P - np.outer(gain, P[0])
        assert_allclose([estimate.state, estimate.std**2], [mean, np.diag(P)], atol=1e-8)
        mean, P = A @ mean + B @ u, A @ P @ A.T + INPUT_NOISE**2 * B @ B.T


def test_a_fused_part_still_fine_tunes(digester_logs):
    def tuning():
        settings = {"window_hours": 8, "finetune_every": 8, "finetune_epochs": 2}
        return SlidingWindowObserver(tsfast.pretrained("adm1-observer"), **settings)

    (_, y, u), alone = digester_logs[0], tuning()
    fused = FusedEstimator(tuning(), tsfast.pretrained("adm1-observer"), omega=1)
    ours, theirs = fused.run(y[:10], u[:10]), alone.run(y[:10], u[:10])
    assert theirs[7].finetuned
    assert_allclose([e.std for e in ours], [e.std for e in theirs], 1e-9)


def smoother(system, dt, noise_std):
    return PinnSmoother(system, noise_std, x_prior=[0.0])


@pytest.mark.parametrize(
    "make", [UnscentedKalmanFilter, tsfast.fit_observer, FusedEstimator, smoother]
)
def test_a_model_without_equations_is_refused(make):
    with pytest.raises(TypeError, match="got a RNNModel"):
        make(RNNModel(1, 1, hidden_size=4, seed=0), 0.1, {"y0": 0.01})
