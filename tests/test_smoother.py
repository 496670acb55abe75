"""The PINN smoother: its options, its error bars, and bad input."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from sympy import exp, log

import tsfast
from tsfast.observer import PinnSmoother, benchmark_split, nominal_model, score
from tsfast.systems import Coordinates, System, adm1, operating_point, pendulum

PLANT = adm1("pyadm1ode")
NOISE = {"Q_gas": 50, "Q_ch4": 35, "Q_co2": 30, "pH": 0.02, "TS": 0.2}
TIME = np.linspace(0, 200, 30)


def decay(x, u, p):
    return {"hot": (300 - x.hot) / 100, "trace": 1e-5 * (x.hot - 300) - x.trace}


DECAY = System(decay, states={"hot": (300, 360), "trace": (0, 1e-3)})
READINGS = 300 + 50 * np.exp(-TIME / 100)
CUDA = pytest.param(
    {"device": "cuda"}, marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
)


def small(**options):
    return PinnSmoother(DECAY, {"hot": 0.5}, [345, 4e-4], hidden_layers=(16, 16), seed=0, **options)


@pytest.fixture(scope="module")
def series():
    return benchmark_split("val", 3)[2].first_days(20)


@pytest.mark.parametrize("options", [{}, {"dtype": torch.float32}, CUDA])
def test_finds_a_badly_scaled_hidden_state_and_forecasts(options):
    smoother, readings = small(**options), READINGS.copy()
    readings[[4, 9, 14]] = np.nan, np.inf, 340  # missing, infinite, 40 σ off
    smoother.fit(TIME, readings, 0, 260, n_collocation=40, epochs=30)
    times = np.array([50, 150, 250])
    excess = 50 * np.exp(-times / 100)
    assert_allclose(smoother.estimate(times).state[:, 0], 300 + excess, atol=0.5)
    assert_allclose(smoother.estimate(times).state[:, 1], 1e-5 * excess / 0.99, atol=1e-5)


def test_dropout_gives_repeatable_bands_and_leaves_the_global_generator_alone():
    before, estimates = torch.get_rng_state(), []
    for _ in range(2):
        smoother = small(dropout=0.05)
        smoother.fit(TIME, READINGS, 0, 200, n_collocation=10, epochs=10)
        estimates.append(smoother.estimate(TIME, mc_samples=8))
    assert_allclose(estimates[0].std, estimates[1].std)
    assert (estimates[0].std > smoother.estimate(TIME).std).all()
    assert torch.equal(torch.get_rng_state(), before)


def test_with_exact_equations_the_band_is_that_of_least_squares():
    smoother = small(x_scale=[30, 5e-4], Q=0)
    smoother.fit(TIME, READINGS, 0, 200, n_collocation=len(TIME), epochs=1)
    shape = np.exp(-TIME / 100)
    expected = shape / np.sqrt(1 / 30**2 + (shape**2).sum() / 0.5**2)
    assert_allclose(smoother.estimate(TIME).std[:, 0], expected, rtol=1e-4)


def test_the_default_band_holds_the_truth_also_in_a_forecast():
    smoother, times = small(), np.linspace(0, 260, 53)
    smoother.fit(TIME, np.random.default_rng(0).normal(READINGS, 0.5), 0, 260, 40, epochs=30)
    estimate, excess = smoother.estimate(times), 50 * np.exp(-times / 100)
    error = estimate.state - np.c_[300 + excess, 1e-5 * excess / 0.99]
    assert np.mean(abs(error) < 2 * estimate.std) > 0.95
    assert estimate.std[:, 0].max() < 0.5  # the noise of one reading


def test_beats_the_model_without_sensors_on_a_digester_far_from_its_prior(series):
    prior, y, u = operating_point(PLANT), series.measurements[0, ::4], series.noisy_feed[0, ::4]
    smoother = PinnSmoother(PLANT, NOISE, prior, seed=0)
    smoother.fit(series.time[::4], y, 0, 20, n_collocation=60, epochs=30, u=u)
    estimate = smoother.estimate(series.time)
    ours = score(series, estimate.state[None], estimate.std[None])
    assert ours.overall < 0.7 * score(series, nominal_model(series)).overall
    assert ours.ph_rms < 0.02 and ours.coverage > 0.85


def test_a_positive_state_leaves_a_prior_of_zero_and_stays_above_it():
    tank = System(lambda x, u, p: {"c": -x.c / 20}, {"c": (0, 1)}, positive=["c"])
    truth = 0.8 * np.exp(-TIME / 20)
    smoother = PinnSmoother(tank, {"c": 0.01}, [0], hidden_layers=(16, 16), seed=0)
    smoother.fit(TIME, truth - 0.005, 0, 200, n_collocation=40, epochs=30)
    state = smoother.estimate(TIME).state[:, 0]
    assert state.min() >= 0 and abs(state - truth).max() < 0.03


def test_declared_coordinates_follow_a_state_over_decades():
    logarithm = Coordinates(lambda x, p: {"z": log(x.n)}, lambda z, p: {"n": exp(z.z)}, {"z": 1})
    growth = System(
        lambda x, u, p: {"n": x.n / 20},
        {"n": (1, 1e5)},
        outputs=lambda x, u, p: {"log_n": log(x.n)},
        coordinates=logarithm,
    )
    smoother = PinnSmoother(growth, {"log_n": 0.05}, [100], hidden_layers=(16, 16), seed=0)
    smoother.fit(TIME, TIME / 20, 0, 200, n_collocation=40, epochs=30)
    assert_allclose(smoother.estimate(TIME).state[:, 0], np.exp(TIME / 20), rtol=0.1)


def test_coordinates_in_units_of_their_own_need_no_settings():
    mixed = Coordinates(
        lambda x, p: {"a": 1e4 * x.hot, "b": 1e-4 * x.trace},
        lambda z, p: {"hot": z.a / 1e4, "trace": z.b / 1e-4},
    )
    system = System(decay, DECAY.states, coordinates=mixed)
    smoother = PinnSmoother(system, {"hot": 0.5}, [345, 4e-4], hidden_layers=(16, 16), seed=0)
    smoother.fit(TIME, READINGS, 0, 200, n_collocation=40, epochs=30)
    truth = np.c_[READINGS, 1e-5 * (READINGS - 300) / 0.99]
    error = (smoother.estimate(TIME).state - truth)[2:]  # no reading shows where `trace` starts
    assert (abs(error).max(0) < [0.5, 1e-5]).all()


@pytest.mark.parametrize("w2, drift", [(12.5, 0), (9.81, 0.5)])
def test_the_network_does_not_undo_what_the_filter_found_wrong(w2, drift):
    rng, time = np.random.default_rng(0), np.arange(600) * 0.05
    u = rng.uniform(-2, 2, (30, 1)).repeat(20, 0)
    x = pendulum().simulate([0.5, 0], u, dt=0.05, params={"w2": w2})
    smoother = PinnSmoother(pendulum(), {"angle": 0.05}, [0, 0], hidden_layers=(16, 16), seed=0)
    history = smoother.fit(time, rng.normal(x[:, 0] + drift * time / 30, 0.05), 0, 30, u=u)
    estimate = smoother.estimate(time)
    assert history["data"][0] < 1.2 and history["phys"][0] < 0.1
    assert np.sqrt(np.mean((estimate.state - x)[:, 0] ** 2)) < 0.01
    assert estimate.flagged().any() == bool(drift)


def test_the_readings_of_a_turning_angle_may_wrap():
    rng = np.random.default_rng(0)
    time = 1e4 + rng.uniform(0.02, 0.06, 150).cumsum()
    x = pendulum().simulate([0.5, 9], np.ones((150, 1)), t=time)
    y = (rng.normal(x[:, 0], 0.05) + np.pi) % (2 * np.pi) - np.pi
    smoother = PinnSmoother(pendulum(), {"angle": 0.05}, [0, 8], hidden_layers=(16, 16), seed=0)
    smoother.fit(time, y, time[0], time[-1], epochs=30, u=1.0)
    assert x[:, 0].max() > 4 * np.pi and abs(smoother.estimate(time).state - x)[:, 0].max() < 0.05


def test_what_it_cannot_do_is_refused_by_name():
    states = {"h": (0, 1)}
    with pytest.raises(ValueError, match="PINN smoother needs differential equations"):
        PinnSmoother(System(lambda x, u, p: {"h": x.h / 2}, states, dt=1), {"h": 0.1}, [0])
    with pytest.raises(ValueError, match="PINN smoother needs equations that do not read tsfast.t"):
        PinnSmoother(System(lambda x, u, p: {"h": tsfast.t}, states), {"h": 0.1}, [0])
    with pytest.raises(ValueError, match="unknown name 'trak'"):
        small(trak={})


def test_it_takes_as_many_steps_as_asked():
    assert len(small().fit(TIME, READINGS, 0, 200, 5, epochs=37)["loss"]) == 37


def test_mistakes_are_named_and_keep_the_fit():
    smoother = small()
    with pytest.raises(RuntimeError, match="call fit first"):
        smoother.update(TIME, READINGS, 300)
    smoother.fit(TIME, READINGS, 0, 200, 10, epochs=5)
    before = smoother.estimate(TIME).state
    mistakes = {
        "obs_times must rise": lambda: smoother.update(TIME[::-1], READINGS, 300),
        "no readings between": lambda: smoother.fit(TIME, READINGS, 500, 600),
        "after the old end": lambda: smoother.update(TIME, READINGS, 900, window=100),
        "unknown name 'cold'": lambda: smoother.update(TIME, {"cold": READINGS}, 300),
        "epochs must": lambda: smoother.update(TIME, READINGS, 300, epochs=0),
        "low < high": lambda: smoother.fit(TIME, READINGS, 200, 0),
    }
    for message, mistake in mistakes.items():
        with pytest.raises(ValueError, match=message):
            mistake()
    assert_allclose(smoother.estimate(TIME).state, before)
