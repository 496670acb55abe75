"""Fitting, gating and saving world models, on tiny environments."""

from copy import deepcopy
from dataclasses import replace
from functools import cache
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import tsfast
from tsfast.systems import pendulum
from tsfast.world import (
    Ball3D,
    BallNet,
    Environment,
    Euler2D,
    GasNet,
    GridNet,
    IdealGas,
    Layout,
    StoredTrajectories,
    SystemEnvironment,
    VectorNet,
    WorldLearner,
    evaluate,
    fit_world_model,
    rmse,
)
from tsfast.world.metrics import auroc, top_share
from tsfast.world.physics import is_physical

SAVED = Path(__file__).resolve().parents[1] / "test_data" / "saved" / "v1"
QUIET = {"seed": 0, "show_bar": False}
TINY = {"network": {"widths": (8, 8)}, "n_calibration": 50, **QUIET}


class Dye(Environment):
    """Dye that spreads around a ring, solved exactly in Fourier space."""

    def __init__(self, n=16):
        layout = Layout(("dye",), (n,), {"spread": (0.002, 0.01)}, ("dye",), periodic=True)
        super().__init__(layout, n_frames=10)

    def start(self, n, rng, split):
        angle = np.linspace(0, 2 * np.pi, self.layout.grid[0], endpoint=False)
        height, phase = rng.uniform(size=(2, n, 1, 1))
        return 1 + height * np.sin(2 * angle + 7 * phase), self.draw_params(n, rng, split)

    def evolve(self, states, params, frames):
        modes = np.fft.rfft(states)
        decay = params["spread"][:, None, None] * frames * np.arange(modes.shape[-1]) ** 2
        return np.fft.irfft(modes * np.exp(-decay))


@pytest.fixture(scope="module")
def dye():
    options = {"network": {"widths": (16,)}, "batch_size": 16, "error_map": "error head"}
    return fit_world_model(Dye(), 200, tolerance=0.02, **options, **QUIET)


@pytest.fixture(scope="module")
def gas():
    return fit_world_model(Euler2D(16), 10, **TINY)


@pytest.mark.parametrize("horizon", [1, 3, 24, 64, 150])
def test_every_horizon_is_learned(dye, horizon):
    pairs = dye.env.pairs(100, horizon, seed=0)
    out = dye.predict(pairs.start, horizon, pairs.params, fallback=False)
    still = rmse(pairs.start, pairs.target).mean()
    assert rmse(out.state, pairs.target).mean() < max(0.3 * still, 0.01)
    assert_allclose(out.score, out.error_map.mean(1), rtol=1e-5)
    assert not out.deferred.any()


@pytest.mark.parametrize("horizon", [5, 32, 64])
def test_the_gate_keeps_to_its_risk(dye, horizon):
    pairs = dye.env.pairs(2000, horizon, seed=0)
    alone = rmse(dye.one_pass(pairs.start, horizon, pairs.params), pairs.target)
    tolerance = np.quantile(alone, 0.7)
    out = dye.predict(pairs.start, horizon, pairs.params, tolerance=tolerance, risk=0.1)
    assert (rmse(out.state, pairs.target) > tolerance).mean() < 0.11
    assert_allclose(out.state[out.deferred], pairs.target[out.deferred])
    assert 0.15 < out.deferred.mean() < 0.95


@pytest.mark.parametrize(("horizon", "n_jumps"), [(1, 16), (4, 16), (10, 7), (64, 3)])
def test_the_risk_is_that_of_a_whole_rollout(dye, horizon, n_jumps):
    states, params = dye.env.sample(1000, seed=0)
    truth = np.stack(
        [dye.env.advance(states, horizon * (k + 1), params) for k in range(n_jumps)], 1
    )

    def worst(out):
        return np.sqrt(np.square(out.state - truth).mean((2, 3))).max(1)

    tolerance = np.quantile(worst(dye.rollout(states, horizon, n_jumps, params, False)), 0.6)
    out = dye.rollout(states, horizon, n_jumps, params, tolerance=tolerance, risk=0.1)
    assert (worst(out) > tolerance).mean() < 0.11
    lenient = dye.rollout(states, horizon, n_jumps, params, tolerance=5 * tolerance, risk=0.1)
    assert lenient.deferred.mean() < 0.5


