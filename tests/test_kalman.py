"""The compiled filters against plain NumPy ones, and what they promise for late and bad samples."""

import copy
import pickle

import numpy as np
import pytest
import sympy
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg import block_diag, expm

import tsfast
from tsfast.observer import ExtendedKalmanFilter, UnscentedKalmanFilter
from tsfast.observer.filters.allowance import Allowance
from tsfast.systems import pendulum

BOTH = pytest.mark.parametrize("Filter", [UnscentedKalmanFilter, ExtendedKalmanFilter])
EXACT = {"gate": None, "solver": {"rtol": 1e-11, "max_steps": 100_000}}


def kalman(mean, P, y, C, R, moves):
    """Means and covariances after each row; `moves` gives (A, b, Q) for each gap."""
    found = []
    for row, move in zip(y, [None, *moves], strict=True):
        if move:
            mean, P = move[0] @ mean + move[1], move[0] @ P @ move[0].T + move[2]
        seen = ~np.isnan(row)
        gain = P @ C[seen].T @ np.linalg.inv((C @ P @ C.T + R)[seen][:, seen])
        mean, P = mean + gain @ (row - C @ mean)[seen], P - gain @ C[seen] @ P
        found.append((mean, P))
    means, covariances = map(np.array, zip(*found, strict=True))
    return means, np.diagonal(covariances, axis1=1, axis2=2) ** 0.5, covariances


def held(A, B, gap):
    n = len(A)
    return np.hsplit(expm(gap * np.r_[np.c_[A, B], np.zeros((1, n + 1))])[:n], [n])


def linear_system(A, B, C, **declared):
    states, sensors = [f"x{i}" for i in range(len(A))], [f"y{i}" for i in range(len(C))]
    return tsfast.System(
        lambda x, u, p: dict(zip(states, A @ list(x) + B * u.u, strict=True)),
        dict.fromkeys(states, (-3, 3)),
        {"u": (-3, 3)},
        outputs=lambda x, u, p: dict(zip(sensors, C @ list(x), strict=True)),
        **declared,
    )


@BOTH
@pytest.mark.parametrize("kind", ["one state", "stiff", "discrete", "nine states"])
def test_on_a_linear_plant_with_uneven_samples_it_is_the_kalman_filter(Filter, kind):
    rng, (n, q) = (
        np.random.default_rng(1),
        {"one state": (1, 2), "nine states": (9, 3)}.get(kind, (2, 1)),
    )
    A, B, C = rng.normal(size=(n, n)) / n - np.eye(n), rng.normal(size=n), rng.normal(size=(q, n))
    A[0] *= 1e5 if kind == "stiff" else 1
    gaps, u, y = 0.1 * rng.integers(1, 5, 20), rng.normal(size=20), rng.normal(size=(20, q))
    y[rng.random(y.shape) < 0.3] = np.nan
    P0, Q = (root @ root.T for root in rng.normal(size=(2, n, n)))
    if kind == "discrete":
        A_step, B_step = held(A, B, 0.1)
        system = linear_system(A_step, B_step[:, 0], C, dt=0.1)
    else:
        system, gaps = linear_system(A, B, C), gaps * rng.uniform(0.5, 1, 20)
    steps = [held(A, B, gap) for gap in gaps[1:]]
    moves = [
        (F, G[:, 0] * v, Q * h + G @ G.T / 4)
        for (F, G), v, h in zip(steps, u, gaps[1:], strict=False)
    ]
    means, stds, covariances = kalman(np.zeros(n), P0, y, C, 0.09 * np.eye(q), moves)

    noise = dict.fromkeys(system.output_names, 0.3)
    kf = Filter(system, 0.1, noise, P0=P0, Q=Q, input_std={"u": 0.5}, **EXACT)
    stepped = [kf.step(*row) for row in zip(y[:8], u[:8], gaps[:8], strict=True)]
    assert_allclose([[e.state, e.std] for e in stepped], np.stack([means, stds], 1)[:8], atol=1e-8)
    kf.reset()
    found = kf.run(tsfast.Record(u, y, t=1e3 + gaps.cumsum()))
    assert_allclose([found.state, found.std], [means, stds], atol=1e-8)
    assert_allclose(found.time, gaps.cumsum() - gaps[0], atol=1e-10)
    assert_allclose(kf.P, covariances[-1], atol=1e-8)

    kf.reset()
    kf.run(y[:12], np.append(u[:11], 3), gaps[:12])  # the forecast's row 0 replaces that input
    y[12:] = np.nan
    means, stds, covariances = kalman(np.zeros(n), P0, y, C, 0.09 * np.eye(q), moves)
    ahead = kf.forecast(u[11:], t=gaps[11:].cumsum())
    assert_allclose([ahead.state, ahead.std], [means[11:], stds[11:]], atol=1e-8)
    assert_allclose(ahead.output, means[11:] @ C.T, atol=1e-8)
    assert_allclose(
        ahead.output_std**2, np.einsum("ij,tjk,ik->ti", C, covariances[11:], C), atol=1e-8
    )


