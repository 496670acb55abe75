"""The learned observer as a stream: bad input, saving, devices, and the shipped digester."""

from importlib.resources import files
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import tsfast
from tsfast.observer import (
    fit_observer,
    generate_benchmark,
    score,
    stack_estimates,
)
from tsfast.observer.digester.benchmark import add_noise
from tsfast.observer.estimates import wrapped
from tsfast.systems import System, adm1, mass_spring_damper, operating_point, pendulum
from tsfast.systems.digester.constants import SUBSTRATES
from tsfast.systems.scenarios import simulate_scenarios
from tsfast.training.soap import Soap

SAVED = Path(__file__).parents[1] / "test_data" / "saved" / "v1"
QUICK = {"n_scenarios": 32, "n_samples": 64, "steps": 10, "hidden_size": 8, "show_bar": False}
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.fixture(scope="module")
def series():
    return generate_benchmark(8, seed=21)


@pytest.fixture(scope="module")
def shipped():
    return tsfast.pretrained("adm1-observer")


@pytest.fixture
def running(shipped, series):
    """The shipped observer after four ordinary days, and the rest of that log."""
    y, u = series.measurements[1], series.noisy_feed[1]
    shipped.reset()
    shipped.run(y[:96], u[:96])
    return shipped, y[96:].copy(), u[96:].copy()


def test_the_shipped_observer_keeps_its_score(shipped, series):
    assert len((files("tsfast") / "data" / "adm1-observer.safetensors").read_bytes()) < 3e6
    result = score(series, *shipped.replay(series.measurements, series.noisy_feed))
    assert result.overall < 0.065 and 0.90 < result.coverage < 0.985
    assert result.by_state["S_ac"] < 0.3 and result.by_state["S_pro"] < 0.3
    assert result.ph_rms < 0.05 and result.cation_rms < 0.01


@pytest.mark.parametrize(("sensor", "gain"), [("pH", 0.96), ("pH", 1.04), ("Q_gas", 1.15)])
def test_a_sensor_that_drifts_slowly_is_named(shipped, series, sensor, gain):
    drift = np.interp(series.time, [8, 25], [1, gain])
    for y, u in zip(series.measurements[:4].copy(), series.noisy_feed[:4], strict=True):
        y[:, shipped.sensor_names.index(sensor)] *= drift
        shipped.reset()
        named = (shipped.run(y, u)[600:].codes > 0).mean(0)
        assert named[shipped.sensor_names.index(sensor)] == named.max() > 0.8


def test_on_the_other_variant_the_bands_hold_or_the_estimate_is_flagged(shipped):
    other = generate_benchmark(4, 21, system=adm1("balanced")).first_days(20)
    for x, y, u in zip(other.states, other.measurements, other.noisy_feed, strict=True):
        shipped.reset()
        found = shipped.run(y, u)
        assert ((abs(found.state - x) <= 2 * found.std) | found.flagged()[:, None]).mean() > 0.8


def logged(series, k, offset=0.0):
    y = series.measurements[k, :480] + [0, 0, 0, offset, 0]
    return tsfast.Record(series.noisy_feed[k, :480], y, 1 / 24)


def test_adapt_corrects_a_probe_in_a_copy_that_can_be_saved(shipped, series, tmp_path):
    later = series.measurements[2:] - [0, 0, 0, 0.2, 0], series.noisy_feed[2:]
    before = shipped.replay(*later)[0]
    adapted = shipped.adapt([logged(series, k, -0.2) for k in (0, 1)])
    np.testing.assert_array_equal(shipped.replay(*later)[0], before)
    gain, offset = adapted.report.gain["pH"], adapted.report.offset["pH"]
    assert gain * 7.2 + offset == pytest.approx(7.4, abs=0.05)
    tsfast.save(adapted, tmp_path / "adapted.safetensors")
    after = tsfast.load(tmp_path / "adapted.safetensors").replay(*later)[0]
    assert score(series[2:], after).overall < score(series[2:], before).overall


