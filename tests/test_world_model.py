"""Fitting, gating, evaluating and saving world models, on tiny environments."""

from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import tsfast
from tsfast.systems import pendulum
from tsfast.world import (
    Environment,
    Euler2D,
    GridNet,
    Layout,
    StoredTrajectories,
    WorldModel,
    animate,
    evaluate,
    fit_world_model,
    plot_front,
    plot_panels,
    rmse,
)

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
    sizes = {"widths": (16,)}
    return fit_world_model(Dye(), 200, tolerance=0.02, network=sizes, batch_size=16, **QUIET)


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
    broken = WorldModel.from_saved(dye.to_saved(), dye.env)
    broken.network.change.bias.data.fill_(np.nan)
    states, params = dye.env.sample(3, seed=0)
    out = broken.predict(states, 100, params)
    assert set(out.reason) == {"prediction not physical"}
    assert_allclose(out.state, dye.env.advance(states, 100, params))


def test_a_long_horizon_is_a_rollout_of_gated_jumps(dye):
    states, params = dye.env.sample(40, seed=0)
    path, now = dye.rollout(states, 64, 3, params, keep=0.5), states
    for k in range(3):
        out = dye.predict(now, 64, params, keep=0.5)
        assert_array_equal(path.deferred[:, k], out.deferred)
        now = out.state
    whole = dye.predict(states, 192, params, keep=0.5)
    assert_array_equal(path.state[:, -1], now)
    assert_array_equal(whole.state, now)
    assert_array_equal(whole.deferred, path.deferred.any(1))


def test_batches_of_any_size_and_kind_agree(dye):
    states, params = dye.env.sample(4100, seed=0)  # more than one piece
    out = dye.predict(states, 16, params)
    last = dye.predict(torch.tensor(states[-1]), 16, {"spread": params["spread"][-1]})
    assert_allclose(last.state.numpy(), out.state[-1], atol=1e-5)
    assert dye.predict(states[:0], 16, {"spread": 0.005}).state.shape == (0, 1, 16)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_training_in_float64(device):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("no GPU")
    env = Dye()
    network = GridNet(env.layout, widths=(8,)).double()
    world = fit_world_model(env, 40, network=network, n_calibration=50, device=device, **QUIET)
    pairs = env.pairs(20, 64, seed=0)
    later = world.predict(pairs.start, 64, pairs.params, fallback=False).state
    assert rmse(later, pairs.target).mean() < rmse(pairs.start, pairs.target).mean()
    assert WorldModel.from_saved(world.to_saved()).network.mean.dtype == torch.float64


def test_a_seed_repeats_a_fit_and_leaves_the_global_generator_alone(gas):
    before = torch.get_rng_state()
    again = fit_world_model(Euler2D(16), 10, **TINY)
    assert_array_equal(again.gate.scores, gas.gate.scores)
    assert torch.equal(torch.get_rng_state(), before)


def test_any_output_of_a_gas_network_is_made_physical(gas):
    wild = 100 * torch.randn(20, 4, 16, 16, generator=torch.Generator().manual_seed(0))
    assert gas.layout.is_physical(gas.network.constrain(wild).numpy()).all()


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
        ({"params": None}, r"missing \['spread'\]"),
        ({"params": {"spread": 0.005, "sped": 1}}, r"unknown \['sped'\]"),
        ({"params": {"spread": [0.005] * 3}}, "each of the 2 states"),
        ({"params": {"spread": np.nan}}, "must be finite"),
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
    states, params = Dye().trajectories(60, seed=0)
    with h5py.File(tmp_path / "runs.h5", "w") as file:
        file["dye/states"], file["dye/spread"] = states, params["spread"]
    stored = StoredTrajectories(tmp_path / "runs.h5", "dye/states", ["spread"], periodic=True)
    world = fit_world_model(stored, 100, **TINY)
    errors = evaluate(world, horizons=[9], n_pairs=20, baselines=False, seed=0).accuracy.rmse
    assert errors["test", 9, "one pass"] < 0.5 * errors["test", 9, "persistence"]
    with pytest.raises(ValueError, match="no solver"):
        world.predict(states[0, 0], 4, {"spread": 0.005})


def test_evaluation_and_its_pictures(gas):
    import matplotlib.pyplot as plt

    pairs = gas.env.pairs(16, 8, seed=0)
    oracle = {
        "oracle": lambda s, h, p, later: np.linalg.norm(later - gas.env.advance(s, h), axis=1)
    }
    scored = evaluate(gas, ["test"], [8], 16, ensemble=[gas], scorers=oracle, seed=0)
    accuracy, ranking = scored.accuracy.loc["test", 8], scored.ranking.loc["test", 8]
    assert accuracy.rmse["persistence"] == pytest.approx(rmse(pairs.start, pairs.target).mean())
    assert accuracy.rmse["solver"] < 1e-5 < accuracy.rmse["solver, grid ÷ 2"]
    assert (accuracy.rmse_low <= accuracy.rmse).all() and (accuracy.ms > 0).all()
    assert (ranking.auroc["oracle"], ranking.auroc["ensemble"]) == (1, 0.5)
    assert ranking.concentration["gradient"] > 2
    assert {"error head", "input noise", "local conformal", "Richardson"} < set(ranking.index)

    figure = plot_panels(gas, pairs.start[0], [4, 8], channels="energy")
    assert_allclose(figure.axes[6].images[0].get_array(), pairs.target[0, 3], rtol=1e-4)
    assert animate(gas, pairs.start[0], [1, 2]).to_jshtml().count("data:image/png") == 2
    assert plot_front(scored, horizon=8).get_ylabel() == "RMSE"
    plt.close("all")
