"""The unscented Kalman filter and the fusion: exactness, bad input, restarts, shipped files."""

from pathlib import Path

import numpy as np
import pytest
import sympy
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg import expm

import tsfast
from tsfast.catalog import describe
from tsfast.observer.digester.benchmark import add_noise, benchmark_split
from tsfast.observer.digester.scoring import nominal_model, nrmse, score
from tsfast.observer.digester.ukf import build_ukf
from tsfast.observer.estimates import stack_estimates
from tsfast.observer.filters.ukf import UnscentedKalmanFilter
from tsfast.observer.fusion import FusedEstimator, fuse_ci_diagonal
from tsfast.storage import write_saved
from tsfast.systems import adm1, mass_spring_damper, pendulum

SAVED = Path(__file__).parents[1] / "test_data" / "saved" / "v1"
SHIPPED = ["adm1-ukf", "adm1-fusion"]


@pytest.fixture(scope="module")
def series():
    return benchmark_split("val", 4)


@given(st.integers(0, 2**31), st.sampled_from([0.01, 0.5, 1, 2]), st.floats(0, 3), st.floats(0, 3))
@settings(derandomize=True, deadline=None, max_examples=15)
def test_equals_the_kalman_filter_with_a_tracked_bias_and_a_noisy_input(seed, alpha, beta, kappa):
    system = tsfast.System(
        lambda x, u, p: {"x": x.v, "v": u.force + p.bias - 2 * x.x - x.v},
        states={"x": (-2, 2), "v": (-4, 4)},
        inputs={"force": (-3, 3)},
        params={"bias": 0.0},
    )
    rng, dt = np.random.default_rng(seed), 0.2
    P, Q = (
        root @ root.T for root in (rng.normal(size=(3, 2)), rng.normal(size=(3, 1)))
    )  # singular
    ukf = UnscentedKalmanFilter(
        system,
        dt,
        {"v": 0.3, "x": 0.3},
        P0=P,
        Q=Q,
        track={"bias": (-1, 1)},
        input_std={"force": 0.5},
        gate=None,
        alpha=alpha,
        beta=beta,
        kappa=kappa,
        solver={"rtol": 1e-13},
    )
    exact = expm(dt * np.array([[0, 1, 0, 0], [-2, -1, 1, 1], [0] * 4, [0] * 4]))
    (A, B), mean = np.hsplit(exact[:3], [3]), np.zeros(3)
    for u in rng.normal(size=(10, 1)):
        seen, y = rng.random(2) < 0.6, rng.normal(size=2)
        C = np.eye(2, 3)[seen]
        gain = P @ C.T @ np.linalg.inv(C @ P @ C.T + 0.09 * np.eye(len(C)))
        mean, P = mean + gain @ (y[seen] - C @ mean), P - gain @ C @ P
        estimate = ukf.step({k: v for k, v, s in zip("xv", y, seen, strict=True) if s}, u)
        assert_allclose([*estimate.state, ukf.params["bias"]], mean, atol=1e-7)
        assert_allclose(estimate.std**2, np.diag(P)[:2], atol=1e-7)
        assert_allclose(ukf.P, P, atol=1e-7)
        mean, P = A @ mean + B @ u, A @ P @ A.T + Q * dt + 0.25 * B @ B.T


def test_first_order_hold_follows_a_ramp_without_readings():
    system, u = mass_spring_damper(), np.linspace(-2, 2, 20)[:, None]
    ukf = UnscentedKalmanFilter(system, 0.3, {"x": 0.1}, x0=[0.5, 0], Q=0, hold="foh")
    states, _ = stack_estimates(ukf.run(np.full((20, 1), np.nan), u))
    assert_allclose(states, system.simulate([0.5, 0], u, 0.3, "foh"), atol=1e-5)


def swing(n=200, **params):
    u = np.sin(0.1 * np.arange(n))[:, None]
    x = pendulum().simulate([1.5, 0], u, 0.02, params=params)
    return x, x[:, :1] + np.random.default_rng(0).normal(0, 0.02, (n, 1)), u