def test_adapt_keeps_the_weights_unless_the_held_out_rows_improve(shipped, series):
    mended = np.where(np.arange(480) < 300, -0.2, 0)[:, None] * [0, 0, 0, 1, 0]
    y, u = series.measurements[0, :480], series.noisy_feed[0, :480]
    for readings, reason in [(y, "nothing in the logs"), (y + mended, "held-out rows")]:
        kept = shipped.adapt(tsfast.Record(u, readings, 1 / 24))
        assert not kept.report.adapted and reason in repr(kept.report)
        assert all(map(torch.equal, *(o.network.state_dict().values() for o in (kept, shipped))))


def test_adapt_names_a_log_that_it_cannot_use(shipped, series):
    log = logged(series, 0)
    with pytest.raises(TypeError, match="a Record or a list"):
        shipped.adapt(log.y)
    with pytest.raises(ValueError, match="10 rows with a usable reading"):
        shipped.adapt(log[:10])
    with pytest.raises(ValueError, match="LearnedObserver made for"):
        shipped.adapt(tsfast.Record(log.u, log.y, t=np.arange(480) ** 1.1 / 24))


def test_it_bridges_gaps(shipped, series):
    y = series.measurements.copy()
    y[np.random.default_rng(0).random(y.shape) < 0.2] = np.nan
    y[:, 600:720, 3] = np.nan
    assert score(series, shipped.replay(y, series.noisy_feed)[0]).overall < 0.09


def test_an_ordinary_stream_is_not_flagged_and_equals_the_sweep_of_training(shipped, series):
    y, u = series.measurements[3], series.noisy_feed[3]
    shipped.reset()
    estimates = shipped.run(y, u)
    assert np.mean([bool(e.flags) for e in estimates]) < 0.01
    features = torch.tensor(shipped.scaler(np.hstack([y, u]))[None])
    with torch.no_grad():
        swept = shipped.network.decode(shipped.network.read(features).double())[0]
    np.testing.assert_allclose(stack_estimates(estimates)[0], swept, rtol=2e-3, atol=1e-7)


@pytest.mark.parametrize(
    ("sensor", "value"), [(0, np.inf), (0, 1e300), (1, -999), (3, 3.0), (3, 7.0), (4, 100)]
)
def test_an_absurd_reading_acts_as_a_missing_one(running, sensor, value):
    observer, y, u = running
    memory = observer.memory
    y[0, sensor] = value
    spoiled = observer.run(y[:30], u[:30])
    observer.memory, y[0, sensor] = memory, np.nan
    assert spoiled[0].flags["absurd"] == (observer.sensor_names[sensor],)
    assert not any(estimate.flags for estimate in spoiled[3:])
    np.testing.assert_array_equal(spoiled[-1].state, observer.run(y[:30], u[:30])[-1].state)


def test_a_stuck_sensor_is_set_aside_until_it_moves(running):
    observer, y, u = running
    y[:50, 3] = y[0, 3]
    flags = [e.flags for e in observer.run(y[:52], u[:52])]
    assert flags[5:] == [{"stuck": ("pH",)}] * 45 + [{}, {}]


def test_without_any_sensor_the_bands_widen(running):
    observer, y, u = running
    seen = observer.step(y[0], u[0])
    blind = observer.run(np.full((240, 5), np.nan), u[1:241])[-1]
    assert blind.flags["missing"] == observer.sensor_names
    assert (
        np.median(blind.std / seen.std) > 1 and np.median(abs(blind.state / seen.state - 1)) < 0.3
    )


@pytest.mark.parametrize("value", [-0.1, np.nan, np.inf, 1e9])
def test_an_impossible_feed_is_refused_and_changes_nothing(running, value):
    observer, y, u = running
    memory, u[3, 1] = observer.memory.copy(), value
    with pytest.raises(ValueError, match=f"{observer.input_names[1]}.* at row 3"):
        observer.run(y, u)
    with pytest.raises(ValueError, match=observer.input_names[1]):
        observer.step(y[3], u[3])
    assert observer.n_steps == 96 and np.array_equal(observer.memory, memory)