def test_a_rollout_longer_than_any_in_calibration_is_the_solver_s(dye):
    states, params = dye.env.sample(5, seed=0)
    for horizon, n_jumps in (2, 17), (64, 5):
        out = dye.rollout(states, horizon, n_jumps, params, tolerance=1e6)
        assert out.deferred.all() and "max_jumps" in out.reason[0, 0]
    longer = deepcopy(dye)
    longer.calibrate(1e6, n_pairs=50, seed=0, max_jumps=20)
    assert not longer.rollout(states, 2, 17, params).deferred.all()


def test_a_drifting_total_goes_to_the_solver(dye):
    leaky = deepcopy(dye)
    leaky.network.change.bias.data -= 0.1
    states, params = dye.env.sample(20, seed=0)
    out = leaky.predict(states, 8, params)
    assert out.deferred.all() and (out.reason == "a conserved total drifts").mean() > 0.9


def test_an_unfamiliar_shape_of_ordinary_size_goes_to_the_solver(dye):
    angle = np.linspace(0, 2 * np.pi, 16, endpoint=False)
    shapes = np.array([np.sin(angle), np.sin(3 * angle), np.sign(np.sin(angle + 0.1))])
    out = dye.predict(1 + 0.6 * shapes[:, None], 16, {"spread": 0.005}, tolerance=1e6)
    assert set(out.reason) == {"state outside the training range"}
    assert (
        dye.predict(dye.env.sample(1000, seed=0)[0], 16, {"spread": 0.005}).deferred.mean() < 0.05
    )


def test_the_head_maps_in_one_pass_and_ranks_the_errors(dye, monkeypatch):
    passes, read = [], GridNet.read
    monkeypatch.setattr(GridNet, "read", lambda *args: passes.append(1) or read(*args))
    pairs = dye.env.pairs(500, 64, seed=0)
    out = dye.predict(pairs.start, 64, pairs.params, fallback=False)
    errors = abs(out.state - pairs.target).mean((1, 2))
    assert (dye.error_map, len(passes)) == ("error head", 1)
    assert np.median(out.score / errors) == pytest.approx(1, abs=0.4)
    assert auroc(out.score, top_share(errors, 0.25)) > 0.8


def test_a_head_that_ranks_badly_gives_way_to_step_doubling():
    ball = tsfast.pretrained("ball3d")
    ball.network.error_head.out.weight.data.zero_()
    ball.calibrate(0.08, n_pairs=100, seed=0, max_jumps=1)
    assert ball.error_map == "step doubling"


def test_the_keep_fraction_is_kept(dye):
    states, params = dye.env.sample(2000, seed=0)
    deferred = dye.predict(states, 64, params, keep=0.75).deferred
    assert deferred.mean() == pytest.approx(0.25, abs=0.06)


def test_untrained_cases_go_to_the_solver_whatever_the_score(dye):
    states, params = dye.env.sample(3, seed=0)
    params["spread"][0], states[1] = 0.011, states[1] + 1
    out = dye.predict(states, 8, params, tolerance=1e6)
    assert [reason.split(" ")[0] for reason in out.reason] == ["parameters", "state", ""]
    assert_array_equal(out.state[:2], dye.env.advance(states, 8, params)[:2])


def test_a_prediction_that_is_not_finite_goes_to_the_solver(dye):
    broken = deepcopy(dye)
    broken.network.change.bias.data.fill_(np.nan)
    states, params = dye.env.sample(3, seed=0)
    out = broken.predict(states, 100, params)
    assert set(out.reason) == {"prediction not physical"}
    assert_allclose(out.state, dye.env.advance(states, 100, params))


