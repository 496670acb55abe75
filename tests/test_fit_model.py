"""`fit_model` against plants whose outputs SciPy computes."""

import warnings

import numpy as np
import pytest
from scipy import linalg, signal

import tsfast
from tsfast import Record, fit_model
from tsfast.guard import OutOfRangeWarning
from tsfast.systems.fitting.progress import Progress
from tsfast.tsdata import silverbox

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
NOISE = 0.03
POLES = np.sort(np.roots([1, -1.5, 0.8]))


def resonance(u):
    return signal.lfilter([0, 0.3, 0.1], [1, -1.5, 0.8], u, axis=0)


def saturating(u):
    return resonance(np.tanh(2 * u))


def experiment(plant=resonance, seed=0, n_rows=1500):
    rng = np.random.default_rng(seed)
    u = rng.normal(size=(n_rows + 200, 1))
    y = plant(u) + NOISE * rng.normal(size=u.shape)
    return Record({"volts": u[200:, 0]}, {"gap": y[200:, 0]}, dt=0.01)


def error(fit, record, warmup=50):
    return np.sqrt(np.mean((fit.predict(record, warmup) - record.y)[warmup:] ** 2))


def poles(fit):
    system = fit.system
    A = system.linearize(np.zeros(len(system.states)), system.input_range.mean(axis=1)).A
    return np.sort(np.linalg.eigvals(A))


@pytest.fixture(scope="module")
def network():
    return fit_model(experiment(saturating), order=2)


def test_a_linear_plant_gets_its_order_and_poles_and_no_network():
    fit = fit_model(experiment())
    assert (fit.order, fit.n_units, fit.outliers, fit.report.cautions) == (2, 0, [], [])
    assert (fit.system.input_names, fit.system.output_names) == (("volts",), ("gap",))
    assert fit.system.dt == 0.01
    np.testing.assert_allclose(poles(fit), POLES, atol=2e-3)
    assert fit.held_out["gap"] == pytest.approx(NOISE, rel=0.15)


def test_a_network_reaches_the_noise(network):
    assert network.n_units and network.linear_held_out["gap"] > 5 * NOISE
    assert error(network, experiment(saturating, 1)) < 1.15 * NOISE


def test_the_result_holds_the_run_of_its_system(network):
    (record,), system = network.records, network.system
    y = system.observe(system.simulate(network.x0[0], record.u, record.dt), record.u)
    np.testing.assert_allclose(y, network.outputs[0], atol=1e-5)
    np.testing.assert_allclose(record.y - y, network.residuals[0], atol=1e-5)


def test_wild_inputs_leave_the_states_bounded(network):
    u = 1e3 * np.random.default_rng(0).normal(size=(5000, 1))
    assert np.abs(network.system.simulate(network.x0[0], u, 0.01)).max() < 1e6


@pytest.mark.parametrize("options", [{}, {"band": 0.95}])
def test_a_network_warns_beyond_its_log(network, options):
    def driven(u):
        return Record({"volts": u}, {"gap": saturating(u)}, dt=0.01)

    strong = driven(2 * experiment(seed=1).u[:, 0])
    resonant = driven(np.sin(np.angle(POLES[1]) * np.arange(300)))  # small, but the output is not
    for record, name in [(strong, "volts"), (resonant, "predicted gap")]:
        with pytest.warns(OutOfRangeWarning, match=f"^{name} is .* the log's range") as caught:
            network.predict(record, **options)
        assert [warning.filename for warning in caught] == [__file__]

    coded = experiment(saturating, 2)
    coded.u[500] = -9999
    with warnings.catch_warnings(action="error", category=OutOfRangeWarning):
        for record in [*network.records, experiment(saturating, 1), coded]:
            network.predict(record, **options)
        fit_model(experiment(), order=2, linear=True).predict(strong, **options)


@pytest.mark.parametrize("scale, offset", [(1e-9, 0), (1e6, -1e7), (1, 101325)])
def test_units_do_not_matter(scale, offset):
    log, fresh = experiment(), experiment(seed=1)
    plain = fit_model(log, linear=True).predict(fresh)
    log, fresh = (Record(3 + r.u / scale, offset + scale * r.y, 0.01) for r in (log, fresh))
    scaled = fit_model(log, linear=True).predict(fresh)
    np.testing.assert_allclose((scaled - offset) / scale, plain, atol=0.1 * NOISE)