@pytest.mark.parametrize("fault", ["litres", "tripled gas", "sour", "overfed", "noisy"])
def test_a_far_stream_is_flagged_with_wider_bands(running, fault):
    observer, y, u = running
    memory, y, u = observer.memory, y[:96], u[:96]
    usual = stack_estimates(observer.run(y, u))[1][24:]
    observer.memory = memory
    y, u = {
        "litres": (y * [1e3, 1e3, 1e3, 1, 1], u),
        "tripled gas": (y * [3, 3, 3, 1, 1], u),
        "sour": (y - [0, 0, 0, 2.5, 0], u),
        "overfed": (y, 20 * u),
        "noisy": (y * np.random.default_rng(0).normal(1, [0.2, 0.2, 0.2, 0, 0], y.shape), u),
    }[fault]
    estimates = observer.run(y, u)[24:]
    states, stds = stack_estimates(estimates)
    assert np.mean([e.out_of_distribution for e in estimates]) > 0.8
    assert np.isfinite(states).all() and np.median(stds / usual) > 2


@settings(derandomize=True, deadline=None, max_examples=25)
@given(st.lists(st.lists(st.floats(), min_size=5, max_size=5), max_size=20), st.floats(0, 500))
def test_no_readings_can_make_an_estimate_that_is_not_finite(shipped, readings, feed):
    shipped.reset()
    for y in readings:
        estimate = shipped.step(y, [feed] * 5)
        assert np.isfinite(estimate.state).all() and (estimate.std > 0).all()
        assert np.isfinite(shipped.memory).all() and np.isfinite(estimate.std).all()


def test_a_saved_observer_carries_on_exactly(running, tmp_path):
    observer, y, u = running
    y[:10, 4] = y[0, 4]
    observer.run(y[:3], u[:3])
    tsfast.save(observer, tmp_path / "running.safetensors")
    resumed = tsfast.load(tmp_path / "running.safetensors")
    for a, b in zip(*(o.run(y[3:40], u[3:40]) for o in (observer, resumed)), strict=True):
        assert (a.t, a.flags) == (b.t, b.flags)
        np.testing.assert_array_equal([a.state, a.std], [b.state, b.std])


def test_a_year_at_steady_load_stays_accurate(shipped):
    plant, rng = adm1("pyadm1ode"), np.random.default_rng(0)
    feed = np.tile(1.5 * tsfast.systems.nominal_feed(plant), (24 * 365, 1))
    x = plant.simulate(operating_point(plant), feed, dt=1 / 24, rtol=1e-4)
    shipped.reset()
    last = shipped.run(*add_noise(plant.observe(x), feed, rng))[-240:]
    assert not any(estimate.out_of_distribution for estimate in last)
    assert np.median(abs(stack_estimates(last)[0] / x[-240:] - 1)) < 0.12


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_cuda)])
def test_fit_observer_is_repeatable_in_float64_and_leaves_the_generator_alone(device):
    before = torch.get_rng_state()
    options = {"seed": 3, "dtype": torch.float64, "device": device, **QUICK}
    first, second = (fit_observer(pendulum(), 0.05, {"angle": 0.02}, **options) for _ in range(2))
    assert torch.equal(before, torch.get_rng_state()) and first.memory.dtype == np.float64
    np.testing.assert_allclose(first.step(0.3, 0).state, second.step(0.3, 0).state, rtol=1e-9)