def test_a_rollout_is_the_network_s_or_the_solver_s_all_the_way(dye):
    states, params = dye.env.sample(40, seed=0)
    path, whole = (
        dye.rollout(states, 64, 3, params, keep=0.5),
        dye.predict(states, 192, params, keep=0.5),
    )
    assert 0 < whole.deferred.mean() < 1
    alone = states
    for k in range(3):
        alone, exact = (
            dye.one_pass(alone, 64, params),
            dye.env.advance(states, 64 * (k + 1), params),
        )
        assert_array_equal(path.deferred[:, k], whole.deferred)
        assert_allclose(path.state[whole.deferred, k], exact[whole.deferred], rtol=1e-12)
        assert_allclose(path.state[~whole.deferred, k], alone[~whole.deferred], atol=1e-5)
    assert_allclose(whole.state, path.state[:, -1])


def test_batches_of_any_size_and_kind_agree(dye):
    states, params = dye.env.sample(4100, seed=0)  # more than one piece
    out = dye.predict(states, 16, params)
    last = dye.predict(torch.tensor(states[-1]), 16, {"spread": params["spread"][-1]})
    assert_allclose(last.state.numpy(), out.state[-1], atol=1e-5)
    assert dye.predict(states[:0], 16, {"spread": 0.005}).state.shape == (0, 1, 16)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_training_in_float64(device, tmp_path):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("no GPU")
    env = Dye()
    network = GridNet(env.layout, widths=(8,)).double()
    world = fit_world_model(env, 40, network=network, n_calibration=50, device=device, **QUIET)
    pairs = env.pairs(20, 64, seed=0)
    later = world.predict(pairs.start, 64, pairs.params, fallback=False).state
    assert rmse(later, pairs.target).mean() < rmse(pairs.start, pairs.target).mean()
    tsfast.save(world, path := tmp_path / "world.safetensors")
    assert_array_equal(
        tsfast.load(path).one_pass(pairs.start, 64, pairs.params),
        world.to("cpu").one_pass(pairs.start, 64, pairs.params),
    )


def test_a_seed_repeats_a_fit_and_leaves_the_global_generator_alone(gas):
    before = torch.get_rng_state()
    again = fit_world_model(Euler2D(16), 10, coarse=gas.network.coarse, **TINY)
    assert_array_equal(again.gate.scores, gas.gate.scores)
    assert torch.equal(torch.get_rng_state(), before)


def test_any_output_of_a_gas_network_is_made_physical(gas):
    wild = 100 * torch.randn(20, 4, 16, 16, generator=torch.Generator().manual_seed(0))
    assert is_physical(gas.env, gas.network.constrain(wild).numpy()).all()


def test_periodic_padding_has_the_same_gradient_in_training():
    network = GridNet(Layout(("a",), (6, 4), periodic=True), widths=(3, 3, 3)).double()
    state, gradients = torch.linspace(0, 9, 24).double().sin().reshape(1, 1, 6, 4), []
    for training in (True, False):
        features = network.train(training).features(state, state.new_ones(1), state.new_ones(1, 0))
        gradients += torch.autograd.grad(features.square().sum(), network.stem.weight)
    assert torch.allclose(*gradients)


def spoiled(states, channel, value):
    states[1, channel, 2, 3] = value
    return states


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda s: s[:, :, :8, :8], r"shape \[batch, 4, 16, 16\]"),
        (lambda s: s.transpose(0, 2, 3, 1), "swapped"),
        (lambda s: spoiled(s, 1, np.nan), r"'momentum_x' is NaN .* state 1 at cell \[2, 3\]"),
        (lambda s: spoiled(s, 0, -1), "'density' is negative"),
        (lambda s: spoiled(s, 1, 1e3), "pressure is not positive"),
    ],
)
def test_bad_states_are_named(gas, change, message):
    for call in (gas.predict, gas.one_pass, gas.env.advance):
        with pytest.raises(ValueError, match=message):
            call(change(gas.env.sample(2, seed=0)[0]), 4)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        *[({"horizon": h}, "positive whole number") for h in (0, -4, 2.5, np.nan, 10**9, "8")],
        ({"params": None}, r"missing; expected values for \['spread'\]"),
        ({"params": {"spread": 0.005, "sped": 1}}, "unknown name 'sped'"),
        ({"params": {"spread": [0.005] * 3}}, "each of the 2 states"),
        ({"params": {"spread": np.nan}}, "'spread'.* is nan"),
        ({"risk": 5}, "between 0 and 1"),
        ({"risk": 1e-4}, "calibrate on more"),
        ({"tolerance": -1}, "tolerance must be a positive"),
        ({"keep": 0.5, "risk": 0.1}, "either keep"),
    ],
)
def test_bad_arguments_are_named(dye, arguments, message):
    with pytest.raises(ValueError, match=message):
        dye.predict(np.ones((2, 1, 16)), **{"horizon": 4, "params": {"spread": 0.005}} | arguments)


