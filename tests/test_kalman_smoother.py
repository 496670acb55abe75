"""`smooth` against the textbook smoother, and against its own filter on nonlinear plants."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.linalg import expm
from sympy import exp, sin

import tsfast
from tsfast.observer import ExtendedKalmanFilter, UnscentedKalmanFilter, benchmark_split, score
from tsfast.observer.filters import smoothing
from tsfast.systems import System, pendulum

FILTERS = pytest.mark.parametrize("make", [UnscentedKalmanFilter, ExtendedKalmanFilter])
A, B = np.array([[0, 1, 0], [-4, -0.4, 1], [0, 0, -0.5]]), np.array([0, 0, 1.0])
LINEAR = System(
    lambda x, u, p: dict(zip("abc", A @ [x.a, x.b, x.c] + B * u.u, strict=True)),
    dict.fromkeys("abc", (-5, 5)),
    {"u": (-3, 3)},
)
EXACT = {"solver": {"rtol": 1e-11}, "gate": None}


def textbook(y, u, gaps, Q, P, noise):
    """Rauch, Tung and Striebel's smoother, for readings of a and c."""
    m, rows = np.zeros(3), []
    for k, reading in enumerate(y):
        step = expm(np.block([[A, B[:, None]], [np.zeros(4)]]) * gaps[k] * (k > 0))
        F = step[:3, :3]
        m, P = F @ m + step[:3, 3] * u[k - 1, 0], F @ P @ F.T + Q * gaps[k] * (k > 0)
        predicted, H = (F, m, P), np.eye(3)[[0, 2]][seen := ~np.isnan(reading)]
        K = P @ H.T @ np.linalg.inv(H @ P @ H.T + noise**2 * np.eye(len(H)))
        m, P = m + K @ (reading[seen] - H @ m), P - K @ H @ P
        rows.append((*predicted, m, P))
    found = [(m, np.diag(P) ** 0.5)]
    for (F, ahead, spread, *_), (*_, mean, covariance) in zip(
        rows[:0:-1], rows[-2::-1], strict=True
    ):
        G = covariance @ F.T @ np.linalg.inv(spread)
        m, P = mean + G @ (m - ahead), covariance + G @ (P - spread) @ G.T
        found.append((m, np.diag(P) ** 0.5))
    return np.swapaxes(found[::-1], 0, 1)


def linear_log(rng, rows):
    gaps, u = rng.uniform(0.02, 0.3, rows), rng.uniform(-1, 1, (rows, 1))
    x = LINEAR.simulate(rng.normal(size=3), np.r_[u, u[:1]], t=np.r_[gaps, 1].cumsum())
    y = rng.normal(x[:-1, [0, 2]], 0.1)
    return np.where(rng.random(y.shape) < 0.3, np.nan, y), u, gaps


def rms(errors):
    return np.sqrt(np.mean(errors**2, 0))


@FILTERS
@given(seed=st.integers(0, 2**31), rows=st.integers(1, 40), q=st.sampled_from([0, 1e-4, 1.0]))
@settings(derandomize=True, deadline=None, max_examples=15)
def test_on_a_linear_plant_it_is_the_textbook_smoother(make, seed, rows, q):
    log, Q = linear_log(np.random.default_rng(seed), rows), q * np.diag([0.1, 1, 0.5])
    kalman = make(LINEAR, 0.1, {"a": 0.1, "c": 0.1}, x0=[0, 0, 0], P0=2.0, Q=Q, **EXACT)
    past = kalman.smooth(*log)
    assert_allclose([past.state, past.std], textbook(*log, Q, 2 * np.eye(3), 0.1), atol=1e-7)
    assert_allclose(past.time, log[2].cumsum() - log[2][0], atol=1e-12)


def test_a_long_log_is_taken_in_blocks_with_the_same_result(monkeypatch):
    kalman = UnscentedKalmanFilter(LINEAR, 0.1, {"a": 0.1, "c": 0.1}, Q=0.01)
    whole = kalman.smooth(*(log := linear_log(np.random.default_rng(0), 20_000)))
    monkeypatch.setattr(smoothing, "_BLOCK_BYTES", 2**16)
    monkeypatch.setattr(smoothing, "_KEPT_BYTES", 0)
    tracemalloc.start()
    blocks, peak = kalman.smooth(*log), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_allclose([blocks.state, blocks.std], [whole.state, whole.std], atol=1e-12)
    assert peak < 5 * (whole.state.nbytes + whole.std.nbytes)