@pytest.mark.parametrize("P0", [[[1, 2], [2, 1]], [[1, 1], [1, 1]], 0, [1e-20, 1e4]])
def test_recovers_from_a_broken_or_overconfident_covariance(P0):
    x, y, u = swing(400)
    estimates = UnscentedKalmanFilter(pendulum(), 0.02, {"angle": 0.02}, P0=P0).run(y, u)
    assert np.isfinite(stack_estimates(estimates)).all()
    angle, rate = estimates[-1].state - x[-1]
    assert abs(np.exp(1j * angle) - 1) < 0.1 and abs(rate) < 0.1


def test_survives_sigma_points_outside_the_equations_domain():
    tank = tsfast.System(
        lambda x, u, p: {"level": 0.5 - sympy.sqrt(x.level)},
        states={"level": (0, 1)},
        outputs=lambda x, u, p: {"flow": sympy.sqrt(x.level)},
    )
    ukf = UnscentedKalmanFilter(tank, 0.1, {"flow": 0.01}, x0=[0.1], P0=1)
    readings = np.random.default_rng(0).normal(0.5, 0.01, 60)
    readings[:3] = np.nan
    assert_allclose(ukf.run(readings)[-1].state, 0.25, atol=0.01)

    ukf.reset(x0=[-1], P0=1e-4)
    stranded = ukf.run(readings[3:6])[-1]
    assert stranded.out_of_distribution and np.isfinite([stranded.state, stranded.std]).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"noise_std": {"rate": 0.1}}, "unknown name 'rate'"),
        ({"track": {"c": (1, 0)}}, "low < high"),
        ({"track": {"mass": (1, 2)}}, "unknown name 'mass'"),
        ({"x0": [0, np.nan]}, "'omega'"),
        ({"Q": [1, 2, 3]}, "Q must be"),
        ({"alpha": 0}, "alpha must be positive"),
        ({"dt": 0}, "dt must be"),
        ({"solver": {"rtol": 2}}, "rtol must"),
        ({"input_std": {"torque": -1}}, "input_std must be finite and not negative"),
        ({"recovery": {"patience": 1}}, "unknown name 'patience'"),
        ({"recovery": {"limits": {"speed": (0, 1)}}}, "unknown name 'speed'"),
    ],
)
def test_bad_settings_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        UnscentedKalmanFilter(pendulum(), **{"dt": 0.1, "noise_std": {"angle": 0.1}, **options})


def test_predict_and_update_screen_and_estimate_as_step_does():
    _, y, u = swing(30)
    y[0], y[3], y[5], y[20:] = -1, np.inf, np.nan, y[20]
    options = {"noise_std": {"angle": 0.02}, "sensor_limits": {"angle": (-0.9, 2)}, "gate": None}
    stepped, manual = (UnscentedKalmanFilter(pendulum(), 0.02, **options) for _ in range(2))
    flags = []
    for y_k, u_k in zip(y, u, strict=True):
        estimate, found = stepped.step(y_k, u_k), manual.update(y_k, u=u_k)
        assert_allclose([found.state, found.std], [estimate.state, estimate.std], 1e-12)
        assert found.flags == estimate.flags and bool(found.active_channels) != bool(found.flags)
        flags += found.flags
        manual.predict(u=u_k)
    assert flags == ["absurd", "absurd", "missing", *["stuck"] * 5]


@pytest.mark.parametrize(
    "noise", [{"input_std": {"valve": 0.02}}, {"relative_noise": {"valve": 1}}]
)
def test_a_closed_valve_may_be_logged_below_zero_even_under_a_root(noise):
    tank = tsfast.System(
        lambda x, u, p: {"level": 0.01 * sympy.sqrt(u.valve) - x.level},
        states={"level": (0, 1)},
        inputs={"valve": (0, 1)},
        outputs=lambda x, u, p: {"gauge": x.level + 0.01 * sympy.sqrt(u.valve)},
    )
    level = 0.8 * np.exp(-0.1 * np.arange(20))
    ukf = UnscentedKalmanFilter(tank, 0.1, {"gauge": 0.01}, **noise)
    estimates = ukf.run(level, np.full(20, -0.01))
    assert not any(e.flags for e in estimates)
    assert_allclose(stack_estimates(estimates)[0][:, 0], level, atol=0.002)
    with pytest.raises(ValueError, match="valve is -0.01"):
        UnscentedKalmanFilter(tank, 0.1, {"gauge": 0.01}).step(0.8, -0.01)