def assert_same_predictions(first, second, **options):
    states, params = first.env.sample(30, seed=0)
    ours, theirs = (world.predict(states, 24, params, **options) for world in (first, second))
    for name, value in vars(ours).items():
        assert_array_equal(getattr(theirs, name), value)


def test_bundled_environments_and_systems_are_saved_whole(gas, tmp_path):
    system = pendulum()
    vary = {name: (value / 2, value) for name, value in system.params.items()}
    swing = fit_world_model(system, 5, dt=0.02, vary=vary, n_calibration=50, batch_size=8, **QUIET)
    for world in (gas, swing):
        tsfast.save(world, tmp_path / "world.safetensors")
        assert_same_predictions(world, tsfast.load(tmp_path / "world.safetensors"))


def test_an_own_simulator_comes_back_through_env(dye, tmp_path):
    tsfast.save(dye, path := tmp_path / "dye.safetensors")
    assert_same_predictions(dye, tsfast.load(path, env=Dye()))
    assert_same_predictions(dye, tsfast.load(path), fallback=False)
    with pytest.raises(ValueError, match="fallback=False"):
        tsfast.load(path).predict(np.ones((1, 16)), 4, {"spread": 0.005})
    with pytest.raises(ValueError, match="channels, grid and parameters"):
        tsfast.load(path, env=Dye(32))


def test_a_version_1_file_gives_its_recorded_numbers():
    world = tsfast.load(SAVED / "world-model.safetensors")
    out = world.predict(
        world.env.quadrants([(1, 0.2, 0, 1), (0.5, 0, 0, 0.4)] * 2), 16, None, False
    )
    recorded = [0.531641, -0.00321155, -0.00071942, 1.10811, 0.0607359]
    assert_allclose([*out.state[:, 3, 4], out.score], recorded, rtol=1e-4)


def test_stored_trajectories_train_a_model_without_a_solver(tmp_path):
    states, params = Dye().trajectories(150, seed=0)
    with h5py.File(tmp_path / "runs.h5", "w") as file:
        file["dye/states"], file["dye/spread"] = states, params["spread"]
    stored = StoredTrajectories(tmp_path / "runs.h5", "dye/states", ["spread"], periodic=True)
    world = fit_world_model(stored, 100, **TINY)
    errors = evaluate(world, horizons=[9], n_pairs=20, baselines=False, seed=0).accuracy.rmse
    assert errors["test", 9, "one pass"] < 0.5 * errors["test", 9, "persistence"]
    with pytest.raises(ValueError, match="no solver"):
        world.predict(states[0, 0], 4, {"spread": 0.005})


@pytest.mark.parametrize("steps", [1, 101, 251])
def test_steps_are_exact(steps, monkeypatch):
    taken, train_step = [], WorldLearner.train_step
    monkeypatch.setattr(
        WorldLearner, "train_step", lambda *args: taken.append(1) or train_step(*args)
    )
    sizes = {"hidden_size": 4, "depth": 1}
    fit_world_model(pendulum(), steps, 0.02, network=sizes, batch_size=2, max_horizon=2, **QUIET)
    assert len(taken) == steps