@FILTERS
def test_without_process_noise_a_dead_mode_does_not_blow_up_on_the_way_back(make):
    def decay(x, u, p):
        return {"slow": (300 - x.slow) / 50, "fast": 20 * (x.slow - x.fast)}

    system = System(decay, dict.fromkeys(["slow", "fast"], (280, 360)))
    x = system.simulate([340, 320], dt=0.5, n_samples=6000)
    y = np.random.default_rng(0).normal(x[:, 1:], 0.1)
    past = make(system, 0.5, {"fast": 0.1}, Q=0).smooth(y)
    assert abs(past.state - x).max() < 0.3 and past.std.max() < 0.2


@FILTERS
def test_it_beats_its_filter_on_a_turning_pendulum_with_faulty_readings(make):
    rng, system = np.random.default_rng(1), pendulum()
    t, u = rng.uniform(0.02, 0.06, 500).cumsum(), np.full((500, 1), 1.0)
    x = system.simulate([0.5, 9], rng.normal(u, 1), t=t)
    y = (rng.normal(x[:, :1], 0.05) + np.pi) % (2 * np.pi) - np.pi
    y[200:230], y[300] = np.nan, y[300] + 2
    kalman = make(system, 0.04, {"angle": 0.05}, input_std={"torque": 1}, track={"c": (0.1, 2)})
    record = tsfast.Record(u={"torque": u[:, 0]}, y={"angle": y[:, 0]}, t=t)
    past, live = kalman.smooth(record), kalman.run(record)
    errors = [e.state - x for e in (past, live)]
    for error in errors:
        error[:, 0] = (error[:, 0] + np.pi) % (2 * np.pi) - np.pi
    assert x[:, 0].max() > 2 * np.pi and (rms(errors[0]) < 0.7 * rms(errors[1])).all()
    assert 0.88 < np.mean(abs(errors[0]) < 2 * past.std)
    assert abs(past.params["c"] - 0.3).max() < 3 * past.params_std["c"].min() < 0.1
    assert [e.flags for e in past] == [e.flags for e in live]


@FILTERS
def test_a_concentration_that_runs_out_stays_positive(make):
    def batch(x, u, p):
        uptake = x.s / (0.5 + x.s) * x.b
        return {"s": -2 * uptake, "b": uptake - 0.05 * x.b}

    system = System(batch, {"s": (0, 10), "b": (0, 5)}, positive=["s", "b"])
    x = system.simulate([7, 0.3], dt=0.05, n_samples=200)
    y = np.random.default_rng(0).normal(x[:, 1:], 0.05)
    kalman = make(system, 0.05, {"b": 0.05})
    past, live = kalman.smooth(y), kalman.run(y)
    assert past.state.min() >= 0 and past.interval()[0].min() >= 0
    assert (rms(past.state - x) < 0.7 * rms(live.state - x)).all()


def test_it_smooths_across_a_kick_that_the_filter_has_to_recover_from():
    rng, system, u = np.random.default_rng(0), pendulum(), np.zeros((600, 1))
    x = system.simulate([1.0, 0], u + 30 * (np.arange(600) == 300)[:, None], dt=0.05)
    y, kalman = rng.normal(x[:, :1], 0.05), UnscentedKalmanFilter(system, 0.05, {"angle": 0.05})
    past, live = kalman.smooth(y, u), kalman.run(y, u)
    assert (rms(past.state - x) < rms(live.state - x)).all()


def test_a_constant_that_was_wrong_all_along_is_put_right_from_the_first_row():
    rng, system = np.random.default_rng(0), pendulum()
    u = rng.uniform(-2, 2, (30, 1)).repeat(20, 0)
    x = system.simulate([0.5, 0], u, dt=0.05, params={"w2": 12.5})
    y, kalman = rng.normal(x[:, :1], 0.05), UnscentedKalmanFilter(system, 0.05, {"angle": 0.05})
    past, live = kalman.smooth(y, u), kalman.run(y, u)
    assert rms(past.state - x)[0] < 0.01 and abs(past.state - x)[:50, 0].max() < 0.03
    assert np.mean(abs(past.state - x) < 2 * past.std) > 0.95
    assert np.array_equal(past.codes, live.codes)


def test_the_offset_of_a_drifting_sensor_is_found():
    rng, system = np.random.default_rng(0), pendulum()
    u, drift = rng.uniform(-2, 2, (50, 1)).repeat(20, 0), np.linspace(0, 0.4, 1000)
    x = system.simulate([0.5, 0], u, dt=0.05)
    y = rng.normal(x[:, 0] + drift, 0.05)[:, None]
    past = UnscentedKalmanFilter(system, 0.05, {"angle": 0.05}).smooth(y, u)
    assert rms(past.slack["sensor", "angle"] - drift) < 0.02 and rms(past.state - x)[0] < 0.01