def test_many_lightly_damped_modes_from_periodic_records():
    rng = np.random.default_rng(0)
    true = np.exp(np.linspace(0.4, 2.6, 12) * (1j - rng.uniform(0.005, 0.02, 12)))
    A = linalg.block_diag(*([[p.real, p.imag], [-p.imag, p.real]] for p in true))
    plant = A, rng.normal(size=(24, 3)), 2e-8 * rng.normal(size=(3, 24)), np.zeros((3, 3)), 1

    def record():
        u = np.fft.irfft(np.exp(2j * np.pi * rng.random((480, 3))), 1024, axis=0)
        u = np.tile(u / u.std(), (4, 1))
        y = signal.dlsim(plant, u)[1] + 3e-6 + 2e-8 * rng.normal(size=u.shape)
        return Record(u[2048:], y[2048:], 1 / 6400)

    fit = fit_model([record() for _ in range(3)], linear=True)
    assert fit.order == 24
    np.testing.assert_allclose(poles(fit), np.sort(np.r_[true, true.conj()]), atol=1e-3)
    assert error(fit, record()) < 1.15 * 2e-8


def test_a_long_dead_time_is_kept_apart():
    def late(u):
        return resonance(np.roll(u, 60))

    fit = fit_model(experiment(late, n_rows=3000), linear=True)
    assert fit.order <= 4 and 0.58 <= fit.delay["volts"] <= 0.61
    assert error(fit, experiment(late, 1), 100) < 1.1 * NOISE


def test_an_integrator_is_not_taken_for_unstable():
    fit = fit_model(experiment(lambda u: np.cumsum(0.1 * u, axis=0)), linear=True)
    assert fit.rmse["gap"] < 1.05 * NOISE and np.abs(poles(fit)).max() == pytest.approx(1, abs=1e-4)


def test_a_drifting_sensor_is_not_learned_by_heart():
    def drifting(rng):
        u = rng.normal(size=1500)
        noise = NOISE * rng.normal(size=1500)
        noise += signal.lfilter([0.01], [1, -0.99], rng.normal(size=1500))  # a spread of 0.07
        return Record(u, resonance(u) + noise, 1)

    rng = np.random.default_rng(4)
    fit = fit_model(drifting(rng))
    assert fit.n_units == 0 and error(fit, drifting(rng)) < 0.2


def test_a_log_without_inputs():
    t = np.arange(300.0)
    y = 5 + np.exp(-0.01 * t) * np.cos(0.3 * t) + np.random.default_rng(0).normal(0, 1e-3, 300)
    fit = fit_model(Record(y=y, dt=1), linear=True)
    np.testing.assert_allclose(poles(fit), np.exp([-0.01 - 0.3j, -0.01 + 0.3j]), atol=1e-4)


@pytest.mark.parametrize("kind", ["at random", "every fifth", "a block", "lost rows", "pieces"])
def test_gaps(kind):
    log, rng, rows = experiment(), np.random.default_rng(1), np.arange(1500)
    lost = {"at random": rng.random(1500) < 0.3, "every fifth": rows % 5 > 0}
    lost = lost.get(kind, (rows > 300) & (rows < 700))
    if kind == "lost rows":
        t = 0.01 * (rows + rng.uniform(-0.05, 0.05, 1500))
        log = Record(log.u[~lost], log.y[~lost], t=t[~lost])
    elif kind == "pieces":
        log = [log[first : first + 30] for first in rows[::30]]
    else:
        log.y[lost] = np.nan
    fit = fit_model(log, linear=True)
    np.testing.assert_allclose(poles(fit), POLES, atol=5e-3)
    assert [len(y) for y in fit.outputs] == [len(record) for record in fit.records]
    assert fit.predict(fit.records[0]).shape == fit.records[0].y.shape


def test_outliers_are_set_aside_and_named():
    log = experiment()
    log.y[100::200] += 2
    log.y[7], log.u[1499] = -999, 9999
    fit = fit_model(log, linear=True)
    named = {(outlier.channel, outlier.row) for outlier in fit.outliers}
    assert named == {("volts", 1499), *(("gap", row) for row in [7, *range(100, 1500, 200)])} | (
        named & {("gap", 1499)}
    )
    np.testing.assert_allclose(poles(fit), POLES, atol=2e-3)
    assert not fit_model(log, linear=True, keep_outliers=True).outliers

    fresh = experiment(seed=1)
    fresh.y[3] = -999
    assert error(fit, fresh) < 1.1 * NOISE