@pytest.mark.parametrize("output", [lambda a: a, lambda a: sympy.atan2(sympy.sin(a), sympy.cos(a))])
def test_a_wrapped_angle_gives_what_the_unwrapped_one_does(output):
    def rotor(output, **declared):
        return tsfast.System(
            lambda x, u, p: {"theta": x.omega, "omega": -sympy.sin(x.theta)},
            states={"theta": (-3, 3), "omega": (0, 8)},
            outputs=lambda x, u, p: {"angle": output(x.theta)},
            **declared,
        )

    plain, declared = rotor(lambda a: a), rotor(output, angles=["theta", "angle"])
    y = np.random.default_rng(0).normal(plain.simulate([0, 5], dt=0.05, n_samples=150)[:, 0], 0.1)
    ours, theirs = (
        stack_estimates(UnscentedKalmanFilter(system, 0.05, {"angle": 0.1}).run(readings))
        for system, readings in [(declared, np.angle(np.exp(1j * y))), (plain, y)]
    )
    assert y[-1] > 30
    assert_allclose(ours, theirs, atol=1e-6)


@pytest.mark.parametrize("logged", [True, False])
def test_a_positive_state_stays_positive_and_follows_a_new_dose(logged):
    def estimates(**declared):
        system = tsfast.System(
            lambda x, u, p: {"c": u.dose - x.c}, {"c": (0, 10)}, {"dose": (0, 10)}, **declared
        )
        truth = system.simulate([0.05], dose, 0.1)[:, 0]
        ukf = UnscentedKalmanFilter(system, 0.1, {"c": 1.0}, Q=0.1)
        return truth, *np.squeeze(stack_estimates(ukf.run(truth + noise, dose * logged)))

    dose, noise = np.repeat([0.0, 5.0], 100), np.random.default_rng(4).normal(size=200)
    (_, free, _), (truth, state, std) = estimates(), estimates(positive=["c"])
    assert free.min() < -0.1 and state.min() >= 0
    assert np.std(state - truth) < 1.05 * np.std(free - truth)
    assert not logged or (np.abs(state - truth) < 2 * std).mean() > 0.9


def test_fusion_gives_each_coordinate_the_share_of_its_own_state():
    coordinates = tsfast.systems.Coordinates(
        lambda x, p: {"log_b": sympy.log(x.b), "a": x.a},
        lambda z, p: {"a": z.a, "b": sympy.exp(z.log_b)},
    )
    states = {"a": (0, 9), "b": (1, 9)}
    system = tsfast.System(lambda x, u, p: {"a": 0, "b": 0}, states, coordinates=coordinates)
    mean, _, _ = fuse_ci_diagonal([1, 2], [1e-6, 1], [5, 8], [1, 1], 0.5, system=system)
    assert_allclose(mean, [1, 4])


def test_fusion_does_not_depend_on_the_unit():
    a, std_a, b, std_b = np.random.default_rng(0).lognormal(size=(4, 5, 3))
    small = fuse_ci_diagonal(*(1e-9 * v for v in (a, std_a, b, std_b)))
    assert_allclose(1e9 * np.array(small[:2]), fuse_ci_diagonal(a, std_a, b, std_b)[:2])


@given(st.integers(0, 2**31))
@settings(derandomize=True, deadline=None, max_examples=25)
def test_fusion_lies_between_its_inputs_and_is_no_less_informed_than_either(seed):
    rng = np.random.default_rng(seed)
    (a, b), (std_a, std_b) = rng.normal(size=(2, 5, 3)), rng.lognormal(0, 2, (2, 5, 3))
    mean, std, omega = fuse_ci_diagonal(a, std_a, b, std_b)
    assert ((mean - a) * (mean - b) <= 1e-12).all()
    assert (std.prod(1) <= np.minimum(std_a.prod(1), std_b.prod(1)) * (1 + 1e-9)).all()
    assert_allclose(fuse_ci_diagonal(b, std_b, a, std_a, 1 - omega)[0], mean)


