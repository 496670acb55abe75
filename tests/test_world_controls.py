"""World models with inputs and geometry."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import tsfast
from tsfast.world import (
    Environment,
    GridNet,
    Layout,
    SystemEnvironment,
    VectorNet,
    WorldModel,
    fit_world_model,
    rmse,
)

QUIET = {"seed": 0, "show_bar": False}


class Kettle(Environment):
    def __init__(self):
        layout = Layout(("heat",), params={"loss": (0.05, 0.2)}, inputs={"power": (0, 1)})
        super().__init__(layout, n_frames=20)

    def start(self, n, rng, split):
        return rng.uniform(0, 1, (n, 1)), self.draw_params(n, rng, split)

    def evolve(self, heat, params, frames):
        power = params["power"][:, None]
        return power + (heat - power) * np.exp(-params["loss"][:, None] * frames)


def exact(heat, loss, power):
    keeps, lags = np.exp(-loss)[:, None], np.arange(power.shape[1])[::-1]
    return heat * keeps ** len(lags) + (power * keeps**lags * (1 - keeps)).sum(1, keepdims=True)


@pytest.fixture(scope="module")
def kettle():
    options = {"network": {"hidden_size": 32, "depth": 2}, "batch_size": 64, "max_horizon": 16}
    return fit_world_model(Kettle(), 400, tolerance=0.02, **options, **QUIET)


def test_pairs_and_advance_follow_the_inputs():
    pairs = Kettle().pairs(50, [3, 24], seed=0)
    assert 0.4 < np.mean(np.ptp(pairs.params["power"], axis=1) > 0) < 0.8
    for h in (3, 24):
        own = pairs[pairs.horizon == h]
        loss, power = own.params["loss"], own.params["power"][:, :h]
        assert_allclose(own.target, exact(own.start, loss, power))
        for inputs in (power[..., None], {"power": power}):
            assert_allclose(
                Kettle().advance(own.start, h, {"loss": loss}, inputs=inputs), own.target
            )


def test_the_network_knows_when_an_input_acts(kettle):
    early = np.repeat([[0.9, 0.1], [0.1, 0.9]], 8, axis=1)
    heat, loss = np.full((2, 1), 0.5), np.full(2, 0.15)
    out = kettle.predict(heat, 16, {"loss": loss}, False, inputs=early[..., None])
    assert_allclose(out.state, exact(heat, loss, early), atol=0.03)
    assert (out.score < 0.03).all()


@pytest.mark.parametrize("horizon", [1, 7, 16])
def test_the_gate_keeps_to_its_risk_under_inputs(kettle, horizon):
    pairs = kettle.env.pairs(1000, horizon, seed=1)
    out = kettle.predict(pairs.start, horizon, pairs.params)
    assert (rmse(out.state, pairs.target) > 0.02).mean() < 0.06
    assert out.deferred.mean() < 0.5


@pytest.mark.parametrize("tolerance, error", [(1e-9, 1e-9), (0.05, 0.08)])
def test_a_rollout_reads_on_through_the_inputs(kettle, tolerance, error):
    power = np.random.default_rng(0).uniform(size=(6, 12)).repeat(5, axis=1)
    heat, loss = np.full((6, 1), 0.5), np.full(6, 0.1)
    options = {"inputs": power[..., None], "tolerance": tolerance}
    out = kettle.rollout(heat, 20, 3, {"loss": loss}, **options)
    for k in range(3):
        assert_allclose(out.state[:, k], exact(heat, loss, power[:, : 20 * (k + 1)]), atol=error)


def test_one_frame_out_of_range_goes_to_the_solver(kettle):
    power = np.full((2, 8, 1), 0.5)
    power[1, 5] = 3
    out = kettle.predict([[0.5], [0.5]], 8, {"loss": 0.1}, inputs=power, tolerance=1)
    assert out.deferred.tolist() == [False, True]


@pytest.mark.parametrize(
    "inputs, message",
    [
        (None, r"inputs \['power'\] are missing"),
        (np.zeros((2, 7, 1)), r"\[batch, 8, 1\], a row for each frame"),
        (np.zeros((2, 8, 2)), "must have shape"),
        (np.zeros((3, 8, 1)), "each of the 2 states"),
        (np.full((8, 1), np.nan), "'power'.* is nan"),
        ({"powder": np.zeros(8)}, "unknown name 'powder'"),
    ],
)
def test_bad_inputs_are_named(kettle, inputs, message):
    for call in (kettle.predict, kettle.one_pass, kettle.env.advance):
        with pytest.raises(ValueError, match=message):
            call(np.ones((2, 1)), 8, {"loss": 0.1}, inputs=inputs)


def test_inputs_and_the_speed_verdict_are_saved(kettle, tmp_path):
    tsfast.save(kettle, path := tmp_path / "kettle.safetensors")
    loaded, pairs = tsfast.load(path, env=Kettle()), kettle.env.pairs(9, 40, seed=0)
    states = (world.predict(pairs.start, 40, pairs.params).state for world in (kettle, loaded))
    assert_array_equal(*states)
    for loaded.speedup in (0.3, 3):
        assert ("the solver is faster" in repr(loaded.report)) == (loaded.speedup < 1)


def tank(**declared):
    def filling(x, u, p):
        return {"level": u.inflow - x.level}

    return tsfast.System(filling, {"level": (0, 1)}, {"inflow": (0, 1)}, **declared)


def test_a_systems_pairs_go_on_with_its_scenarios():
    def ramps(n, rng):
        return np.zeros((n, 1)), np.tile(np.linspace(0, 1, 101)[:, None], (n, 1, 1)), None

    pairs = SystemEnvironment(tank(scenarios=ramps), 0.1).pairs(40, 8, seed=0)
    inflow = pairs.params["inflow"]
    assert_allclose(inflow, np.minimum(inflow[:, :1] + np.arange(8) / 100, 1))
    assert_allclose(pairs.target, exact(pairs.start, np.full(40, 0.1), inflow), atol=1e-5)


def test_a_network_that_takes_inputs_as_parameters_keeps_its_system(kettle):
    env = SystemEnvironment(tank(), 0.1)
    world = WorldModel(VectorNet(env.layout.held(), 8, 4, 1), env, kettle.envelope)
    world.calibrate(1e-9, n_pairs=50, seed=0)
    out = world.predict([0.0], 8, {"inflow": 1})
    assert out.state == pytest.approx(1 - np.exp(-0.8), rel=1e-5)


@pytest.mark.parametrize("periodic", [(True, False), (False, True), (False, False), (True, True)])
def test_each_axis_wraps_as_declared(periodic):
    network = GridNet(Layout(("a",), (24, 24), periodic=periodic), widths=(4,))
    state = torch.zeros(2, 1, 24, 24)
    state[1, 0, 0, 0] = 1
    quiet, poked = network.features(state, torch.ones(2), torch.empty(2, 0))
    felt = (poked - quiet).abs().sum(0) > 1e-6
    assert (felt[-1, 0], felt[0, -1]) == periodic


def test_periodic_needs_one_flag_for_each_axis():
    for periodic in [(True,), (True, False, True), "x"]:
        with pytest.raises(ValueError, match="one such for each axis"):
            Layout(("a",), (8, 8), periodic=periodic)


class Ring(Environment):
    """A heater at a fixed place, and a cooling that differs from run to run but not in time."""

    def __init__(self):
        super().__init__(Layout(("heat", "cooling"), (32,), periodic=True, fixed=("cooling",)), 1)
        self.x = np.arange(32) / 32

    def start(self, n, rng, split):
        return 0.3 * np.sin(2 * np.pi * (self.x + rng.random((n, 2, 1)))), {}

    def evolve(self, states, params, frames):
        heater = np.exp(-(((self.x - 0.3) / 0.08) ** 2))
        states[:, 0] += 0.1 * frames * (heater - 0.2 * states[:, 1])
        return states


def test_a_fixed_heater_is_learned_and_a_fixed_field_kept():
    options = {"network": {"widths": (16,)}, "n_calibration": 50, "max_horizon": 8}
    world = fit_world_model(Ring(), 250, **options, **QUIET)
    pairs = world.env.pairs(50, 8, seed=0)
    later = world.one_pass(pairs.start.astype("f4"), 8)
    assert rmse(later, pairs.target).mean() < 0.1 * rmse(pairs.start, pairs.target).mean()
    assert_array_equal(later[:, 1], pairs.start[:, 1].astype("f4"))