def test_at_the_last_row_the_default_band_is_that_of_the_filter():
    kalman, rng = UnscentedKalmanFilter(LINEAR, 0.1, {"a": 0.1, "c": 0.1}), np.random.default_rng(0)
    u = rng.uniform(-1, 1, (60, 1))
    y = rng.normal(LINEAR.simulate([1, 0, 1], u, dt=0.1)[:, [0, 2]], 0.1)
    past, live = kalman.smooth(y, u), kalman.run(y, u)
    assert_allclose(past.std[-1], live.std[-1], rtol=1e-3)
    assert (past.std[0] < 0.5 * live.std[0])[1]


def test_a_filter_that_locks_on_late_is_run_again_from_a_better_start():
    def swing(x, u, p):
        return {"q": x.w, "w": -p.g * sin(x.q) - p.c * x.w}

    system = System(swing, {"q": (-2.5, 2.5), "w": (-3, 3)}, params={"g": 9.8, "c": 0.3})
    kalman = ExtendedKalmanFilter(system, 0.05, {"w": 0.1}, track={"g": (4, 20), "c": (0.05, 1)})
    rng, ratios = np.random.default_rng(0), []
    for x0 in rng.uniform(-2.2, 2.2, (10, 2)):
        x = system.simulate(x0, dt=0.05, n_samples=150)
        y = rng.normal(x[:, 1:], 0.1)
        ratios.append(rms(kalman.smooth(y).state - x) / rms(kalman.replay(y[None])[0][0] - x))
    assert np.max(ratios) < 0.8 and np.median(ratios) < 0.3


def test_a_discrete_time_plant_with_a_rare_lab_value():
    def ricker(x, u, p):
        return {"n": x.n * exp(2.3 * (1 - x.n) - 0.3 * x.old), "old": 0.7 * x.old + 0.3 * x.n}

    system, rng = (
        System(ricker, dict.fromkeys(["n", "old"], (0, 2)), dt=1),
        np.random.default_rng(0),
    )
    x = system.simulate([0.4, 1.5], dt=1, n_samples=60)
    y = rng.normal(x, [0.05, 0.01])
    y[np.arange(60) % 20 != 5, 1] = np.nan
    kalman = UnscentedKalmanFilter(system, 1, {"n": 0.05, "old": 0.01}, occasional=["old"])
    past, live = kalman.smooth(y), kalman.run(y)
    assert (rms(past.state - x) / rms(live.state - x) < [0.9, 0.2]).all()
    assert not past.flagged().any()
    assert np.mean(abs(past.state - x) < 2 * past.std) > 0.9


def test_of_several_starts_it_follows_the_one_that_the_log_singles_out():
    outputs = lambda x, u, p: {"y": (x.h + u.offset) ** 2}  # noqa: E731
    system = System(lambda x, u, p: {"h": 0}, {"h": (-3, 3)}, {"offset": (0, 1)}, outputs=outputs)
    rng, u = np.random.default_rng(0), np.repeat([0.0, 1.0], 20)[:, None]
    y, kalman = rng.normal((u - 2) ** 2, 0.1), UnscentedKalmanFilter(system, 1, {"y": 0.1})
    starts = rng.normal(2, 0.2, (100, 1))
    kalman.start_from((starts, None), (-starts, None))
    past, undecided = kalman.smooth(y, u), kalman.smooth(y[:20], u[:20])
    assert abs(past.state + 2).max() < 0.03 and past.std.max() < 0.03
    assert_allclose(undecided.std, 2, rtol=0.05)  # half the odds lie at 2, and half at -2
    assert abs(undecided.state).max() < 0.2


def test_it_starts_afresh_and_leaves_the_filter_as_it_was():
    log = linear_log(np.random.default_rng(0), 30)
    used, other = (UnscentedKalmanFilter(LINEAR, 0.1, {"a": 0.1, "c": 0.1}) for _ in range(2))
    fresh = used.smooth(*log)
    for kalman in (used, other):
        kalman.run(*log)
    assert_allclose(used.smooth(*log).state, fresh.state)
    assert_allclose(*(kalman.step([0.1, 0.1], [0]).state for kalman in (used, other)))
    assert len(used.smooth(np.empty((0, 2)), np.empty((0, 1)))) == 0
    assert fresh[5:9].z.shape == (4, 3)


def test_a_learned_observer_says_that_it_cannot():
    with pytest.raises(TypeError, match="only looks back"):
        tsfast.pretrained("adm1-observer").smooth(np.ones((3, 5)), np.ones((3, 5)))


def test_it_beats_the_shipped_filter_on_the_digester():
    series, kalman = benchmark_split("val", 2).first_days(14), tsfast.pretrained("adm1-ukf")
    runs = [kalman.smooth(*log) for log in zip(series.measurements, series.noisy_feed, strict=True)]
    past = score(series, [run.state for run in runs], [run.std for run in runs])
    live = score(series, *kalman.replay(series.measurements, series.noisy_feed))
    assert past.overall < 0.9 * live.overall and past.coverage > 0.85 and past.ph_rms < 0.01