def test_fit_observer_takes_own_scenarios_and_some_outputs():
    def released(n, rng):
        x0 = np.stack([rng.uniform(-1, 1, n), np.zeros(n)], 1)
        return x0, np.zeros((n, 64, 1)), {"k": rng.uniform(0.8, 1.2, n)}

    options = QUICK | {"n_samples": None, "n_scenarios": 128, "steps": 100, "hidden_size": 16}
    observer = fit_observer(
        mass_spring_damper(), 0.1, {"v": 0.01}, scenarios=released, seed=0, **options
    )
    assert observer.sensor_names == ("v",)
    assert observer.report["rmse"]["x"] < 0.4 * observer.report["do_nothing_rmse"]["x"]


def test_angles_wrap_positive_states_stay_so_and_anything_can_be_a_sensor(tmp_path):
    rotor = System(
        lambda x, u, p: {"theta": x.omega, "omega": u.drive - x.omega, "c": u.feed - 2 * x.c},
        {"theta": (-np.pi, np.pi), "omega": (-4, 4), "c": (0, 1)},
        {"drive": (-4, 4), "feed": (0, 2)},
        outputs=lambda x, u, p: {"load": 1 + x.c},
        positive=["c"],
        angles=["theta"],
    )
    options = QUICK | {"n_scenarios": 512, "steps": 300, "hidden_size": 24, "hold": "foh"}
    options |= {"expressions": {"share": lambda y: y.c / y.load}, "occasional": ["share"]}
    observer = fit_observer(rotor, 0.1, {"theta": 0.02, "share": 0.01}, seed=0, **options)
    tsfast.save(observer, tmp_path / "rotor.safetensors")
    assert (observer := tsfast.load(tmp_path / "rotor.safetensors")).hold == "foh"

    u = np.c_[np.full(120, 3.0), np.arange(120) < 40]  # it spins on, and the feed stops
    x = rotor.simulate([0, 0, 0.5], u, 0.1, "foh")
    y = np.c_[np.random.default_rng(0).normal(x[:, 0], 0.02), np.full(120, np.nan)]
    found = observer.run(y[:100], u[:100])
    error = np.c_[wrapped(found.state[:, :1] - x[:100, :1], True), (found.state - x[:100])[:, 1:]]
    assert (abs(error[20:]).mean(0) < [0.15, 0.3, 0.1]).all() and x[-1, 0] > 4 * np.pi
    turned = observer.replay(wrapped(y[None, :100], np.array([True, False])), u[None, :100])[0]
    np.testing.assert_allclose(turned[0], found.state, atol=1e-3)

    now = observer.add_sample({"share": x[90, 2] / (1 + x[90, 2])}, at=9.0)
    ahead = observer.forecast(u[99:])
    assert (now.state != found.state[-1]).any() and ahead.output_names == ("load", "theta", "share")
    for estimates in (found, ahead):
        assert (estimates.state[:, 2] > 0).all() and (estimates.interval()[0][:, 2] >= 0).all()
    missed = wrapped(ahead.state[:, 0] - x[99:, 0], True)
    assert (abs(missed) <= 3 * ahead.std[:, 0]).all()


def test_a_discrete_time_system_is_observed_and_forecast():
    lag = System(lambda x, u, p: {"a": 0.8 * x.a + 0.2 * u.b}, {"a": (-1, 1)}, {"b": (-1, 1)}, dt=1)
    observer = fit_observer(lag, 1, {"a": 0.05}, seed=0, **QUICK)
    observer.run([0.5, 0.4], [0, 0])
    ahead = observer.forecast(np.ones(30))
    assert (
        np.isfinite(ahead.std).all() and abs(ahead.state[-1, 0] - 1) <= 3 * ahead.std[-1, 0] + 0.01
    )


def two_lags(unit=1.0, offset=0.0):
    """A hidden lag that feeds a measured one, and a constant: each `offset + unit * value`."""
    span = (offset - unit, offset + unit)
    return System(
        lambda x, u, p: {"a": u.drive - x.a, "b": 2 * (x.a - x.b), "c": 0},
        dict.fromkeys("abc", span),
        {"drive": span},
    )