def test_a_log_longer_than_the_search_looks_at():
    fit = fit_model(experiment(n_rows=160_000), order=2, linear=True)
    np.testing.assert_allclose(poles(fit), POLES, atol=2e-4)
    assert fit.rmse["gap"] == pytest.approx(NOISE, rel=0.01)


def test_limits_return_the_best_so_far():
    log = experiment(saturating)
    hurried, few = fit_model(log, time_limit=1e-6), fit_model(log, steps=3)
    assert hurried.timed_out and not few.timed_out and not few.converged
    assert max(hurried.rmse["gap"], few.rmse["gap"]) < 0.5 * log.y.std()


def test_a_slow_machine_gives_the_same_fit(monkeypatch):
    first = fit_model(experiment(saturating), order=2, steps=20)
    monkeypatch.setattr(Progress, "seconds", 1e6)
    second = fit_model(experiment(saturating), order=2, steps=20, show_bar=False)
    np.testing.assert_array_equal(first.outputs[0], second.outputs[0])


def test_an_unstable_plant_in_closed_loop_is_refused():
    rng = np.random.default_rng(0)
    setpoint = rng.normal(size=1000)
    y = signal.lfilter([0, 1], [1, -0.5], setpoint)  # x+ = 1.1 x + u under u = setpoint - 0.6 x
    with pytest.raises(ValueError, match="unstable.*size 1.(1|09)"):
        fit_model(Record(setpoint - 0.6 * y, y + 1e-3 * rng.normal(size=1000), 1), linear=True)


LOG = experiment()


@pytest.mark.parametrize(
    "records, options, message",
    [
        (LOG[:20], {}, "too short: 'gap' has 20"),
        (LOG[:100], {"order": 30}, "too short"),
        ([LOG[k : k + 1] for k in range(100)], {}, "too short"),
        (Record({"a": LOG.u[:, 0], "b": np.full(1500, 0.1)}, LOG.y, 1), {}, "'b' never moves"),
        (Record(np.c_[LOG.u, 2 * LOG.u], LOG.y, 1), {}, "never move apart"),
        (Record(LOG.u, np.nan * LOG.y, 1), {}, "no measurements"),
        ([LOG, LOG[::2]], {}, "one sample time"),
        (Record(LOG.u, LOG.y, t=np.cumsum(np.abs(LOG.u[:, 0]))), {}, "one sample time"),
        (LOG, {"order": 0}, "order"),
        (LOG, {"order": 49}, "at most 48"),
    ],
)
def test_refusals(records, options, message):
    with pytest.raises(ValueError, match=message):
        fit_model(records, **options)


def test_a_saved_fit_predicts_the_same(network, tmp_path):
    tsfast.save(network, tmp_path / "fit.safetensors")
    loaded, fresh = tsfast.load(tmp_path / "fit.safetensors"), experiment(saturating, 1)
    np.testing.assert_array_equal(loaded.predict(fresh), network.predict(fresh))
    assert repr(loaded) == repr(network)


def test_a_filter_takes_the_system(network):
    fresh = experiment(saturating, 1, 400)
    ukf = tsfast.observer.UnscentedKalmanFilter(network.system, 0.01, {"gap": NOISE})
    states = np.array([ukf.step(y, u).state for y, u in zip(fresh.y, fresh.u, strict=True)])
    misses = network.system.observe(states, fresh.u) - saturating(fresh.u)
    assert misses[100:].std() < 0.8 * NOISE


def test_casadi_and_a_surrogate_take_the_system(network):
    pytest.importorskip("casadi")
    system, x, u = network.system, network.states[0][100], network.records[0].u[100]
    following = network.states[0][101]
    step = tsfast.export.to_casadi(system)
    np.testing.assert_allclose(step(x, u).full()[:, 0], following, atol=1e-5)
    surrogate = tsfast.fit_surrogate(system, 0.01, steps=200, show_bar=False)
    assert (
        np.abs(np.asarray(surrogate.step(x, u)) - following).max()
        < 0.5 * np.abs(following - x).max()
    )


@pytest.mark.recordings
def test_silverbox_on_the_end_of_its_training_record():
    (whole,) = silverbox()["train"]
    assert error(fit_model(whole[:8000], order=2, steps=100), whole[-8000:]) < 0.4e-3