class Rescaled(Environment):
    """Another environment, with its states and parameters in other units."""

    def __init__(self, inner, unit, zero):
        self.inner, self.unit, self.zero, layout = inner, unit, zero, inner.layout
        params = {name: zero + unit * np.array(ends) for name, ends in layout.params.items()}
        super().__init__(replace(layout, params=params), inner.n_frames)

    def start(self, n, rng, split):
        states, params = self.inner.start(n, rng, split)
        return self.zero + self.unit * states, {
            k: self.zero + self.unit * v for k, v in params.items()
        }

    def evolve(self, states, params, frames):
        params = {name: (values - self.zero) / self.unit for name, values in params.items()}
        later = self.inner.evolve((states - self.zero) / self.unit, params, frames)
        return self.zero + self.unit * later


class Cooling(Environment):
    """A body that cools into a bath that starts at 0, beside a channel that never moves."""

    def __init__(self):
        super().__init__(Layout(("body", "bath", "still"), params={"rate": (1, 2)}), n_frames=1)

    def start(self, n, rng, split):
        return rng.uniform(-1, 1, (n, 1)) * [1, 0, 0], self.draw_params(n, rng, split)

    def evolve(self, states, params, frames):
        flow = (states[:, 0] - states[:, 1]) * (1 - np.exp(-0.01 * params["rate"] * frames)) / 2
        return states + flow[:, None] * [-1, 1, 0]


class Swell(Dye):
    """The same waves with no meaning in their zero: no positive channel, no wide range."""

    def __init__(self):
        super().__init__()
        self.layout = replace(self.layout, params={"spread": (0.004, 0.01)}, positive=())


@cache
def fitted_in_units(kind, unit, zero):
    """The model, and its RMSE and tolerance in the plain units."""
    env = Rescaled(kind(), unit, zero)
    sizes = {"widths": (16,)} if env.layout.grid else {"hidden_size": 16, "depth": 1}
    world = fit_world_model(env, 150, network=sizes, batch_size=32, n_calibration=50, **QUIET)
    pairs = env.pairs(200, 64, seed=0)
    error = rmse(world.one_pass(pairs.start, 64, pairs.params), pairs.target).mean()
    assert error < 0.2 * rmse(pairs.start, pairs.target).mean()
    return world, error / unit, world.gate.tolerance / unit


@pytest.mark.parametrize("kind", [Cooling, Swell])
@pytest.mark.parametrize(("unit", "zero"), [(1e-9, 0), (1e-30, 0), (1, 1e5), (1, 1e9)])
def test_training_does_not_depend_on_units_or_offsets(kind, unit, zero, tmp_path):
    world, error, tolerance = fitted_in_units(kind, unit, zero)
    _, plain_error, plain_tolerance = fitted_in_units(kind, 1, 0)
    assert error < 1.3 * plain_error
    assert tolerance == pytest.approx(plain_tolerance, rel=1e-3)

    states, params = world.env.sample(1, seed=0)
    assert world.predict(states + 3 * unit, 8, params).reason[0].startswith("state outside")
    params = {name: ends[1] + 0.01 * unit for name, ends in world.layout.params.items()}
    assert world.predict(states, 8, params).reason[0].startswith("parameters outside")
    tsfast.save(world, path := tmp_path / "world.safetensors")
    assert_same_predictions(world, tsfast.load(path, env=world.env))


def test_a_checkpoint_resumes_without_a_seed_but_not_on_other_data(tmp_path):
    options = TINY | {"seed": None, "checkpoint": tmp_path / "checkpoint.safetensors"}
    first, again = (fit_world_model(Dye(), 3, **options) for _ in range(2))
    torch.testing.assert_close(first.network.state_dict(), again.network.state_dict())
    with pytest.raises(ValueError, match="data"):
        fit_world_model(Rescaled(Dye(), 2, 0), 3, **options)


def test_an_untrained_network_is_scaled_and_a_trained_one_keeps_its_scale():
    env = Rescaled(Dye(), 1e-9, 0)
    network = GridNet(env.layout, widths=(4,))
    fit_world_model(env, 1, network=network, n_calibration=50, **QUIET)
    assert (spread := network.scaler.std.item()) == pytest.approx(3.5e-10, rel=0.2, abs=0)
    fit_world_model(env, 1, network=network, n_calibration=50, seed=1, show_bar=False)
    assert network.scaler.std.item() == spread