def tangent_moments(f, mean, P, around=None):
    around, steps = mean if around is None else around, 1e-5 * np.eye(len(mean))
    J = np.array([f(around + step) - f(around - step) for step in steps]).T / 2e-5
    return f(around) + J @ (mean - around), J @ P @ J.T, P @ J.T


def unscented_moments(f, mean, P, around=None, alpha=0.6, beta=2):
    n = len(mean)
    offsets = alpha * n**0.5 * np.linalg.cholesky(P).T
    points = mean + np.vstack([0 * mean, offsets, -offsets])
    weights = np.append(1 - 1 / alpha**2, np.full(2 * n, 0.5 / (alpha**2 * n)))
    images = np.array([f(point) for point in points])
    d = images - weights @ images
    weighted = (weights + np.eye(2 * n + 1)[0] * (1 - alpha**2 + beta))[:, None] * d
    return weights @ images, d.T @ weighted, (points - mean).T @ weighted


def braked(x, u, p):
    """Nonlinear, driven by the time, and with a brake that acts beyond a place."""
    brake = sympy.Piecewise((1.5, x.q > 0.8), (0, True))
    return {"q": x.v, "v": u.push + sympy.cos(3 * tsfast.t) - p.k * sympy.sin(x.q) - brake}


@pytest.mark.parametrize(
    ("Filter", "moments", "options"),
    [
        (UnscentedKalmanFilter, unscented_moments, {"alpha": 0.6}),
        (ExtendedKalmanFilter, tangent_moments, {"iterations": 1}),
        (ExtendedKalmanFilter, tangent_moments, {"iterations": 2}),
    ],
)
def test_on_a_switching_plant_it_equals_the_textbook_filter(Filter, moments, options):
    system = tsfast.System(
        braked,
        {"q": (-2, 2), "v": (-4, 4)},
        {"push": (-1, 1)},
        {"k": 3.0},
        lambda x, u, p: {"far": sympy.exp(x.q), "force": p.k * sympy.sin(x.q) + u.push * tsfast.t},
    )
    rng, dt, R = np.random.default_rng(0), 0.2, np.diag([0.05, 0.1, 0.2]) ** 2
    u, time = rng.uniform(-1, 1, (12, 1)), dt * np.arange(12)
    x = system.simulate([0.1, 2], u, dt)
    far, force = system.observe(x, u, t=time).T
    y = rng.normal(np.c_[far, force / far, x[:, 1]], np.diag(R) ** 0.5)
    mean, P, Q = (
        np.array([0.4, 1.5, np.log(4)]),
        np.diag([0.1, 0.3, 0.1]),
        np.diag([1e-3, 0.1, 1e-3]),
    )
    kf = Filter(
        system,
        dt,
        {"far": 0.05, "ratio": 0.1, "v": 0.2},
        expressions={"ratio": lambda y: y.force / y.far},
        **{"x0": mean[:2], "P0": P, "Q": Q, "track": {"k": (2, 8)}, "input_std": {"push": 0.1}},
        **options | EXACT,
    )
    assert x[:, 0].max() > 1
    for k, t in enumerate(time):

        def read(z, k=k, t=t):
            far, force = system.observe(z[:2], u[k], {"k": np.exp(z[2])}, t=t)
            return np.array([far, force / far, z[1]])

        def move(z, k=k, t=t):
            k_now = {"k": np.exp(z[2])}
            return np.append(
                system.step(z[:2], u[k] + z[3], dt, None, k_now, t0=t, rtol=1e-12), z[2]
            )

        after = None
        for _ in range(options.get("iterations", 1)):
            expected, S, cross = moments(read, mean, P, after)
            gain = cross @ np.linalg.inv(S + R)
            after = mean + gain @ (y[k] - expected)
        mean, P = after, P - gain @ cross.T
        assert_allclose([*kf.step(y[k], u[k]).state, np.log(kf.params["k"])], mean, atol=2e-6)
        assert_allclose(kf.P, P, atol=2e-6)
        mean, P, _ = moments(move, np.append(mean, 0), block_diag(P, 0.01))
        P = P + Q * dt


