"""The default Kalman filters on plants that are not as declared, and on every kind of system."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sympy import exp, log, sin, sqrt, tanh

import tsfast
from tsfast.observer import ExtendedKalmanFilter, UnscentedKalmanFilter
from tsfast.observer.filters.allowance import Allowance

FILTERS = [UnscentedKalmanFilter, ExtendedKalmanFilter]
NOISE, N = {"upper": 0.03, "lower": 0.03}, 1500


def three_tanks(x, u, p):
    first, second, third = p.k1 * sqrt(x.h1), p.k2 * sqrt(x.h2), p.k3 * sqrt(x.h3)
    return {"h1": 0.05 * u.pump - first, "h2": first - second, "h3": second - third}


STATES = dict.fromkeys(["h1", "h2", "h3"], (0, 8))
TANKS = tsfast.System(
    three_tanks,
    STATES,
    {"pump": (0, 3)},
    {"k1": 0.05, "k2": 0.04, "k3": 0.06},
    lambda x, u, p: {"upper": x.h1, "lower": x.h3},
    positive=STATES,
)


def tank_log(seed, gain=1.0, n=N, **factors):
    rng = np.random.default_rng(seed)
    u = rng.uniform(0.8, 2.2, (n // 50, 1)).repeat(50, 0)
    params = {name: TANKS.params[name] * factor for name, factor in factors.items()}
    x = TANKS.simulate([2, 3, 2], gain * u, 4, params=params)
    return x, rng.normal(x[:, [0, 2]], 0.03), u


def held_and_flagged(found, x):
    """The worst state's share of rows inside 2σ or flagged, and the share of flagged rows."""
    found, x = found[len(x) // 10 :], x[len(x) // 10 :]
    flagged = found.flagged("out_of_distribution")
    held = (abs(found.state - x) <= 2 * found.std) | flagged[:, None]
    return held.mean(0).min(), flagged.mean()


@pytest.mark.parametrize("Filter", FILTERS)
def test_an_exact_model_is_not_flagged_and_its_error_is_far_below_the_noise(Filter):
    for seed in range(5):
        x, y, u = tank_log(seed)
        found = Filter(TANKS, 4, NOISE).run(y, u)
        assert held_and_flagged(found, x)[0] > 0.9 and found.flagged().mean() < 0.01
        assert np.std((found.state - x)[300:]) < 0.01


@pytest.mark.parametrize("Filter", FILTERS)
@pytest.mark.parametrize(
    "fault",
    [{"k1": 0.8}, {"k2": 1.25}, {"k3": 1.5}, {"k1": 1.3, "k2": 0.8, "k3": 0.6}, {"gain": 0.8}],
)
def test_bands_hold_or_a_flag_is_up_with_wrong_constants_or_a_weak_pump(Filter, fault):
    x, y, u = tank_log(0, **fault)
    assert held_and_flagged(Filter(TANKS, 4, NOISE).run(y, u), x)[0] > 0.8


@pytest.mark.parametrize("sensor", [0, 1])
@pytest.mark.parametrize("drift", [-0.3, 0.8])
def test_a_drifting_sensor_is_named(sensor, drift):
    x, y, u = tank_log(1)
    y[:, sensor] += drift * np.linspace(-0.5, 1, N).clip(0)
    found = UnscentedKalmanFilter(TANKS, 4, NOISE).run(y, u)
    assert held_and_flagged(found, x)[0] > 0.8 and not found[: N // 3].flagged().any()
    assert found[-1].flags == {"out_of_distribution": (list(NOISE)[sensor],)}


def test_a_term_that_the_equations_lack_keeps_the_flag_up():
    def swing(friction):
        return tsfast.System(
            lambda x, u, p: {"q": x.w, "w": u.push - 9.8 * sin(x.q) - friction * tanh(20 * x.w)},
            {"q": (-2, 2), "w": (-6, 6)},
            {"push": (-3, 3)},
        )

    rng = np.random.default_rng(0)
    u = rng.uniform(-3, 3, 50).repeat(40)
    x = swing(0.5).simulate([1, 0], u, 0.02)
    found = UnscentedKalmanFilter(swing(0), 0.02, {"q": 0.02}).run(rng.normal(x[:, 0], 0.02), u)
    assert held_and_flagged(found, x)[1] > 0.9


def test_late_readings_and_a_restart_are_exact_while_the_allowance_wakes(tmp_path):
    _, y, u = tank_log(2, k1=0.6, n=400)
    y[200:, 1] += 0.5
    expected, gaps = UnscentedKalmanFilter(TANKS, 4, NOISE).run(y, u), y.copy()
    gaps[(late := [3, 150, 299]), 0] = np.nan
    ukf = UnscentedKalmanFilter(TANKS, 4, NOISE)
    for row in zip(gaps[:300], u, strict=False):
        ukf.step(*row)
    for k in late:
        ukf.add_sample({"upper": y[k, 0]}, at=4 * k)
    tsfast.save(ukf, tmp_path / "ukf")
    found = tsfast.load(tmp_path / "ukf").run(y[300:], u[300:])
    assert_allclose([found.state, found.std], [expected.state[300:], expected.std[300:]], 1e-9)
    assert found.flagged().any()
    assert_array_equal(found.codes, expected.codes[300:])


@pytest.mark.parametrize("Filter", FILTERS)
def test_a_million_steps_with_faulty_sensors_leave_no_corrupt_state(Filter):
    plant = tsfast.systems.pendulum()
    rng, n = np.random.default_rng(0), 1_000_000
    u = rng.uniform(-1, 1, (n // 50, 1)).repeat(50, 0)
    x = plant.simulate([1, 0], u, 0.02)
    y = rng.normal(x[:, 0], 0.02)
    faults = [
        lambda v: np.nan,
        lambda v: v[0],
        lambda v: v + 1.5,
        lambda v: v + np.linspace(0, 1, len(v)),
        lambda v: -v,
        lambda v: rng.normal(v, 1),
        lambda v: rng.choice([np.inf, -np.inf, 1e300, -999, 0], len(v)),
    ]
    for k, start in enumerate(range(0, n, 10_000)):
        part = y[start : start + rng.integers(1, 3000)]
        part[:] = faults[k % len(faults)](part)
    kf = Filter(plant, 0.02, {"angle": 0.02})
    found = kf.run(y, u)
    assert np.isfinite([found.state, found.std]).all() and (found.std > 0).all()
    assert np.linalg.eigvalsh(kf.P).min() > 0
    misses = abs(found.state - x)[9999::10_000, 1]  # each long after a fault has ended
    assert misses.max() < 0.2


def heater():
    """It reads the time, a table and a learned term."""
    outside = tsfast.Table([0, 30, 60, 100], [5, 15, 0, 10])
    leak = tsfast.Learned("leak", inputs=1)
    return tsfast.System(
        lambda x, u, p: {
            "air": u.heat + p.G * (x.wall - x.air) - leak(x.air),
            "wall": 0.3 * (x.air - x.wall) + 0.2 * (outside(tsfast.t) - x.wall),
        },
        {"air": (0, 40), "wall": (0, 40)},
        {"heat": (0, 4)},
        {"G": 0.5},
        lambda x, u, p: {"probe": x.air + sin(tsfast.t)},
    )


def sampled():
    return tsfast.System(
        lambda x, u, p: {"a": p.keep * x.a + 0.2 * x.b, "b": 0.8 * x.b + tanh(u.heat - 0.1 * x.a)},
        {"a": (0, 40), "b": (-5, 5)},
        {"heat": (0, 4)},
        {"keep": 0.9},
        lambda x, u, p: {"probe": x.a},
        dt=0.25,
    )


@pytest.mark.parametrize("Filter", FILTERS)
@pytest.mark.parametrize("make", [heater, sampled])
def test_it_follows_forecasts_and_smooths_any_kind_of_system(Filter, make):
    system, rng = make(), np.random.default_rng(0)
    if weights := [k for k in system.params if k not in system.constant_names]:
        system = system.with_params(**{k: rng.normal(0, 0.1) for k in weights})
    u, t = rng.uniform(0, 4, (20, 1)).repeat(20, 0), 0.25 * np.arange(400)
    x = system.simulate([12, 3], u, 0.25)
    y = system.observe(x, u, t=t)
    kf, readings = Filter(system, 0.25, {"probe": 0.1}), rng.normal(y, 0.1)
    found, ahead, past = (
        kf.run(readings[:300], u[:300]),
        kf.forecast(u[299:]),
        kf.smooth(readings, u),
    )
    assert not found.flagged().any()
    for estimate, truth in [(found[50:], x[50:300]), (ahead, x[299:]), (past[50:], x[50:])]:
        assert np.std(estimate.state - truth) < 0.05
        assert (abs(estimate.state - truth) < 2 * estimate.std).mean() > 0.9
    assert_allclose(ahead.output, y[299:], atol=0.1)


def test_a_dormant_allowance_is_exact_in_coordinates_that_make_the_plant_linear():
    plain = tsfast.System(
        lambda x, u, p: {"y": u.feed - x.y / 50}, {"y": (-3, 3)}, {"feed": (-1, 1)}
    )
    bent = tsfast.System(
        lambda x, u, p: {"c": x.c * (u.feed - log(x.c) / 50)},
        {"c": (0.05, 20)},
        {"feed": (-1, 1)},
        outputs=lambda x, u, p: {"y": log(x.c)},
        coordinates=tsfast.systems.Coordinates(
            lambda x, p: {"y": log(x.c)}, lambda z, p: {"c": exp(z.y)}
        ),
    )
    rng, allowance = np.random.default_rng(0), Allowance([("sensor", "y")], 10, 1e5, dormant=True)
    u = rng.uniform(-0.1, 0.1, 100)
    y = rng.normal(plain.simulate([1], u, 1), 0.1)
    settings = {"P0": 1, "Q": 0, "allowance": allowance, "solver": {"rtol": 1e-11}}
    ours, theirs = (
        UnscentedKalmanFilter(system, 1, {"y": 0.1}, x0=x0, **settings).run(y, u).state
        for system, x0 in ((bent, 1), (plain, 0))
    )
    assert_allclose(np.log(ours), theirs, atol=1e-7)