def fit_lags(unit=1.0, offset=0.0, **options):
    def scenarios(n, rng):
        x0, u = rng.uniform(-1, 1, (n, 3)) * [1, 1, 0], rng.uniform(-1, 1, (n, 8, 1)).repeat(8, 1)
        return offset + unit * x0, offset + unit * u, None

    options = {"n_scenarios": 256, "steps": 150, "hidden_size": 16, "show_bar": False} | options
    noise = {"b": 0.002 * unit}
    return fit_observer(two_lags(unit, offset), 0.1, noise, scenarios=scenarios, seed=0, **options)


def test_training_does_not_depend_on_units_or_offsets():
    """Rounding alone moves the errors of so short a training by a tenth."""
    unit = 1e-9
    plain_report, report = fit_lags(focus="a").report, fit_lags(unit, 1e5 * unit, focus="a").report
    for name in "ab":
        assert report["rmse"][name] / unit == pytest.approx(plain_report["rmse"][name], rel=0.25)
        assert report["rmse"][name] < 0.1 * report["do_nothing_rmse"][name]
        assert report["coverage"][name] == pytest.approx(plain_report["coverage"][name], abs=0.03)
    assert report["rmse"]["c"] < 1e-6 * unit


def test_the_bands_allow_for_relative_and_input_noise():
    """With input noise of 0.3, a lag that is not measured is known to 0.3 √(dt / 2) at best."""
    system = System(
        lambda x, u, p: {"a": u.drive - x.a, "b": 0},
        {"a": (-1, 1), "b": (1, 3)},
        {"drive": (-1, 1)},
    )
    noises = {"input_std": {"drive": 0.3}, "relative_noise": {"b": 0.1}, "mismatch": 0}
    options = {"n_scenarios": 256, "n_samples": 100, "steps": 450, "hidden_size": 16, "jumps": 0}
    observer = fit_observer(system, 0.1, {"b": 1e-6}, seed=0, show_bar=False, **noises, **options)
    rng = np.random.default_rng(0)
    y, u = rng.normal(2, 0.2, (50, 100, 1)), rng.normal(0, 0.3, (50, 100, 1))
    stds = observer.replay(y, u)[1]
    assert 0.5 < stds[:, -1, 0].mean() / (0.3 * 0.05**0.5) < 1.5
    assert 0.6 < stds[:, 3, 1].mean() / (0.2 / 4**0.5) < 1.6


def test_steps_are_counted_exactly_and_the_report_is_saved(monkeypatch, tmp_path):
    taken, step = [], Soap.step
    monkeypatch.setattr(Soap, "step", lambda self: (taken.append(1), step(self))[1])
    observer = fit_observer(pendulum(), 0.05, {"angle": 0.02}, seed=0, **QUICK | {"steps": 23})
    assert len(taken) == 23
    observer.step(0.1, 0.2)
    tsfast.save(observer, tmp_path / "observer.safetensors")
    report = tsfast.load(tmp_path / "observer.safetensors").report
    assert repr(report) == repr(observer.report) and report.rmse == observer.report["rmse"]


def test_a_digester_with_renamed_states_gives_the_same_numbers(series):
    plant = adm1("pyadm1ode")
    saved = plant.to_saved()
    saved.config["states"] = [(f"x{i}", span) for i, span in enumerate(plant.states.values())]
    saved.config["units"] = {}
    renamed, y, u = System.from_saved(saved), series.measurements[:1, :48, 3:], series.feed[:1, :48]
    first, second = (
        fit_observer(system, 1 / 24, {"pH": 0.02, "TS": 0.2}, seed=0, **QUICK).replay(y, u)
        for system in (plant, renamed)
    )
    np.testing.assert_array_equal(first, second)
    # Even a barely trained network gives charges that balance, if it predicts the coordinates.
    assert abs(plant.observe(second[0])[..., 3] - y[..., 0]).max() < 0.6