def test_the_iterated_update_finds_the_likeliest_state():
    system = tsfast.System(
        lambda x, u, p: {"a": 0}, {"a": (-9, 9)}, None, None, lambda x, u, p: {"y": sympy.atan(x.a)}
    )
    grid = np.linspace(-9, 9, 180_001)
    for start in (-4, 0.5, 3):  # from -4 the reading looks wild; undamped steps swing ever wider
        cost = (grid - start) ** 2 / 25 + (np.arctan(grid) - 0.3) ** 2 / 0.01**2
        ekf = ExtendedKalmanFilter(system, 1, {"y": 0.01}, x0=start, P0=25, Q=0)
        impossible, found = ekf.step(90.0), ekf.step(0.3)
        assert impossible.flags == {"absurd": ("y",)} and impossible.state == start
        assert_allclose(found.state, grid[cost.argmin()], atol=0.1 * found.std[0])


@BOTH
def test_offsets_and_disturbances_are_states_that_decay(Filter):
    system, rng = (
        linear_system(-np.ones((1, 1)), np.ones(1), np.ones((1, 1))),
        np.random.default_rng(0),
    )
    std, time, u, y = np.array([0.3, 0.5]), np.array([2, 0.7]), *rng.normal(size=(2, 15))
    allowance = Allowance([("sensor", "y0"), ("rate", "x0")], std, time)
    found = Filter(system, 0.2, {"y0": 0.5}, P0=1, Q=0, allowance=allowance, **EXACT).run(y / 2, u)
    a, b = np.exp(-0.2 / time), 1 - np.exp(-0.2)
    A, Q = np.array([[a[0], 0, 0], [0, a[1], 0], [0, b, 1 - b]]), np.diag([*std**2 * (1 - a**2), 0])
    moves, C = [(A, np.array([0, 0, b * v]), Q) for v in u[:-1]], np.array([[1.0, 0, 1]])
    means, stds, _ = kalman(np.zeros(3), np.diag([*std**2, 1]), y[:, None] / 2, C, 0.25, moves)
    assert_allclose([found.state, found.std], [means[:, 2:], stds[:, 2:]], atol=1e-8)


def test_several_beliefs_are_weighed_by_bayes_rule():
    level = tsfast.System(lambda x, u, p: {"level": 0}, {"level": (0, 3)})
    ukf = UnscentedKalmanFilter(level, 1, {"level": 0.8}, Q=0)
    ukf.start_from(*((centre + 0.6 * np.array([[-1], [0], [1]]), None) for centre in (0, 3)))
    found = ukf.step(2.0)  # each expects its reading within 1, and moves 0.36 of the way
    assert_allclose([ukf.memory.origins, ukf.memory.log_odds], [[1, 0], [0, -1.5]])
    chance = 1 / (1 + np.exp(1.5))  # of the lower one
    assert_allclose([found.state, ukf.state], 2.64 - chance * (2.64 - 0.72))
    assert_allclose(found.std**2, 0.48**2 + chance * (1 - chance) * (2.64 - 0.72) ** 2)
    ukf.run(np.random.default_rng(0).normal(3, 0.8, 100))
    assert_array_equal(ukf.memory.origins, [1])


