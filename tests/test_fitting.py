"""`fit_parameters` on simulated data whose truth is known."""

import json
import re

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy.optimize import curve_fit
from scipy.signal import lfilter
from sympy import Piecewise, exp, sign, sin, sqrt

import tsfast
from tsfast import Record, System, Table, create_dls, fit_parameters
from tsfast.systems import duffing, mass_spring_damper, pendulum

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")


def only_x(x, u, p):
    return {"x": x.x}


def record(system, x0, n, dt, levels=(0, 0), noise=0.02, hold="zoh", seed=0):
    rng = np.random.default_rng(seed)
    u = np.repeat(rng.uniform(*levels, (n // 20, len(system.inputs))), 20, axis=0)
    y = system.observe(system.simulate(x0, u, dt, hold, rtol=1e-10), u)
    return Record(u, y + noise * y.std(axis=0) * rng.normal(size=y.shape), dt)


def assert_recovers(system, records, guess, **options):
    fit = fit_parameters(system.with_params(**guess), records, list(guess), **options)
    assert fit.converged and not fit.unidentifiable
    for name in guess:
        assert abs(fit.params[name] - system.params[name]) < 4 * fit.std[name]
        assert fit.std[name] < 0.1 * abs(system.params[name])
    return fit


def decay(**options):
    return System(lambda x, u, p: {"x": -p.k * x.x}, {"x": (0, 2)}, params={"k": 0.5}, **options)


OSCILLATOR = System(
    lambda x, u, p: {"x": x.v, "v": -p.k * x.x - p.c * x.v},
    {"x": (-1, 1), "v": (-20, 20)},
    params={"k": 100, "c": 0.02},
    outputs=only_x,
)
CIRCUIT = System(
    lambda x, u, p: {"x": x.i / p.C, "i": (u.V - p.R * x.i - x.x) / 4.7e-3},
    {"x": (-10, 10), "i": (-0.1, 0.1)},
    {"V": (-5, 5)},
    {"C": 2.2e-9, "R": 150},
    only_x,
)
LORENZ = System(
    lambda x, u, p: {
        "x": p.s * (x.y - x.x),
        "y": x.x * (p.r - x.z) - x.y,
        "z": x.x * x.y - p.b * x.z,
    },
    {"x": (-20, 20), "y": (-30, 30), "z": (0, 50)},
    params={"s": 10, "r": 28, "b": 8 / 3},
    outputs=only_x,
)
ROBERTSON = System(
    lambda x, u, p: {
        "a": p.k3 * x.b * x.c - p.k1 * x.a,
        "b": p.k1 * x.a - p.k3 * x.b * x.c - p.k2 * x.b**2,
        "c": p.k2 * x.b**2,
    },
    {"a": (0, 1), "b": (0, 4e-5), "c": (0, 1)},
    params={"k1": 0.04, "k2": 3e7, "k3": 1e4},
)
REACTOR = System(
    lambda x, u, p: {
        "c": 1 - x.c - p.k0 * exp(-p.E / x.x) * x.c,
        "x": 350 - x.x + 209 * p.k0 * exp(-p.E / x.x) * x.c + 2.09 * (u.coolant - x.x),
    },
    {"c": (0, 1), "x": (300, 400)},
    {"coolant": (280, 300)},
    {"k0": 7.2e10, "E": 8750},
    only_x,
)
TANK = System(
    lambda x, u, p: {"x": p.b * u.q - p.a * sqrt(x.x)},
    {"x": (0, 10)},
    {"q": (0, 2)},
    {"a": 0.5, "b": 1},
)
HARD = {
    "200 periods, too soft": (OSCILLATOR, ([1, 0], 6000, 0.02), {"k": 1, "c": 1}),
    "too stiff": (OSCILLATOR, ([1, 0], 2000, 0.02), {"k": 3000, "c": 0}),
    "four samples a period": (OSCILLATOR, ([1, 0], 500, 0.15), {"k": 30, "c": 0.2}),
    "tiny beside large": (CIRCUIT, ([0, 0], 2000, 1e-6, (-5, 5)), {"C": 1e-7, "R": 10}),
    "guesses of zero": (duffing(), ([0, 0], 1000, 0.1, (-1, 1)), {"c": 0, "k": 0, "k3": 0}),
    "chaos": (LORENZ, ([1, 1, 20], 1500, 0.02), {"s": 5, "r": 15, "b": 1}),
    "stiff": (ROBERTSON, ([1, 0, 0], 200, 0.5), {"k1": 0.4, "k2": 1e6, "k3": 1e5}),
    "Arrhenius": (REACTOR, ([0.9, 320], 600, 0.05, (285, 301)), {"k0": 1e9, "E": 9000}),
    "edge of the domain": (TANK, ([1e-4], 500, 0.5, (0.1, 1.5)), {"a": 5, "b": 0.2}),
}


@pytest.mark.parametrize("name", HARD)
def test_poor_guesses(name):
    system, experiment, guess = HARD[name]
    assert_recovers(system, record(system, *experiment), guess)


def test_records_may_differ_in_length_sample_time_and_sensors():
    system = mass_spring_damper()
    a = record(system, [0.5, 0], 300, 0.1, (-1, 1), hold="foh")
    b = record(system, [0, -1], 100, 0.3, (-1, 1), hold="foh", seed=1)
    a.y[np.random.default_rng(0).random(300) < 0.6] = np.nan
    runs = [Record(a.u, {"x": a.y[:, 0]}, a.dt), Record(b.u, {"v": b.y[:, 1]}, b.dt)]
    fit = assert_recovers(system, runs, {"m": 4, "c": 1, "k": 0.3}, hold="foh")
    np.testing.assert_allclose(fit.x0, [[0.5, 0], [0, -1]], atol=0.05)
    known = fit_parameters(system, runs, "k", "foh", x0=[[0.5, 0], {"v": -1}])
    assert known.x0[0].tolist() == [0.5, 0] and known.x0[1, 1] == -1


def test_white_noise_agrees_with_curve_fit_on_the_closed_form():
    run = record(decay(), [1.5], 400, 0.02)
    fit = fit_parameters(decay(), run)
    (k, x0), covariance = curve_fit(lambda t, k, x0: x0 * np.exp(-k * t), run.time, run.y[:, 0])
    assert (fit.params["k"], fit.x0[0, 0]) == pytest.approx((k, x0), rel=1e-5)
    assert fit.std["k"] == pytest.approx(np.sqrt(covariance[0, 0]), rel=0.1)


def test_errors_match_the_scatter_under_coloured_noise():
    rng, t, scores = np.random.default_rng(0), np.arange(600) * 0.01, []
    for _ in range(40):
        noise = lfilter([0.01], [1, -0.85], rng.normal(size=700))[100:]
        fit = fit_parameters(decay(), Record(y=np.exp(-0.5 * t) + noise, dt=0.01), n_attempts=1)
        scores.append((fit.params["k"] - 0.5) / fit.std["k"])
    assert 0.7 < np.std(scores) < 1.35  # textbook errors would give 3.5


def test_constants_that_cannot_be_told_apart_are_named_and_the_rest_kept():
    system = System(
        lambda x, u, p: {"x": x.v, "v": -p.a * p.b * x.x - p.c * x.v},
        {"x": (-1, 1), "v": (-3, 3)},
        params={"a": 2, "b": 3, "c": 0.2, "unused": 1, "gain": 2},
        outputs=lambda x, u, p: {"y": p.gain * x.x},
    )
    with pytest.warns(UserWarning, match="the data"):
        fit = fit_parameters(system, record(system, [1, 0], 400, 0.05))
    assert fit.unidentifiable == [("a", "b"), ("unused",), ("gain",)]
    assert np.isinf([fit.std[name] for name in ("a", "b", "unused", "gain")]).all()
    assert abs(fit.params["c"] - 0.2) < 4 * fit.std["c"] < 0.01


def test_bounds_hold_even_for_a_guess_outside_them():
    fit = fit_parameters(decay(), record(decay(), [1], 100, 0.1), bounds={"k": (0.52, 0.9)})
    assert fit.params["k"] == pytest.approx(0.52) and fit.at_bounds == ["k"]


def test_a_stated_time_unit_is_converted():
    run = Record(y=np.exp(-0.5 * np.arange(50) / 24), dt=3600, time_unit="s")
    fit = fit_parameters(decay(time_unit="d").with_params(k=3), run)
    assert fit.params["k"] == pytest.approx(0.5, rel=1e-6)


def vessel_fit(offset=0.0, unit=1.0, clock=1.0):
    "A driven, ringing pressure and its rate, written around `offset` in multiples of `unit`."
    system = System(
        lambda x, u, p: {"x": x.v, "v": p.k * (p.rest + u.push - x.x) - p.c * x.v},
        {"x": (offset - unit, offset + unit), "v": (-3 * unit / clock, 3 * unit / clock)},
        {"push": (-unit, unit)},
        {"k": 20 / clock**2, "c": 0.1 / clock, "rest": offset + 0.5 * unit},
    )
    run = record(mass_spring_damper().with_params(k=4, c=0.4), [0.5, 0], 300, 0.1, (-2, 2))
    y = run.y * [unit, unit / clock] + [offset, 0]
    fit = fit_parameters(system, Record(run.u * unit / 4, y, run.dt * clock))
    scales = [clock**-2, 1 / clock, unit]
    values = np.array([*fit.params.values()]) - [0, 0, offset]
    return values / scales, np.array([*fit.std.values()]) / scales


@pytest.mark.parametrize(
    "change", [{"offset": 101325}, {"offset": 5.4e6}, {"unit": 1e-9}, {"unit": 1e9, "clock": 1e-6}]
)
def test_a_fit_does_not_depend_on_units_or_offsets(change):
    (values, std), (other_values, other_std) = vessel_fit(), vessel_fit(**change)
    assert (abs(values - [4, 0.4, 0]) < 4 * std).all()
    assert (abs(other_values - values) < 0.05 * std).all()
    np.testing.assert_allclose(other_std, std, rtol=0.02)


def test_a_substrate_that_runs_out_is_fitted():
    system = System(
        lambda x, u, p: {"s": -p.rate * x.s / (1e-6 + x.s)}, {"s": (0, 10)}, params={"rate": 3}
    )
    y = np.maximum(7.3 - 0.5 * np.arange(30), 0) + np.random.default_rng(0).normal(0, 0.01, 30)
    fit = fit_parameters(system, Record(y=y, dt=1))
    assert fit.params["rate"] == pytest.approx(0.5, abs=0.003) and fit.states[0].min() >= 0


def test_the_report_holds_the_figures_and_the_text():
    fit = fit_parameters(decay(), record(decay(), [1], 100, 0.1))
    stored = json.loads(json.dumps(fit.report.to_json()))["figures"]
    assert (stored["params"], stored["std"], stored["rmse"]) == (fit.params, fit.std, fit.rmse)
    constant, rmse, verdict = str(fit).splitlines()
    assert re.fullmatch(r"k = 0\.\d+ +± 0\.00\d+", constant)
    assert re.fullmatch(r"RMSE: x 0\.00\d+; held out: x 0\.00\d+", rmse)
    assert verdict == "Residuals of x: white, and independent of the motion"


def test_a_model_that_cannot_fit_says_so():
    with pytest.warns(UserWarning) as caught:
        fit_parameters(decay(), Record(y=np.sin(np.arange(300) / 9), dt=0.1), n_attempts=2)
    assert any("explains little of x" in str(warning.message) for warning in caught)


def test_equations_that_cannot_be_simulated_are_an_error():
    system = System(lambda x, u, p: {"x": sqrt(-1 - p.k**2)}, {"x": (0, 1)}, params={"k": 1})
    with pytest.raises(RuntimeError, match="can be simulated.*NaN"):
        fit_parameters(system, Record(y=np.arange(30.0), dt=1))


def test_predict_reads_only_the_warm_up():
    run = record(pendulum(), [1, 0], 200, 0.05, (-1, 1))
    fit = fit_parameters(pendulum(), run)
    spoiled = Record(run.u, np.r_[run.y[:30], run.y[30:] + 5], run.dt)
    np.testing.assert_array_equal(fit.predict(run, 30), fit.predict(spoiled, 30))


def test_names_stay_text_in_the_plot():
    name = r"_cost $\bad{$"
    system = decay(outputs=lambda x, u, p: {name: x.x})
    run = record(system, [1], 40, 0.1)
    run.name = name
    figure = fit_parameters(system, run).plot()
    figure.canvas.draw()
    assert figure.axes[0].get_ylabel() == name
    plt.close(figure)


@pytest.mark.parametrize(
    "options, message",
    [
        ({"free": ["kk"]}, "free has the unknown name 'kk'"),
        ({"hold": "linear"}, "hold must be one of"),
        ({"bounds": {"k": (2, 1)}}, r"bounds\['k'\] must be"),
        ({"x0": [1, 2]}, r"x0 must have shape \[1\] for \['x'\]"),
        ({"x0": {"x": np.nan}}, "x0.* is nan"),
        ({"noise_std": {"x": 0}}, r"noise_std\['x'\] must be a positive"),
        ({"records": []}, "records must be"),
        ({"records": Record(y={"z": [1, 2, 3]}, dt=1)}, r"'z'; expected any of \['x'\]"),
        ({"records": Record(y=[1, 2], dt=1)}, "too few"),
        ({"records": Record(y=[np.nan] * 9, dt=1)}, "no measurements"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        fit_parameters(decay(), **{"records": Record(y=np.ones(9), dt=1)} | options)


def test_a_known_start_from_a_data_frames_row_goes_by_name():
    run, row = record(pendulum(), [1, 0], 100, 0.05), pd.Series({"omega": 0.0, "theta": 1.0})
    for x0 in (row, [row]):
        assert fit_parameters(pendulum(), run, "c", x0=x0).x0.tolist() == [[1, 0]]


def test_uneven_times_agree_with_curve_fit_on_the_closed_form():
    rng = np.random.default_rng(0)
    days = np.r_[0, np.sort(rng.uniform(0, 8, 399))]
    y = 1.5 * np.exp(-0.5 * days) + rng.normal(0, 0.01, 400)
    run = Record(y=y, t=1.7e9 + 86400 * days, time_unit="s")
    fit = fit_parameters(decay(time_unit="d").with_params(k=3), run)
    (k, x0), covariance = curve_fit(lambda t, k, x0: x0 * np.exp(-k * t), days, y)
    assert (fit.params["k"], fit.x0[0, 0]) == pytest.approx((k, x0), rel=1e-5)
    assert fit.std["k"] == pytest.approx(np.sqrt(covariance[0, 0]), rel=0.1)
    for warmup in (1, 50):
        late = fit.predict(run[100:], warmup)[:, 0]
        np.testing.assert_allclose(late, late[0] * np.exp(-k * (days[100:] - days[100])), 1e-4)


def test_time_counts_from_the_first_row_in_every_segment():
    system = System(
        lambda x, u, p: {"x": x.v, "v": p.push * tsfast.t - p.k * x.x},
        {"x": (-3, 3), "v": (-10, 10)},
        params={"k": 100, "push": 5, "hum": 0.3},
        outputs=lambda x, u, p: {"y": x.x + p.hum * sin(3 * tsfast.t)},
    )
    rng = np.random.default_rng(0)
    t = np.r_[0, rng.uniform(0.005, 0.035, 1499).cumsum()]
    exact = np.cos(10 * t) + 0.05 * t + 0.3 * np.sin(3 * t)
    run = Record(y=exact + rng.normal(0, 0.02, 1500), t=t + 777)
    fit = assert_recovers(system, run, {"k": 10, "push": 1, "hum": 1})  # too far for one segment
    np.testing.assert_allclose(fit.outputs[0][:, 0], exact, atol=0.01)
    np.testing.assert_allclose(fit.predict(run, 200)[:, 0], exact, atol=0.02)


def switched(rates, **params):
    states = {"x": (-2, 2), "v": (-4, 4)}
    return System(
        lambda x, u, p: {"x": x.v, "v": rates(x, u, p)}, states, {"f": (-2, 2)}, params, only_x
    )


SPRING = Table([-2, -0.5, 0.5, 2], [-5, -0.5, 0.5, 5])
SWITCHED = {
    "dry friction that sticks": (
        switched(lambda x, u, p: u.f - p.k * x.x - p.dry * sign(x.v), k=4, dry=0.6),
        {"k": 1.5, "dry": 0.1},
    ),
    "a table": (
        switched(lambda x, u, p: u.f - p.k * SPRING(x.x) - p.c * x.v, k=2, c=0.5),
        {"k": 6, "c": 0.1},
    ),
    "the time of a jump": (
        switched(
            lambda x, u, p: Piecewise((p.a, tsfast.t > p.at), (0, True)) - x.x - x.v, a=1, at=17.33
        ),
        {"a": 0.3, "at": 12},
    ),
}


@pytest.mark.parametrize("name", SWITCHED)
def test_switches(name):
    system, guess = SWITCHED[name]
    assert_recovers(system, record(system, [1.5, 0], 600, 0.05, (-2, 2)), guess)


@pytest.mark.parametrize("n_runs", [1, 2])
def test_a_tank_that_runs_dry_and_fills_again(n_runs):
    "The derivative of the root is infinite while the tank is empty."
    rng, u = np.random.default_rng(0), np.repeat([0, 1.5, 0, 1], 50)
    y = TANK.simulate([4], u, 0.3, rtol=1e-10)
    runs = [Record(u, y + rng.normal(0, 0.02, y.shape), 0.3) for _ in range(n_runs)]
    assert y[45] < 1e-9
    assert_recovers(TANK, runs, {"a": 0.8, "b": 0.5})


def test_tools_that_need_one_sample_time_refuse_uneven_times():
    uneven = Record({"u": np.ones(50)}, {"x": np.ones(50)}, t=np.arange(50) ** 1.01, name="lab")
    with pytest.raises(ValueError, match="lab has uneven sample times"):
        create_dls(["u"], ["x"], {"train": [uneven], "valid": [uneven]}, 10)
    steps = np.full(100_000, 0.01)
    for t in (steps.cumsum(), 1.7e9 + steps.cumsum(), steps.cumsum().astype(np.float32)):
        assert Record(y=steps, t=t)[::2].dt == pytest.approx(0.02)


@pytest.mark.parametrize(
    "options, message",
    [
        ({"t": [0, 2, 2]}, r"t must rise, but t\[2\] is 2"),
        ({"t": [0, np.nan, 2]}, r"t\[1\] is nan"),
        ({"t": [0, 1]}, r"t must have shape \[3\]"),
        ({"t": [0, 1, 2], "dt": 1}, "not both"),
    ],
)
def test_bad_times(options, message):
    with pytest.raises(ValueError, match=message):
        Record(y=[1, 2, 3], **options)