@pytest.mark.parametrize(
    ("options", "dt", "n_samples"),
    [
        ({}, 0.25, 241),
        ({"temperature": 293.15}, 1.0, 61),
        ({"V_liq": 80, "temperature": 328.15, "substrates": SUBSTRATES[1:3]}, 5.0, 32),
    ],
)
def test_the_scenarios_keep_any_digester_alive_and_press_it(options, dt, n_samples):
    plant = adm1(**options)
    x, u, y = simulate_scenarios(plant, None, 16, dt, np.random.default_rng(0))
    ratio = y[..., 5] / y[..., 6]
    assert u.shape == (16, n_samples, len(plant.inputs)) and np.isfinite(x).all()
    assert (u >= 0).all() and (u <= plant.input_range[:, 1] * (1 + 1e-9)).all()
    assert np.mean(ratio < 1.5) > 0.8 and np.mean(ratio.max(1) > 0.4) > 0.25


def test_the_benchmark_draws_the_series_that_its_figures_were_measured_on():
    series = generate_benchmark(4, seed=1)
    np.testing.assert_allclose(
        series.feed[:, -1].sum(-1), [42.640427, 8.174081, 38.478756, 33.105658], rtol=1e-6
    )
    np.testing.assert_allclose(
        series.measurements[:, -1, 0], [2587.501, 799.154, 3188.861, 2419.098], rtol=1e-4
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"dt": 0}, "dt"),
        ({"noise_std": {"angle": 0}}, "noise_std"),
        ({"noise_std": 0.02}, "noise_std"),
        ({"vary": {"c": (0.5, 0.1)}}, "vary"),
        ({"hold": "linear"}, "hold"),
        ({"focus": ["angel"]}, "focus"),
        ({"jumps": 2}, "jumps"),
        ({"mismatch": -0.1}, "mismatch"),
        ({"occasional": ["angel"]}, "occasional"),
        ({"hidden_size": 0}, "hidden_size"),
        ({"n_scenarios": 3}, "n_scenarios"),
        ({"relative_noise": {"torque": -1}}, "relative_noise"),
        ({"scenarios": lambda n, rng: (np.zeros((n, 2)), np.zeros(9), None)}, "scenarios"),
    ],
)
def test_fit_observer_names_a_bad_argument(change, message):
    with pytest.raises(ValueError, match=message):
        fit_observer(pendulum(), **{"dt": 0.01, "noise_std": {"angle": 0.02}, **change})


def test_files_of_format_1_give_the_recorded_numbers():
    def check(values, recorded):
        np.testing.assert_allclose(values, recorded, rtol=1e-4, atol=1e-6)

    estimate = tsfast.load(SAVED / "observer.safetensors").step(0.17, 0.5)
    check(
        [estimate.t, *estimate.state, *estimate.std], [0.15, 0.0080066, -0.441624, 1.42113, 3.10865]
    )
    network = tsfast.load(SAVED / "observer-network.safetensors")
    check(network(torch.full((1, 3, 2), 0.1))[0, -1].detach(), [-0.0320959, -0.543327])


def test_a_record_is_checked_in_its_own_time_unit(running):
    observer, y, u = running
    assert len(observer.run(tsfast.Record(u=u[:3], y=y[:3], dt=60, time_unit="min"))) == 3
    with pytest.raises(ValueError, match="LearnedObserver made for"):
        observer.run(tsfast.Record(u=u[:3], y=y[:3], dt=observer.dt, time_unit="s"))


def test_masked_readings_are_missing_and_table_columns_are_logs():
    observer = tsfast.load(SAVED / "observer.safetensors")
    masked = np.ma.array([0.1, 0.2], mask=[False, True])
    for y in (masked, {"angle": masked}, pd.Series([0.1, np.nan]), pd.DataFrame({"angle": masked})):
        assert [e.flags for e in observer.run(y, [0, 0])] == [{}, {"missing": ("angle",)}]
        observer.reset()