def swing(n, seed=0):
    rng, u = np.random.default_rng(seed), np.sin(0.1 * np.arange(n))[:, None]
    x = pendulum().simulate([1.5, 0], u, 0.02)
    return x, rng.normal(x, [0.02, 0.05]), u


def two_sensors(Filter=UnscentedKalmanFilter, **options):
    return Filter(pendulum(), 0.02, {"angle": 0.02, "omega": 0.05}, **{"Q": 1e-3} | options)


@given(st.integers(0, 2**31), st.sampled_from(["zoh", "foh"]), st.sampled_from([1e-3, None]))
@settings(derandomize=True, deadline=None, max_examples=20)
def test_late_samples_in_any_order_give_what_they_would_have_on_time(seed, hold, Q):
    rng, (_, y, u) = np.random.default_rng(seed), swing(400, seed)
    time, lab = (
        np.append(0, rng.uniform(0.019, 0.021, 399).cumsum()),
        rng.choice(390, 12, False) + 1,
    )
    between = lab[:6][~np.isin(lab[:6] + 1, lab[:6]) & ~np.isin(lab[:6] - 1, lab[:6])]
    y[~np.isin(np.arange(400), lab), 1], y[between, 0], y[lab[-1], 1] = np.nan, np.nan, 50
    rows = np.setdiff1d(np.arange(400), between)
    u[between, 0] = (
        u[between - 1, 0] if hold == "zoh" else np.interp(time[between], time[rows], u[rows, 0])
    )
    on_time, late = (two_sensors(hold=hold, Q=Q, occasional=["omega"]) for _ in range(2))
    expected = on_time.run(tsfast.Record(u, y, t=time))[-1]

    due = dict(zip(lab, np.minimum(lab + rng.integers(2, 300, 12), 399), strict=True))
    for k, gap in zip(rows, np.diff(time[rows], prepend=-1), strict=True):
        found = late.step({"angle": y[k, 0]}, u[k], gap)
        for drawn in (drawn for drawn in list(due) if due[drawn] <= k):
            found = late.add_sample({"omega": y[drawn, 1]}, at=time[drawn])
            assert ("omega" in found.flags.get("absurd", ())) == (drawn == lab[-1])
            del due[drawn]
    assert_allclose([found.state, found.std], [expected.state, expected.std], 1e-8, 1e-10)
    assert_allclose(found.t, expected.t)


def test_a_late_sample_is_not_applied_to_the_present():
    tank = tsfast.System(lambda x, u, p: {"c": -0.2 * x.c}, states={"c": (0, 10)})
    ukf, reading = UnscentedKalmanFilter(tank, 1.0, {"c": 0.05}, x0=[6], P0=4), 8 * np.exp(-0.8)
    ukf.run(np.full(8, np.nan))
    for t, remedy in [(4.0, "add_sample"), (9.0, "predict")]:
        with pytest.raises(ValueError, match=remedy):
            ukf.update({"c": reading}, t=t)
    assert_allclose(ukf.add_sample({"c": reading}, at=4).state, 8 * np.exp(-1.4), atol=0.01)


def test_by_default_a_lab_result_may_come_days_late():
    for unit, dt, days in [("s", 1, 86_400), ("min", 0.5, 1440), ("d", 1 / 24, 1), ("shift", 1, 3)]:
        tank = tsfast.System(lambda x, u, p: {"c": 0}, {"c": (0, 10)}, time_unit=unit)
        ukf = UnscentedKalmanFilter(tank, dt, {"c": 0.05}, Q=0)
        now = ukf.run(np.full(round(4 * days / dt), np.nan))[-1].t
        assert_allclose(ukf.add_sample({"c": 4}, at=now - 3.5 * days).state, 4, atol=0.01)