class CappedNet(GridNet):
    def constrain(self, state):
        return state.clamp(0.5, 1.5)


class CappedDye(Dye):
    def network(self, **sizes):
        return CappedNet(self.layout, **sizes)

    def faults(self, states):
        yield from super().faults(states)
        yield "the dye is saturated", states[:, 0] > 2.5


def test_an_own_network_and_own_faults_come_back_through_env(tmp_path):
    world = fit_world_model(CappedDye(), 5, **TINY)
    tsfast.save(world, path := tmp_path / "dye.safetensors")
    again = tsfast.load(path, env=CappedDye())
    assert_same_predictions(world, again, fallback=False)
    assert again.one_pass(np.full((1, 16), 2.0), 4, {"spread": 0.005}).max() == 1.5
    with pytest.raises(ValueError, match=r"saturated in state 0 at cell \[0\]"):
        again.predict(np.full((1, 16), 3.0), 4, {"spread": 0.005})
    for env in (None, Dye()):
        with pytest.raises(ValueError, match="CappedNet, which is your own code"):
            tsfast.load(path, env=env)


def test_a_prediction_with_a_declared_fault_goes_to_the_solver(dye):
    wrong = deepcopy(dye)
    wrong.env = CappedDye()
    wrong.network.change.bias.data.fill_(20)
    states, params = dye.env.sample(3, seed=0)
    assert set(wrong.predict(states, 8, params).reason) == {"prediction not physical"}


def test_only_the_ball_s_own_flight_gets_its_network():
    class Fast(Ball3D):
        def start(self, n, rng, split):
            raise NotImplementedError

    class Dragged(Ball3D):
        def evolve(self, states, params, frames):
            raise NotImplementedError

    assert (type(Fast().network()), type(Dragged().network())) == (BallNet, VectorNet)


def test_a_system_s_scenarios_decide_where_it_is_trained(tmp_path):
    def draining(n, rng):
        return np.full((n, 1), 2.0), np.zeros((n, 11, 0)), {"rate": rng.uniform(0.4, 0.6, n)}

    def tank(x, u, p):
        return {"level": -p.rate * x.level}

    system = tsfast.System(
        tank, {"level": (0, 100)}, {}, {"rate": 9}, positive=["level"], scenarios=draining
    )
    world = fit_world_model(system, 5, 0.1, n_calibration=50, batch_size=32, **QUIET)
    levels, params = world.env.sample(200, seed=0)
    samples = -np.log(levels[:, 0] / 2) / params["rate"] / 0.1
    assert_allclose(samples, samples.round(), atol=1e-3)
    assert set(samples.round()) == set(range(11))
    assert world.layout.positive == ("level",)
    assert_array_equal(world.env.from_first_moments().sample(5, seed=0)[0], 2)
    assert len(world.gate.others) == 2  # between the rungs, and from the first moments
    far_off = world.predict([50.0], 10, {"rate": 0.5})
    assert far_off.reason == "state outside the training range"
    assert far_off.state == pytest.approx(50 * np.exp(-0.5), rel=1e-5)

    tsfast.save(world, path := tmp_path / "tank.safetensors")
    assert_same_predictions(world, tsfast.load(path))
    with pytest.raises(ValueError, match="cannot hold this system's scenarios"):
        tsfast.load(path).calibrate()
    assert_array_equal(
        tsfast.load(path, env=SystemEnvironment(system, 0.1)).env.sample(200, seed=0)[0], levels
    )


def test_stored_runs_of_a_gas_get_its_physics(tmp_path):
    class Runs(IdealGas, StoredTrajectories):
        pass

    states, _ = Euler2D(8).trajectories(3, seed=0)
    states[:, 5, 1, 2, 3] = 1e3
    with h5py.File(tmp_path / "runs.h5", "w") as file:
        file["states"] = states
    assert type((runs := Runs(tmp_path / "runs.h5")).network()) is GasNet
    with pytest.raises(ValueError, match=r"pressure .* trajectory \d, frame 5 at cell \[2, 3\]"):
        runs.trajectories(1)
