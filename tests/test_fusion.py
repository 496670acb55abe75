"""The fusion through each of its interfaces, against its parts and the formula."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tsfast
from tsfast.observer import FusedEstimator, UnscentedKalmanFilter, benchmark_split, fuse_ci_diagonal
from tsfast.observer.screening import Screen
from tsfast.observer.streaming import Estimator
from tsfast.systems import mass_spring_damper

SYSTEM, DT = mass_spring_damper(), 0.1
RNG = np.random.default_rng(0)
U = RNG.normal(0, 1, (80, 1))
X = SYSTEM.simulate([0.3, 0], U + RNG.normal(0, 0.5, U.shape), DT)
Y = RNG.normal(X, 0.02)


class Reader(Estimator):
    """Takes the readings for the state. It has no equations, and only looks back."""

    even_only = True

    def __init__(self):
        super().__init__(SYSTEM.state_names, Screen({"x": 0.02, "v": 0.02}, ["u"]), DT)

    def initial(self):
        return np.zeros(2)

    def advance(self, memory, y, u, dt):
        state = np.where(np.isnan(y), memory, y)
        flags = {"out_of_distribution": ("v",)} if abs(state[1]) > 5 else {}
        return state, state, np.where(np.isnan(y), 1.0, 0.02), flags


def kalman(sensor, **options):
    return UnscentedKalmanFilter(SYSTEM, DT, {sensor: 0.02}, input_std={"u": 0.5}, **options)


def both(omega=0.5):
    return FusedEstimator(kalman("x"), kalman("v"), omega)


def assert_intersection(fused, a, b, omega=0.5):
    weights = omega / a[1] ** 2, (1 - omega) / b[1] ** 2
    assert_allclose(fused[0], (weights[0] * a[0] + weights[1] * b[0]) / sum(weights), atol=1e-12)
    assert_allclose(fused[1], sum(weights) ** -0.5)


def pair(estimate):
    return estimate.state, estimate.std


@pytest.mark.parametrize("method", ["run", "smooth"])
def test_a_log_is_the_intersection_of_what_the_parts_make_of_it(method):
    gaps = np.random.default_rng(1).uniform(0.095, 0.105, len(Y))
    a, b = (getattr(kalman(k), method)(Y[:, [i]], U, gaps) for i, k in enumerate("xv"))
    fused = getattr(both(0.3), method)(Y, U, gaps)
    assert_intersection(pair(fused), pair(a), pair(b), 0.3)
    assert_allclose(fused.time, a.time)


@pytest.mark.parametrize("omega", [0.5, None])
def test_steps_a_run_and_a_replay_agree(omega):
    y = Y.copy()
    y[5, 0], y[9, 1], y[20, 1] = np.nan, np.inf, 9.0
    fused = FusedEstimator(kalman("x"), Reader(), omega)
    steps = [fused.step(*row) for row in zip(y, U, strict=True)]
    fused.reset()
    run = fused.run(y, U)
    assert_allclose(np.swapaxes([pair(e) for e in steps], 0, 1), pair(run), atol=1e-12)
    assert [e.flags for e in steps] == [e.flags for e in run]
    assert run[5].flags == {"missing": ("x",)} and run[20].out_of_distribution
    assert run.std[20, 1] > 4  # half the distance between the parts
    assert_allclose(np.array(fused.replay(y[None], U[None]))[:, 0], pair(run), atol=1e-12)


def test_the_chosen_weight_is_that_of_the_estimates_at_hand():
    a, b = (kalman(k).run(Y[:, [i]], U) for i, k in enumerate("xv"))
    assert_allclose(pair(both(None).run(Y, U)), fuse_ci_diagonal(*pair(a), *pair(b))[:2])


def test_a_late_sample_gives_what_it_would_have_given_on_time(tmp_path):
    y, late = Y.copy(), both()
    y[60, 1] = np.nan
    late.run(y, U)
    tsfast.save(late, tmp_path / "fused.safetensors")
    for fused in (late, tsfast.load(tmp_path / "fused.safetensors")):
        estimate = fused.add_sample({"v": Y[60, 1]}, at=6.0)
        assert_allclose(pair(estimate), pair(both().run(Y, U)[-1]), atol=1e-12)


def test_a_forecast_fuses_those_of_the_parts_and_survives_a_restart(tmp_path):
    fused, parts = both(), [kalman(k) for k in "xv"]
    now = fused.run(Y, U)[-1]
    for i, part in enumerate(parts):
        part.run(Y[:, [i]], U)
    tsfast.save(fused, tmp_path / "fused.safetensors")
    ahead = tsfast.load(tmp_path / "fused.safetensors").forecast(U[:20])
    a, b = (part.forecast(U[:20]) for part in parts)
    assert_intersection(pair(ahead), pair(a), pair(b))
    assert_intersection(*((v.output, v.output_std) for v in (ahead, a, b)))
    assert_array_equal(ahead.state[0], now.state)


def test_a_part_without_equations_leaves_the_forecast_to_the_other():
    fused, alone = FusedEstimator(Reader(), kalman("x")), kalman("x")
    with pytest.raises(ValueError, match="call step first"):
        fused.forecast(U[:5])
    now, _ = fused.run(Y, U)[-1], alone.run(Y[:, :1], U)
    ahead = fused.forecast(U[:5])
    assert_allclose(ahead.state, [now.state, *alone.forecast(U[:5]).state[1:]])


def test_one_part_that_can_smooth_is_enough():
    fused = FusedEstimator(kalman("x"), Reader())
    past = fused.smooth(Y, U)
    assert fused.n_steps == 0
    assert ((past.state - X) ** 2).mean() < ((fused.run(Y, U).state - X) ** 2).mean()
    with pytest.raises(TypeError, match="only look back"):
        FusedEstimator(Reader(), Reader()).smooth(Y, U)
    with pytest.raises(ValueError, match="takes no other sample time"):
        fused.smooth(Y, U, 0.2)


def test_the_limits_and_the_lab_sensors_of_the_parts_hold_for_the_whole():
    fused = FusedEstimator(kalman("x", sensor_limits={"x": (-1, 1)}), kalman("v", occasional="v"))
    assert fused.step([2.0, np.nan], [0]).flags == {"absurd": ("x",)}


@pytest.fixture(scope="module")
def digester():
    return benchmark_split("val", 1).first_days(10)


def test_the_shipped_fusion_is_that_of_the_shipped_parts(digester):
    log, shipped = (digester.measurements, digester.noisy_feed), tsfast.pretrained("adm1-fusion")
    parts = (tsfast.pretrained(f"adm1-{name}") for name in ("ukf", "observer"))
    assert_allclose(shipped.replay(*log), FusedEstimator(*parts, shipped.omega).replay(*log))


def test_the_shipped_fusion_takes_a_late_sample_and_forecasts_within_its_bands(digester):
    y, u, fused = digester.measurements[0], digester.noisy_feed[0], tsfast.pretrained("adm1-fusion")
    on_time, without = fused.run(y[:169], u[:169])[-1], y[:169].copy()
    without[96, 3] = np.nan
    fused.reset()
    fused.run(without, u[:169])
    assert_allclose(pair(fused.add_sample({"pH": y[96, 3]}, at=4.0)), pair(on_time), rtol=1e-6)
    ahead = fused.forecast(digester.feed[0, 168:])
    assert np.mean(abs(ahead.state - digester.states[0, 168:]) <= 2 * ahead.std) > 0.85
    assert np.mean(abs(ahead.output - digester.outputs[0, 168:]) <= 2 * ahead.output_std) > 0.85
    assert ahead.state.min() >= 0 and ahead.interval()[0].min() >= 0
    with pytest.raises(ValueError, match="takes no other sample time"):
        fused.step(y[169], u[169], dt=0.1)