@pytest.mark.parametrize("name", SHIPPED)
def test_shipped_estimators_keep_their_score(name, series):
    series, estimator, runs = series[1:].first_days(14), tsfast.pretrained(name), []
    for y, u in zip(series.measurements, series.noisy_feed, strict=True):
        estimator.reset()
        runs.append(stack_estimates(estimator.run(y, u)))
    result = score(series, *np.array(runs).swapaxes(0, 1))
    assert result.overall < min(0.065, score(series, nominal_model(series)).overall / 2)
    assert result.ph_rms < 0.02 and result.cation_rms < 1e-6 and result.coverage > 0.88
    assert (Path(tsfast.__file__).parent / "data" / f"{name}.safetensors").stat().st_size < 2e6


def test_the_shipped_fusion_holds_the_shipped_parts(series):
    y, u = series.measurements[0, :3], series.noisy_feed[0, :3]
    fresh = FusedEstimator(tsfast.pretrained("adm1-ukf"), tsfast.pretrained("adm1-observer"))
    shipped = tsfast.pretrained("adm1-fusion")
    assert_allclose(stack_estimates(shipped.run(y, u)), stack_estimates(fresh.run(y, u)), 1e-9)


@pytest.mark.parametrize("name", SHIPPED)
def test_a_restart_changes_nothing(name, series, tmp_path):
    y, u, running = series.measurements[2], series.noisy_feed[2], tsfast.pretrained(name)
    running.run(y[:2], u[:2])  # several starting beliefs are still alive
    tsfast.save(running, tmp_path / "running.safetensors")
    resumed = tsfast.load(tmp_path / "running.safetensors")
    ours, theirs = (e.run(y[2:10], u[2:10]) for e in (resumed, running))
    assert_allclose(stack_estimates(ours), stack_estimates(theirs), 1e-7)
    assert ours[-1].t == theirs[-1].t
    resumed.reset()
    assert_allclose(resumed.step(y[0], u[0]).state, tsfast.pretrained(name).step(y[0], u[0]).state)


@pytest.mark.parametrize("name", SHIPPED)
def test_bad_readings_count_as_missing_and_bad_feeds_are_refused(name, series):
    y, u = series.measurements[0, :30].copy(), series.noisy_feed[0, :30]
    gaps, faults = y.copy(), {(0, 0): 3e4, (9, 0): np.inf, (12, 3): 3.0, (15, 4): -999}
    for place, value in faults.items():
        y[place], gaps[place] = value, np.nan
    y[18] = gaps[18] = np.nan
    y[20:, 1] = gaps[20:, 1] = y[20, 1]

    estimator = tsfast.pretrained(name)
    estimates = estimator.run(y[:10], u[:10])
    with pytest.raises(ValueError, match="slurry is -1"):
        estimator.step(y[10], [1, 1, 1, -1, 1])
    estimates += estimator.run(y[10:], u[10:])
    for row, column in faults:
        assert estimates[row].flags["absurd"] == (estimator.sensor_names[column],)
    assert len(estimates[18].flags["missing"]) == 5 and estimates[-1].flags["stuck"] == ("Q_ch4",)
    gaps[["stuck" in e.flags for e in estimates], 1] = np.nan
    clean = tsfast.pretrained(name).run(gaps, u)[-1]
    # The learned observer is wary for a while after a wild reading, which shifts the fusion.
    slack = 1e-6 if name == "adm1-ukf" else 0.5
    assert (np.abs(estimates[-1].state - clean.state) <= slack * clean.std).all()


@pytest.mark.parametrize("name", SHIPPED)
def test_an_impossible_stream_is_flagged_and_its_bands_widen(name, series):
    y, u = series.measurements[1, :90].copy(), series.noisy_feed[1, :90]
    y[60:] *= [1, 1.6, 0.3, 0.85, 2]
    estimates = tsfast.pretrained(name).run(y, u)
    assert not any(e.out_of_distribution for e in estimates[:60])
    assert all(e.out_of_distribution for e in estimates[75:])
    assert np.isfinite(stack_estimates(estimates)).all()
    assert np.median(estimates[-1].std / estimates[59].std) > 1.5


