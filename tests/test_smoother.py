"""The PINN smoother: its options, its digester forms, and bad input."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from sympy import exp, log

from tsfast.observer import (
    Adm1TorchParams,
    PinnSmoother,
    TorchObservationModel,
    benchmark_split,
    score,
)
from tsfast.systems import Coordinates, System, adm1, operating_point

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
    return benchmark_split("val", 1).first_days(30)


@pytest.mark.parametrize("options", [{}, {"dtype": torch.float32}, CUDA])
def test_finds_a_badly_scaled_hidden_state_and_forecasts(options):
    smoother, readings = small(**options), READINGS.copy()
    readings[[4, 9, 14]] = np.nan, np.inf, 340  # missing, infinite, 40 σ off
    smoother.fit(TIME, readings, 0, 260, n_collocation=40, epochs=300)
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
    assert estimates[0].std.min() > 0 == smoother.estimate(TIME).std.max()
    assert torch.equal(torch.get_rng_state(), before)


def test_physics_weight_and_scaling_act_on_the_residual():
    def physics(**options):
        return small(**options).fit(TIME, READINGS, 0, 200, 5, epochs=1)["phys"][0] / 300

    f = DECAY.rhs([345, 4e-4]) / [30, 5e-4]
    assert_allclose(physics(physics_scaling="state", physics_weight=[1, 0]), f[0] ** 2 / 2)
    assert_allclose(physics(physics_scaling="rate", rate_floor=0.05), (f[0] ** 2 / 0.05**2 + 1) / 2)
    assert physics(lambda_phys=0) == 0


def test_beats_doing_nothing_on_the_digester_with_a_sane_ph(series):
    prior, y, u = operating_point(PLANT), series.measurements[0, ::4], series.noisy_feed[0, ::4]
    smoother = PinnSmoother(PLANT, NOISE, prior, seed=0)
    smoother.fit(series.time[::4], y, 0, 30, n_collocation=60, epochs=150, u=u)
    ours = score(series, smoother.estimate(series.time).state[None])
    assert ours.overall < 0.7 * score(series, np.broadcast_to(prior, series.states.shape)).overall
    assert ours.ph_rms < 0.02


@pytest.mark.parametrize("settled", [True, False])
def test_a_feed_as_u_or_in_the_params_gives_the_same_loss(series, settled):
    params, feed = Adm1TorchParams.from_adm1(PLANT), series.feed[0, 0]
    sensors = TorchObservationModel.from_adm1(PLANT, NOISE)
    options = {"settled": settled, "physics_scaling": "rate", "seed": 0}

    def first_loss(equations, u=None, **more):
        smoother = PinnSmoother(equations, sensors, operating_point(PLANT), **options, **more)
        history = smoother.fit(series.time, series.measurements[0], 0, 1, 5, epochs=1, u=u)
        return history["loss"][0]

    expected = first_loss(PLANT, feed)
    assert_allclose(first_loss(params.with_feed(feed)), expected, 1e-6)
    assert_allclose(first_loss(params, feed), expected, 1e-6)
    assert abs(first_loss(params.with_feed(3 * feed)) / expected - 1) > 1e-3

    def params_at(times):
        return params.with_feed(np.tile(feed, (len(times), 1)))

    assert_allclose(first_loss(params, params_at=params_at), expected, 1e-6)


def test_a_positive_state_leaves_a_prior_of_zero_and_stays_above_it():
    tank = System(lambda x, u, p: {"c": -x.c / 20}, {"c": (0, 1)}, positive=["c"])
    truth = 0.8 * np.exp(-TIME / 20)
    smoother = PinnSmoother(tank, {"c": 0.01}, [0], hidden_layers=(16, 16), seed=0)
    smoother.fit(TIME, truth - 0.005, 0, 200, n_collocation=40, epochs=700)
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
    smoother.fit(TIME, TIME / 20, 0, 200, n_collocation=40, epochs=500)
    assert_allclose(smoother.estimate(TIME).state[:, 0], np.exp(TIME / 20), rtol=0.1)


def test_coordinates_in_units_of_their_own_need_no_settings():
    mixed = Coordinates(
        lambda x, p: {"a": 1e4 * x.hot, "b": 1e-4 * x.trace},
        lambda z, p: {"hot": z.a / 1e4, "trace": z.b / 1e-4},
    )
    system = System(decay, DECAY.states, coordinates=mixed)
    smoother = PinnSmoother(system, {"hot": 0.5}, [345, 4e-4], hidden_layers=(16, 16), seed=0)
    smoother.fit(TIME, READINGS, 0, 200, n_collocation=40, epochs=300)
    truth = np.c_[READINGS, 1e-5 * (READINGS - 300) / 0.99]
    error = (smoother.estimate(TIME).state - truth)[2:]  # no reading shows where `trace` starts
    assert (abs(error).max(0) < [0.5, 1e-5]).all()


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
