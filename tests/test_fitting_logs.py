"""`fit_parameters` on what real logs hold: bad readings, delays, angles, and wrong models."""

import warnings

import matplotlib.pyplot as plt
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.signal import lfilter, lsim
from sympy import sign

import tsfast
from tsfast import Record, System, fit_parameters
from tsfast.systems import pendulum
from tsfast.systems.fitting.delays import delayed
from tsfast.systems.fitting.outliers import outliers, suspects

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")

DT, TRUTH = 0.05, {"b": 4, "c": 0.8, "k": 4}
PLANT = System(
    lambda x, u, p: {"x": x.v, "v": p.b * u.u - p.c * x.v - p.k * x.x - p.k3 * x.x**3},
    {"x": (-2, 2), "v": (-4, 4)},
    {"u": (-1, 1)},
    TRUTH | {"k3": 0},
    lambda x, u, p: {"y": x.x},
)
LAG = System(
    lambda x, u, p: {"x": (p.g * u.u - x.x) / p.tau},
    {"x": (0, 2)},
    {"u": (0, 1)},
    {"g": 2, "tau": 3},
)


def log(seed=0, n=1000, late=0.0, held=20, noise=0.01, **params):
    "Simulated on a grid five times finer, so that `late` may be any fifth of a sample."
    rng = np.random.default_rng(seed)
    u = np.repeat(rng.uniform(-1, 1, n // held + 100), held)
    fine = np.roll(np.repeat(u, 5), round(5 * late))
    x = PLANT.with_params(**params).simulate([0, 0], fine, DT / 5, rtol=1e-9)[::5, 0]
    return u[-n:], x[-n:] + rng.normal(0, noise, n)


def fit(u, y, **options):
    guess = PLANT.with_params(b=1, c=2, k=1)
    return fit_parameters(guess, Record(u, y, DT), list(TRUTH), **options)


def cautioned(match, *arguments, fitter=fit, **options):
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        result = fitter(*arguments, **options)
    assert [str(warning.message) for warning in said] == result.report.cautions
    assert any(match in line for line in result.report.cautions), result
    return result


def assert_right(result, truth=TRUTH, within=0.01):
    for name, value in truth.items():
        assert abs(result.params[name] - value) < 4 * result.std[name] < 4 * within * value, result


RNG = np.random.default_rng(7)
SPOILED = {
    "one sentinel": ([700], -999),
    "the first and the last": ([0, 999], 1e30),
    "a long dropout": (range(300, 650), 9999),
    "most of the log": (range(200, 800), -999),
    "a dropout to zero": (range(400, 480), 0.0),
    "spikes within the range": (range(5, 1000, 25), lambda y: y - 1.5 * np.sign(y)),
    "small spikes": ([100, 500], lambda y: y + 0.15),
    "a burst with an offset": (range(600, 640), lambda y: y + 1),
    "a burst of noise": (
        range(600, 630),
        lambda y: y + RNG.uniform(1, 3, 30) * RNG.choice([-1, 1], 30),
    ),
    "every third reading zero": (np.sort(RNG.choice(1000, 330, replace=False)), 0.0),
}


@pytest.mark.parametrize("name", SPOILED)
def test_bad_readings_are_set_aside_and_named(name):
    (u, y), (rows, value) = log(), SPOILED[name]
    y[rows] = value(y[rows]) if callable(value) else value
    result = cautioned(f"set aside y in row{'s' * (len(rows) > 1)} {rows[0]}", u, y)
    assert [(o.channel, o.row, o.value) for o in result.outliers] == [("y", k, y[k]) for k in rows]
    y[rows] = np.nan
    without = fit(u, y)
    for key, std in without.std.items():
        assert result.params[key] == pytest.approx(without.params[key], abs=0.1 * std)
        assert result.std[key] == pytest.approx(std, rel=0.02)


@pytest.mark.parametrize("rows, value", [([310], -999), (range(300, 400), 65535), ([500], 40)])
@pytest.mark.parametrize("held", [1, 20])
def test_bad_inputs_are_set_aside(rows, value, held):
    u, y = log(held=held, noise=0.002)
    u[rows] = value
    result = cautioned("set aside the input u in row", u, y)
    assert [o.row for o in result.outliers] == list(rows) and result.report.white["y"]
    assert len(result.states[0]) == len(u)
    assert_right(result)


def test_a_row_of_sentinels_is_named_in_every_channel():
    u, y = log()
    u[400] = y[400] = -999
    found = cautioned("set aside y in row 400", u, y).outliers
    assert [(o.channel, o.row) for o in found] == [("u", 400), ("y", 400)]


def test_outliers_do_not_lead_the_search_astray():
    "Two tanks fit nearly as well with their time constants swapped."
    tanks = System(
        lambda x, u, p: {"a": p.g * u.q - p.k1 * x.a**0.5, "b": p.k1 * x.a**0.5 - p.k2 * x.b**0.5},
        dict.fromkeys("ab", (0.1, 10)),
        {"q": (1, 4)},
        {"k1": 0.05, "k2": 0.06, "g": 0.04},
        lambda x, u, p: {"h": x.b},
    )
    rng = np.random.default_rng(1)
    u = np.repeat(rng.uniform(1, 4, 34), 30)[:1000]
    y = tanks.simulate([4, 3], u, 4.0)[:, 1]
    y += rng.normal(0, 0.02 * y.std(), 1000)
    guess = tanks.with_params(
        **{k: v * 2 ** rng.uniform(-0.7, 0.7) for k, v in tanks.params.items()}
    )
    rows = rng.choice(1000, 200, replace=False)
    y[rows] = rng.uniform(y.min() - y.std(), y.max() + y.std(), 200)
    result = cautioned("set aside", guess, Record(u, y, 4.0), fitter=fit_parameters)
    assert_right(result, tanks.params, 0.02)


def test_a_real_input_may_look_like_a_sentinel():
    lag = System(lambda x, u, p: {"x": p.g * u.u - x.x}, {"x": (0, 200)}, {"u": (0, 50)}, {"g": 2})
    u = np.repeat([0.0, 99, 0, 0, 99, 0], 30)
    y = lag.simulate([0], u, 0.2) + np.random.default_rng(0).normal(0, 0.5, (180, 1))
    assert_right(fit_parameters(lag.with_params(g=1), Record(u, y, 0.2), n_attempts=2), lag.params)


def test_a_dead_sensor_is_set_aside():
    runs = [Record(*log(k, 300), DT, name=name) for k, name in enumerate(["good", "dead"])]
    runs[1].y[:] = -999
    assert_right(
        cautioned("y in rows 0-299 of dead", PLANT, runs, list(TRUTH), fitter=fit_parameters)
    )
    with pytest.raises(ValueError, match="every measurement is a logger's code"):
        fit_parameters(PLANT, runs[1])


def test_outliers_may_be_kept():
    u, y = log()
    y[700] = 5
    with warnings.catch_warnings(action="ignore"):
        assert fit(u, y, keep_outliers=True).rmse["y"] > 0.1


def test_short_pulses_are_no_outliers():
    "The input leaves its declared range, and the whole response is a few spikes."
    u, fast = np.zeros(600), LAG.with_params(tau=0.4)
    u[[100, 250, 420]] = 3, 5, 4
    y = fast.simulate([0], u, 1.0)[:, 0] + np.random.default_rng(0).normal(0, 0.01, 600)
    assert_right(fit_parameters(LAG, Record(u, y, 1.0)), fast.params, 0.02)
    y[300] = -999
    result = cautioned("row 300 of", LAG, Record(u, y, 1.0), fitter=fit_parameters)
    assert len(result.outliers) == 1


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.integers(0, 99), st.sampled_from([15, 200, 3000]), st.floats(0, 0.99), st.floats(0, 8))
def test_gaussian_noise_holds_no_outliers(seed, n, memory, decades):
    "Whatever its colour, and however its level falls."
    rng, level = np.random.default_rng(seed), 10 ** -np.linspace(0, decades * min(n / 1000, 1), n)
    errors = (lfilter([1], [1, -memory], rng.normal(size=n)) * level)[:, None]
    y = errors + 5 * np.sin(np.arange(n) / 7)[:, None]
    assert not outliers(y, errors, suspects(y)).any()


def test_a_coarse_sensor_holds_no_outliers():
    u = np.repeat([0.0, 1.0, 0.5], 300)
    y = np.round(LAG.simulate([0], u, 0.5), 1)
    with warnings.catch_warnings(action="ignore"):
        assert not fit_parameters(LAG.with_params(tau=1), Record(u, y, 0.5)).outliers


@pytest.mark.parametrize("late, held", [(0, 20), (0.4, 1), (5, 20), (12.6, 1), (83.2, 20)])
def test_delays_are_found(late, held):
    result = fit(*log(late=late, held=held, noise=0.003), delay=["u"])
    assert abs(result.delay["u"] - late * DT) < 4 * result.delay_std["u"] < 0.2 * DT
    assert_right(result)
    u, y = log(1, late=late, held=held, noise=0)
    assert np.abs(result.predict(Record(u, y, DT), 200)[:, 0] - y)[200:].max() < 0.02


def test_the_dead_time_of_a_step_test():
    t = np.arange(200) * 0.1
    y = 2 * (1 - np.exp(-np.maximum(t - 2.34, 0) / 3)) + np.random.default_rng(0).normal(
        0, 0.01, 200
    )
    result = fit_parameters(LAG.with_params(g=1, tau=1), Record(t**0, y, 0.1), delay="u")
    assert result.delay["u"] == pytest.approx(2.34, abs=0.03)
    assert_right(result, LAG.params)


def test_two_delays_at_uneven_times_with_a_first_order_hold():
    system = System(
        lambda x, u, p: {"x": u.a - 2 * u.b - p.k * x.x},
        {"x": (-3, 3)},
        dict.fromkeys("ab", (-1, 1)),
        {"k": 1.5},
    )
    rng, fine = np.random.default_rng(0), np.arange(30_000) * 0.002
    t = fine[np.append(0, rng.integers(30, 70, 499).cumsum())]
    u = rng.uniform(-1, 1, (500, 2))
    push = np.interp(fine - 0.137, t, u[:, 0]) - 2 * np.interp(fine - 0.61, t, u[:, 1])
    y = np.interp(t, fine, lsim(([1], [1, 1.5]), push, fine)[1]) + rng.normal(0, 0.002, 500)
    result = fit_parameters(
        system.with_params(k=1), Record(u, y, t=t), hold="foh", delay=["a", "b"]
    )
    assert result.delay == pytest.approx({"a": 0.137, "b": 0.61}, abs=0.002)


@given(st.floats(0, 12), st.integers(0, 99))
@settings(max_examples=40, deadline=None, derandomize=True)
def test_a_delay_keeps_the_area_under_an_input(delay, seed):
    rng = np.random.default_rng(seed)
    times, u = np.append(0, rng.uniform(0.5, 1.5, 39).cumsum()), rng.normal(size=(40, 1))
    u[15:] = 0
    inputs, grid, rows = delayed(u, times, np.array([delay]), np.zeros(1), "zoh")
    np.testing.assert_allclose(grid[rows], times, atol=1e-6)
    assert inputs[:-1, 0] @ np.diff(grid) == pytest.approx(u[:-1, 0] @ np.diff(times), abs=1e-5)


def test_a_discrete_system_with_a_delay():
    system = System(
        lambda x, u, p: {"x": p.a * x.x + p.b * u.u},
        {"x": (-3, 3)},
        {"u": (-1, 1)},
        {"a": 0.5, "b": 1},
        dt=0.1,
    )
    rng = np.random.default_rng(0)
    u = rng.uniform(-1, 1, 500)
    y = lfilter([0, 0, 0, 0, 0.4], [1, -0.9], u) + rng.normal(0, 0.01, 500)
    result = fit_parameters(system, Record(u, y, 0.1), delay="u")
    assert result.delay["u"] == pytest.approx(0.3, abs=0.002)
    assert_right(result, {"a": 0.9, "b": 0.4})
    with pytest.raises(ValueError, match="steps of 0.1"):
        fit_parameters(system, Record(u, y, 0.15))


def test_constants_that_differ_between_records():
    damping = [0.4, 0.8, 1.3]
    runs = [Record(*log(k, 400, c=c), DT) for k, c in enumerate([*damping, 1.1])]
    runs[1].u[200:220] = -999
    guess = PLANT.with_params(b=1, c=2, k=1)
    result = cautioned(
        "record 1", guess, runs[:3], ["b", "k"], fitter=fit_parameters, per_record="c"
    )
    assert (np.abs(result.params["c"] - damping) < 4 * result.std["c"]).all()
    assert result.labels == ["b", "k", "c[0]", "c[1]", "c[2]"] and result.covariance.shape == (5, 5)
    assert [system.params["c"] for system in result.systems] == list(result.params["c"])
    assert_right(result, {"b": 4, "k": 4})
    for run in (runs[0], runs[3]):
        y, low, high = result.predict(run, 100, band=0.95)
        assert (y - run.y).std() < 0.015 and 0.9 < np.mean((low < run.y) & (run.y < high))


@pytest.mark.parametrize("spoil", [False, True])
def test_a_wrapped_angle_fits_as_the_unwrapped_one(spoil):
    rng, system = np.random.default_rng(0), pendulum()
    u = np.repeat(rng.uniform(1, 2, 40), 20)
    y = system.simulate([3, 7], u, 0.02)[:, 0] + rng.normal(0, 0.02, 800)
    assert y[-1] > 50
    turns, guess = np.angle(np.exp(1j * y)), system.with_params(w2=3, c=1)
    if spoil:
        y[300:360] = turns[300:360] = y[500] = np.nan
        turns[500] = -999
    plain = fit_parameters(guess, Record(u, y, 0.02))
    with warnings.catch_warnings(action="ignore" if spoil else "error"):
        result = fit_parameters(guess, Record(u, turns, 0.02))
    assert [o.row for o in result.outliers] == [500] * spoil
    assert result.params == pytest.approx(plain.params, rel=1e-4)
    assert result.rmse == pytest.approx(plain.rmse, rel=1e-3)
    assert_right(result, system.params)


@pytest.mark.parametrize("form", ["unwrapped", "wrapped", "with a gap"])
def test_a_shaft_that_turns_in_a_few_samples(form):
    shaft = System(
        lambda x, u, p: {"a": x.w, "w": (u.u - p.c * x.w) / p.J},
        {"a": (-3.2, 3.2), "w": (0, 200)},
        {"u": (0, 1)},
        {"J": 0.01, "c": 0.005},
        lambda x, u, p: {"y": x.a},
        angles=["a"],
    )
    rng = np.random.default_rng(0)
    u = np.repeat(rng.uniform(0.2, 1, 30), 50)
    y = shaft.simulate([0, 50], u, 0.01)[:, 0] + rng.normal(0, 0.02, 1500)
    y = y if form == "unwrapped" else y % (2 * np.pi)
    if form == "with a gap":
        y[700:720] = np.nan
    result = fit_parameters(shaft.with_params(J=0.02, c=0.003), Record(u, y, 0.01))
    assert_right(result, shaft.params)


def test_an_undeclared_angle_is_pointed_out():
    spin = System(lambda x, u, p: {"a": p.w}, {"a": (-3, 3)}, params={"w": 1})
    run = Record(y=np.angle(np.exp(0.1j * np.arange(300))), dt=0.1)
    cautioned("declare it in angles=", spin, run, fitter=fit_parameters, n_attempts=1)


def assert_admits(result, truth=TRUTH):
    for name, (low, high) in result.interval(0.99).items():
        assert low < truth[name] < high, result


@pytest.mark.parametrize("late, text", [(5, "0.25 s"), (0.8, "0.04 s"), (60, "3 s")])
def test_a_delay_that_was_not_asked_for_is_named(late, text):
    result = cautioned(f"a delay of about {text} in u", *log(late=late, noise=0.003), n_attempts=2)
    assert not result.outliers
    assert_admits(result)


def test_a_long_delay_of_one_input_among_two_is_named():
    room = System(
        lambda x, u, p: {
            "T": (u.heat + (x.W - x.T) / p.R1) / p.C1,
            "W": ((x.T - x.W) / p.R1 + (u.air - x.W) / p.R2) / p.C2,
        },
        {"T": (280, 310), "W": (275, 305)},
        {"heat": (0, 2000), "air": (270, 290)},
        {"R1": 2e-3, "R2": 1e-2, "C1": 5e5, "C2": 5e6},
        lambda x, u, p: {"T": x.T},
    )
    rng = np.random.default_rng(2)
    u = np.repeat(rng.uniform(*room.input_range.T, (50, 2)), 20, axis=0)
    late = np.c_[np.pad(u[:-40, 0], (40, 0), "edge"), u[:, 1]]
    y = room.simulate([293, 290], late, 300.0)[:, 0] + rng.normal(0, 0.03, 1000)
    caution = "a delay of about 12000 s in heat would"
    assert_admits(cautioned(caution, room, Record(u, y, 300.0), fitter=fit_parameters), room.params)


def test_the_wrong_hold_is_named():
    cautioned("hold='zoh' would lower the RMSE", *log(held=2), hold="foh", n_attempts=1)


@pytest.mark.parametrize("seed", range(4))
def test_a_noisy_input_widens_the_errors(seed):
    u, y = log(seed, held=5)
    u = u + np.random.default_rng(seed).normal(0, 0.3, len(u))
    assert_admits(cautioned("the input looks noisy", u, y, n_attempts=1))


def test_input_noise_that_the_constants_absorb_widens_the_errors():
    "A short log of a lightly damped plant leaves residuals that are nearly white."
    system, scores = pendulum(), []
    for rng in map(np.random.default_rng, range(15)):
        u = np.repeat(rng.uniform(-2, 2, 40), 10)
        y = system.simulate([1, 1], u, 0.05)[:, 0] + rng.normal(0, 0.03, 400)
        with warnings.catch_warnings(action="ignore"):
            result = fit_parameters(
                system, Record(u + rng.normal(0, 0.2, 400), y, 0.05), n_attempts=1
            )
        scores += [(result.params[k] - v) / result.std[k] for k, v in system.params.items()]
    assert 0.5 < np.sqrt(np.mean(np.square(scores))) < 1.4


@pytest.mark.parametrize("memory", [0, 0.9])
def test_a_rough_input_is_not_taken_for_noise(memory):
    "The errors are those that the sensor's noise alone gives the constants."
    (u, y), rng = log(held=1, noise=0), np.random.default_rng(0)
    noises = lfilter([0.005], [1, -memory], rng.normal(size=(12, len(y))))
    fits = [fit(u, y + noise, n_attempts=1) for noise in noises]
    scores = [(f.params[k] - v) / f.std[k] for f in fits for k, v in TRUTH.items()]
    assert 0.6 < np.sqrt(np.mean(np.square(scores))) < 1.4


def test_a_missing_term_widens_the_errors_and_is_no_outlier():
    result = cautioned("perhaps a term in y³", *log(k3=0.1), n_attempts=1)
    assert result.report.model_error["y"] > 0.2 and not result.outliers
    assert_admits(result)


def test_a_constant_that_is_fixed_wrongly_shows_in_the_residuals():
    wrong, run = PLANT.with_params(c=0.9), Record(*log(held=1, noise=0.002), DT)
    cautioned("the model misses something", wrong, run, "k", fitter=fit_parameters, n_attempts=1)


def test_coloured_noise_is_no_wrong_model():
    u, y = log(noise=0)
    result = fit(u, y + lfilter([0.01], [1, -0.9], np.random.default_rng(0).normal(size=len(y))))
    assert "correlated in time (0.9" in str(result) and not result.report.model_error["y"]


@pytest.mark.parametrize("at_rest", [0, 7000])
def test_a_long_log_with_coloured_noise(at_rest):
    "Its first eighth is searched, which may hold nothing."
    rng = np.random.default_rng(0)
    u = np.repeat(rng.uniform(-1, 1, 2400), 20) * (np.arange(48_000) >= at_rest)
    y = PLANT.simulate([0, 0], u, DT)[:, 0] + lfilter([0.005], [1, -0.9], rng.normal(size=48_000))
    assert_right(fit(u, y, show_bar=False), within=0.001)


@pytest.mark.parametrize("guess", [50, 75, 120])
def test_a_guess_above_the_nyquist_frequency(guess):
    system = System(
        lambda x, u, p: {"x": x.v, "v": -(p.w**2) * x.x - p.c * x.v},
        {"x": (-1, 1), "v": (-20, 20)},
        params={"w": guess, "c": 0.1},
        outputs=lambda x, u, p: {"y": x.x},
    )
    y = system.with_params(w=10).simulate([1, 0], dt=0.1, n_samples=300)[:, 0]
    run = Record(y=y + np.random.default_rng(0).normal(0, 0.01, 300), dt=0.1)
    with warnings.catch_warnings(action="ignore"):
        result = fit_parameters(system, run)
    assert abs(result.params["w"]) == pytest.approx(10, abs=0.01)


def test_what_is_determined_is_named():
    system = System(
        lambda x, u, p: {"x": x.v, "v": p.a * p.b * u.u - (p.c + 2 * p.d) * x.v - p.k / p.m * x.x},
        PLANT.states,
        PLANT.inputs,
        dict.fromkeys("abcdkm", 1),
        lambda x, u, p: {"y": x.x},
    )
    result = cautioned("only a * b", system, Record(*log(), DT), fitter=fit_parameters)
    plain, truth = fit(*log()), {"a * b": ("b", 1), "0.5 c + d": ("c", 0.5), "m / k": ("k", 1 / 16)}
    assert list(result.determined) == list(truth)
    for text, (name, factor) in truth.items():
        expected = factor * plain.params[name], factor * plain.std[name]
        assert result.determined[text] == pytest.approx(expected, rel=0.02)


def test_a_constant_near_zero_is_determined():
    "A stage under forces of 150 N has no offset. Its position drifts, so the error is inflated."
    stage = System(
        lambda x, u, p: {"x": x.v, "v": (u.f - p.c * x.v - p.dry * sign(x.v) - p.offset) / p.m},
        {"x": (0, 10), "v": (-1, 1)},
        {"f": (-250, 250)},
        {"m": 95, "c": 200, "dry": 20, "offset": 0},
        lambda x, u, p: {"x": x.x},
    )
    rng = np.random.default_rng(0)
    u = np.repeat(rng.uniform(100, 200, 25), 20)
    y = stage.simulate([0, 0.5], u, 0.02)[:, 0] + rng.normal(0, 0.002, 500)
    result = fit_parameters(
        stage.with_params(m=70, offset=1), Record(u, y, 0.02), ["m", "c", "offset"]
    )
    assert abs(result.params["offset"]) < 2 * result.std["offset"] < 3


def test_the_held_out_error_is_that_of_fitting_again():
    (u, y), errors = log(n=100, noise=0.05), []
    for rows in np.split(np.arange(100), 5):
        hidden = np.where(np.isin(np.arange(100), rows), np.nan, y)
        errors.append((fit(u, hidden, x0=fit(u, y).x0[0]).outputs[0][:, 0] - y)[rows])
    result = fit(u, y, x0=fit(u, y).x0[0])
    assert result.held_out["y"] == pytest.approx(np.sqrt(np.mean(np.square(errors))), rel=0.02)
    assert result.held_out["y"] > 1.02 * result.rmse["y"]


@pytest.mark.parametrize("options", [{"delay": "u"}, {"bounds": {"c": (0.81, None)}}])
def test_unknowns_on_a_bound_or_before_the_start_leave_the_held_out_error_alone(options):
    for seed in range(4):
        with warnings.catch_warnings(action="ignore"):
            result = fit(*log(seed, 400), n_attempts=1, **options)
        assert result.rmse["y"] < result.held_out["y"] < 1.1 * result.rmse["y"]


def test_bands_hold_the_measurements_also_where_the_constants_are_unsure():
    inside, widths = [], []
    for seed in range(25):
        result, (u, y) = fit(*log(seed, 60, held=10, noise=0.03)), log(100 + seed, 400, noise=0.03)
        _, low, high = (a[:, 0] for a in result.predict(Record(u, y, DT), 10, band=0.9))
        inside.append(np.mean((low < y) & (y < high)))
        widths.append(np.mean(high - low) / (2 * 1.645 * 0.03))
    assert 0.84 < np.mean(inside) < 0.96 and np.mean(widths) > 1.2


def test_a_saved_fit_is_whole(tmp_path):
    runs = [Record(*log(k, 300, late=2), t=np.arange(300) * DT, name="$a$") for k in range(2)]
    runs[1].y[40] = runs[0].u[100] = -999
    options = {"fitter": fit_parameters, "per_record": "c", "delay": "u"}
    result = cautioned("set aside", PLANT, runs, "k", **options)
    tsfast.save(result, tmp_path / "fit.safetensors")
    loaded = tsfast.load(tmp_path / "fit.safetensors")
    assert str(loaded) == str(result) and loaded.outliers == result.outliers
    np.testing.assert_array_equal(loaded.covariance, result.covariance)
    np.testing.assert_array_equal(*(f.predict(runs[1][:200], band=0.9) for f in (loaded, result)))
    figure = loaded.plot()
    figure.canvas.draw()
    assert "set aside y in row 40" in figure.get_suptitle()
    plt.close(figure)


def test_the_time_limit_returns_the_best_so_far():
    result = cautioned("the time limit ended the fit", *log(), time_limit=1e-6)
    assert result.timed_out and not result.converged and result.params["k"] == pytest.approx(1)
    assert fit(*log(), time_limit=1e3).params == fit(*log()).params


def test_an_input_that_never_moves_is_named():
    run = Record(np.zeros(300), PLANT.simulate([1, 0], np.zeros(300), DT)[:, 0], DT)
    cautioned("do not determine b (the input u never moves)", run.u, run.y)
    with pytest.raises(ValueError, match="'u' never moves"):
        fit(run.u, run.y, delay="u")


@pytest.mark.parametrize(
    "options, message",
    [
        ({"delay": "y"}, "delay has the unknown name 'y'"),
        ({"delay": {"u": -1}}, r"delay\['u'\] must be a time"),
        ({"delay": 0.3}, "delay must list names"),
        ({"per_record": ["u"]}, "per_record has the unknown name 'u'"),
        ({"time_limit": -1}, "time_limit must be a positive"),
        ({"noise_std": 0.1}, "noise_std must be a dict"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        fit(np.ones(50), np.ones(50), **options)