@BOTH
def test_a_million_faulty_samples_leave_it_sound_and_no_larger(Filter):
    rng, (x, y, u) = np.random.default_rng(0), swing(1_000_000)
    for value in (np.nan, np.inf, -999, 1e30, -1e300, 0):
        y[:-2000][rng.random((998_000, 2)) < 0.01] = value
    for start in rng.integers(0, 990_000, 200):
        stretch = y[start : start + rng.integers(1, 3000), rng.integers(2)]
        stretch[:] = [np.nan, stretch[0], stretch + 3, stretch / 2, -stretch][rng.integers(5)]
    kf, sizes = two_sensors(Filter), []
    for rows in np.split(np.arange(len(y)), [100_000, 120_000]):
        if len(rows) == 20_000:
            last = [kf.step(y[k], u[k]) for k in rows][-1]
            assert np.isfinite([last.state, last.std]).all()
        else:
            found = kf.run(y[rows], u[rows])
            assert np.isfinite([found.state, found.std]).all() and (found.std > 0).all()
        sizes.append(len(pickle.dumps(kf)))
    assert max(sizes) < 3 * 10_000 * 4 * 8  # the look-back's rows, with room to spare
    error = found.state[-500:] - x[-500:]
    error[:, 0] = np.angle(np.exp(1j * error[:, 0]))
    assert (abs(error) < 2 * found.std[-500:]).mean() > 0.9 and not found.flagged()[-500:].any()


@pytest.mark.parametrize("step", [0.5, 0.1, 500 / 1023])
def test_a_rounded_thermometer_at_rest_is_used(step):
    room = tsfast.System(lambda x, u, p: {"T": (24 - x.T) / 50}, {"T": (10, 30)})
    truth = 21.07 - 5 * np.exp(-np.arange(3000) / 50)  # the model settles 3 K too high
    ukf = UnscentedKalmanFilter(room, 1, {"T": step / 2}, Q=0.1)
    found = ukf.run(step * np.round(truth / step))
    assert not found.flagged("stuck").any() and abs(found.state[-1, 0] - truth[-1]) < step


@BOTH
def test_bands_and_forecasts_keep_a_concentration_positive(Filter):
    tank = tsfast.System(lambda x, u, p: {"c": -x.c}, {"c": (0, 10)}, positive=["c"])
    kf = Filter(tank, 0.1, {"c": 1.0}, Q=0.5)
    found, ahead = kf.run(np.random.default_rng(0).normal(-0.2, 1, 100)), kf.forecast(n_samples=20)
    assert (found.state - 2 * found.std).min() < -0.5
    for low, high in (
        found.interval(),
        found[-1].interval(),
        ahead.interval(),
        ahead.output_interval(),
    ):
        assert low.min() == 0 and (high > 0).all()


def test_a_forecast_carries_the_doubt_about_a_tracked_parameter():
    decay = tsfast.System(lambda x, u, p: {"c": -p.k * x.c}, {"c": (0, 10)}, params={"k": 9.0})
    ukf = UnscentedKalmanFilter(decay, 0.1, {"c": 0.05}, x0=8, P0=0, Q=0, track={"k": (0.45, 0.55)})
    ukf.run(np.random.default_rng(0).normal(8 * np.exp(-0.05 * np.arange(6)), 0.05))
    ahead, k, k_std = ukf.forecast(n_samples=30), ukf.params["k"], ukf.params_std["k"]
    assert abs(k - 0.5) < 2 * k_std < 0.04
    assert_allclose(ahead.state[:, 0], 8 * np.exp(-k * ahead.time), 2e-3)
    assert_allclose(ahead.std[:, 0], ahead.time * ahead.state[:, 0] * k_std, 0.03)


