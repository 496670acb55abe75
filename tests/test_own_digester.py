"""The filter on digesters that are not as declared, or not the bundled one."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tsfast
from tsfast.observer import UnscentedKalmanFilter, generate_benchmark, nominal_model, score
from tsfast.observer.digester.benchmark import add_noise
from tsfast.systems import Substrate, adm1
from tsfast.systems.digester.plans import scaled_params

PLANT = adm1("pyadm1ode")


@pytest.fixture(scope="module")
def series():
    return generate_benchmark(4, seed=77).first_days(25)


def fos_tac(x):
    y = PLANT.observe(x)
    return (y[:, 5] / y[:, 6]).mean()


@pytest.mark.parametrize("i", range(3))
def test_a_drifting_ph_probe_is_named_and_not_taken_for_souring(series, i):
    y = series.measurements[i].copy()
    y[200:, 3] -= np.linspace(0, 0.3, len(y) - 200)
    run = tsfast.pretrained("adm1-ukf").run(y, series.noisy_feed[i])
    assert not run[:200].flagged().any()
    assert np.mean([e.flags == {"out_of_distribution": ("pH",)} for e in run[400:]]) > 0.9
    assert abs(fos_tac(run.state[400:]) - fos_tac(series.states[i, 400:])) < 0.15


@pytest.mark.parametrize("i", [0, 3])
def test_weak_substrates_are_tracked_and_the_bands_hold(series, i):
    params = scaled_params(PLANT, np.r_[series.kinetic_factors[i], [0.85] * 5][None])
    feed, ukf = series.feed[i], tsfast.pretrained("adm1-ukf")
    (x,) = PLANT.simulate(series.states[i, :1], feed[None], 1 / 24, params=params, rtol=1e-4)
    low, high = ukf.run(*add_noise(PLANT.observe(x), feed, np.random.default_rng(0))).interval()
    assert ((low <= x) & (x <= high)).mean() > 0.85
    strengths = [ukf.params[f"strength_{name}"] for name in PLANT.input_names]
    assert_allclose(np.average(strengths, weights=feed.sum(0)), 0.85, atol=0.04)


def test_the_default_filter_has_a_third_less_error_than_the_model_on_another_digester():
    substrates = [
        Substrate.from_analysis("food_waste", 20, 92, 20, 18, 6, 0.5),
        Substrate.from_analysis("sludge", 5, 72, 28, 10, 12, 0.9),
    ]
    plant, noise = adm1(V_liq=800, temperature=309, substrates=substrates), [30, 25, 0.02]
    series = generate_benchmark(4, seed=1, system=plant).first_days(25)
    y = np.random.default_rng(0).normal(series.outputs[..., [0, 1, 3]], noise)
    ukf = UnscentedKalmanFilter(
        plant, 1 / 24, dict(zip(["Q_gas", "Q_ch4", "pH"], noise, strict=True))
    )
    ours = score(series, *ukf.replay(y, series.noisy_feed), system=plant)
    blind = score(series, nominal_model(series, plant), system=plant)
    assert ours.overall < 2 / 3 * blind.overall and ours.coverage > 0.85 and ours.ph_rms < 0.02