def test_one_sensor_that_stays_broken_changes_nothing(series):
    y, u = series.measurements[1, :100].copy(), series.noisy_feed[1, :100]
    gaps = y.copy()
    y[50:, 3], gaps[50:, 3] = y[50:, 3] - 1, np.nan
    broken, absent = (tsfast.pretrained("adm1-ukf").run(log, u)[-1] for log in (y, gaps))
    assert broken.flags == {"absurd": ("pH",), "out_of_distribution": ("pH",)}
    assert_allclose(broken.state, absent.state, 1e-9)


def test_the_shipped_filter_joins_a_running_plant_and_rides_out_a_feed_stop(series):
    plant, u = adm1("pyadm1ode"), series.feed[0, 900:1100].copy()
    u[60:130] = 0
    factors = zip(plant.param_names, series.kinetic_factors[0], strict=False)
    params = {name: plant.params[name] * factor for name, factor in factors}
    x = plant.simulate(series.states[0, 900], u, 1 / 24, params=params)
    y, _ = add_noise(plant.observe(x), u, np.random.default_rng(0))
    estimates = tsfast.pretrained("adm1-ukf").run(y, u)
    assert np.median(nrmse(stack_estimates(estimates)[0][48:], x[48:])) < 0.15
    assert not estimates[-1].out_of_distribution


def renamed(plant, folder):
    saved = describe(plant)
    config, names = saved.config, [f"state_{k}" for k in range(41)]
    config["states"] = list(zip(names, plant.states.values(), strict=True))
    config["coordinates"] |= {"names": names}
    config["name"], config["units"] = "reactor", {}
    write_saved(folder / "renamed.safetensors", "system", saved)
    return tsfast.load(folder / "renamed.safetensors")


def plain_filter(plant):
    noise = {"Q_gas": 5, "Q_ch4": 5, "Q_co2": 5, "pH": 0.02, "TS": 0.2}
    shares = {"Q_gas": 0.03, "Q_ch4": 0.04, "Q_co2": 0.04} | dict.fromkeys(plant.inputs, 0.05)
    return UnscentedKalmanFilter(plant, 1 / 24, noise, relative_noise=shares)


def test_a_digester_with_renamed_states_gives_the_same_numbers(series, tmp_path):
    y, u = series.measurements[1, :40].copy(), series.noisy_feed[1, :40]
    y[10:] *= [1, 1.6, 0.3, 0.85, 2]  # so that the filters get lost, too
    runs = []
    for plant in (adm1("pyadm1ode"), renamed(adm1("pyadm1ode"), tmp_path)):
        fused = FusedEstimator(plain_filter(plant), build_ukf(plant, seed=0))
        runs.append(fused.run(y, u))
    assert runs[1][-1].out_of_distribution and fused.state_names[0] == "state_0"
    assert_array_equal(*map(stack_estimates, runs))


def test_the_plain_filter_follows_a_digester_without_any_setting(series):
    series, ukf, runs = series[1:3].first_days(6), plain_filter(adm1("pyadm1ode")), []
    for y, u in zip(series.measurements, series.noisy_feed, strict=True):
        ukf.reset()
        runs.append(stack_estimates(ukf.run(y, u))[0])
    result = score(series, np.array(runs))
    assert result.ph_rms < 0.02 and result.overall < score(series, nominal_model(series)).overall


def test_a_belief_outside_the_limits_starts_again_also_after_loading(tmp_path):
    drift = tsfast.System(lambda x, u, p: {"x": 1}, {"x": (0, 1)})
    settings = {"x0": 0, "P0": 1e-4, "Q": 0, "recovery": {"limits": {"x": (-1, 1)}}}
    tsfast.save(UnscentedKalmanFilter(drift, 0.1, {"x": 0.01}, **settings), tmp_path / "ukf")
    states, _ = stack_estimates(tsfast.load(tmp_path / "ukf").run(-50.0 - np.arange(25)))
    assert 0.85 < states.max() < 1.3 and 0 in states[10:15]


def test_saved_files_of_the_first_format_carry_on():
    recorded = {"ukf": [0.80692157, -3.15852539], "fusion": [0.80508528, -3.17650271]}
    for kind, expected in recorded.items():
        estimate = tsfast.load(SAVED / f"{kind}.safetensors").step({"angle": 0.8}, [0.5])
        assert_allclose([estimate.t, *estimate.state], [0.4, *expected], 1e-6)