def test_a_plant_that_turns_stiff_between_two_live_steps():
    def make():
        return tsfast.System(
            lambda x, u, p: {"a": u.rate * (x.b - x.a), "b": -0.7 * x.b},
            {"a": (-2, 2), "b": (-2, 2)},
            {"rate": (0, 1e6)},
        )

    rates, y = np.repeat([1, 1e6], 5), np.random.default_rng(0).normal(size=(10, 1))
    ukf = UnscentedKalmanFilter(make(), 0.1, {"a": 1}, P0=1, Q=0.1)
    found = [ukf.step(*row) for row in zip(y, rates, strict=True)]
    moves = [(expm(0.1 * np.array([[-r, r], [0, -0.7]])), 0, 0.01 * np.eye(2)) for r in rates[:-1]]
    means, stds, _ = kalman(np.zeros(2), np.eye(2), y, np.eye(1, 2), 1, moves)
    assert_allclose([[e.state, e.std] for e in found], np.stack([means, stds], 1), atol=1e-5)


def test_a_long_gap_is_bridged_however_many_steps_it_takes():
    ring = tsfast.System(lambda x, u, p: {"a": x.b, "b": -x.a}, {"a": (-2, 2), "b": (-2, 2)})
    ukf = UnscentedKalmanFilter(ring, 0.1, {"a": 0.1}, x0=[1, 0], P0=1e-4, Q=0)
    found = ukf.run([np.nan, np.nan], dt=2000)[-1]
    assert not found.out_of_distribution
    assert_allclose(found.state, [np.cos(2000), -np.sin(2000)], atol=0.01)


def test_a_discrete_system_takes_only_whole_steps():
    counter = tsfast.System(lambda x, u, p: {"n": x.n + 1}, {"n": (0, 100)}, dt=0.5)
    with pytest.raises(ValueError, match="steps of 0.5"):
        UnscentedKalmanFilter(counter, 0.7, {"n": 1})
    ukf = UnscentedKalmanFilter(counter, 0.5, {"n": 1}, x0=0, P0=0, Q=0)
    ukf.run([np.nan] * 3, dt=1.0)
    for call in (lambda: ukf.step(5, dt=0.7), lambda: ukf.add_sample(1, at=1.2)):
        with pytest.raises(ValueError, match="steps of 0.5"):
            call()
    assert_allclose([ukf.add_sample(3, at=1.5).state, ukf.step(5).state], [[4], [5]])


def test_settings_changed_in_mid_stream_take_effect_and_copies_are_apart():
    _, y, u = swing(40)
    changes = [
        lambda kf: setattr(kf, "gate", 0.5),
        lambda kf: kf.system.params.update(c=2.0),
        lambda kf: setattr(kf, "system", kf.system.with_params(c=2.0)),
        lambda kf: setattr(kf.screen, "noise_std", np.array([0.3, 0.3])),
    ]
    for change in changes:
        kf = two_sensors()
        for k in range(20):
            kf.step(y[k], u[k])
        kept, changed = copy.deepcopy(kf), pickle.loads(pickle.dumps(kf))
        change(kf)
        change(changed)
        found = [kf.step(y[k], u[k]) for k in range(20, 40)][-1].state
        assert_array_equal(found, changed.run(y[20:], u[20:]).state[-1])
        unchanged = two_sensors().run(y, u).state[-1]
        assert_array_equal(kept.run(y[20:], u[20:]).state[-1], unchanged)
        assert not np.allclose(found, unchanged)


def test_logs_replayed_on_several_threads_are_each_a_fresh_run():
    _, y, u = map(np.array, zip(*(swing(3000, seed) for seed in range(9)), strict=True))
    kf, threads = two_sensors(), torch.get_num_threads()
    torch.set_num_threads(3)
    try:
        states, stds = kf.replay(y, u)
    finally:
        torch.set_num_threads(threads)
    for k, found in enumerate(two_sensors().run(*log) for log in zip(y, u, strict=True)):
        assert_array_equal([states[k], stds[k]], [found.state, found.std])
