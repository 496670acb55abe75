"""A coarse solver with a learned correction, on a simulator that is not bundled."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import tsfast
from tsfast.world import Environment, Euler2D, GridNet, Layout, fit_world_model, rmse
from tsfast.world.coarse import coarse_advance

OPTIONS = {"network": {"widths": (16,)}, "max_horizon": 16, "batch_size": 16, "n_calibration": 50}
OPTIONS |= {"seed": 0, "show_bar": False}


class Belt(Environment):
    """Heaps that a belt carries around a ring at a steered speed, by an upwind scheme."""

    def __init__(self, n=64):
        layout = Layout(("height",), (n,), inputs={"speed": (0.3, 0.9)}, periodic=True)
        super().__init__(layout, n_frames=8)
        self.x = (np.arange(n) + 0.5) / n

    def start(self, n, rng, split):
        places, widths = rng.uniform((0, 0.1), (1, 0.3), (n, 1, 1, 2)).transpose(3, 0, 1, 2)
        return 1.0 * ((self.x - places) % 1 < widths), {}

    def evolve(self, heights, params, frames):
        share = params["speed"][:, None, None] * len(self.x) / 64
        for _ in range(frames):
            heights = heights + share * (np.roll(heights, 1, -1) - heights)
        return heights

    def coarsened(self, factor):
        return type(self)(len(self.x) // factor)


@pytest.fixture(scope="module")
def belt():
    return fit_world_model(Belt(), 200, coarse=2, lr=4e-3, **OPTIONS)


def test_the_correction_beats_the_coarse_solver_and_the_plain_network(belt):
    pairs = belt.env.pairs(100, 16, seed=0)
    case, plain = (
        (pairs.start, 16, pairs.params),
        fit_world_model(Belt(), 200, coarse=False, **OPTIONS),
    )
    rivals = coarse_advance(belt.env, 2, *case), plain.one_pass(*case)
    error = rmse(belt.one_pass(*case), pairs.target).mean()
    assert all(error < 0.7 * rmse(rival, pairs.target).mean() for rival in rivals)


def test_the_trial_turns_down_a_coarse_solver_that_is_of_no_use():
    class Jammed(Belt):
        def evolve(self, heights, params, frames):
            return super().evolve(heights, params, frames) + 50 * (len(self.x) < 64)

    assert fit_world_model(Jammed(), 20, **OPTIONS).network.coarse == 0


def test_a_state_that_breaks_the_coarse_solver_goes_to_the_solver(belt, monkeypatch):
    states, params = belt.env.sample(6, seed=0)
    coarse, first = belt.network.coarse_solver.env, states[0].reshape(1, 32, 2).mean(2)

    def evolve(heights, params, frames):
        broken = np.isclose(heights, first, atol=1e-5).all((1, 2), keepdims=True)
        return np.where(broken, np.nan, Belt.evolve(coarse, heights, params, frames))

    sound = belt.predict(states, 8, params, tolerance=1e6)
    monkeypatch.setattr(coarse, "evolve", evolve)
    out = belt.predict(states, 8, params, tolerance=1e6)
    assert out.reason[0] == "prediction not physical"
    assert_allclose(out.state[0], belt.env.advance(states, 8, params)[0])
    assert_allclose(out.state[1:], sound.state[1:], atol=1e-6)


def test_a_file_needs_its_simulator_back(belt, tmp_path):
    tsfast.save(belt, path := tmp_path / "belt.safetensors")
    states, params = belt.env.sample(5, seed=0)
    again = tsfast.load(path, env=Belt())
    assert_array_equal(
        again.predict(states, 9, params).state, belt.predict(states, 9, params).state
    )
    with pytest.raises(ValueError, match="coarse solver.*env="):
        tsfast.load(path).predict(states, 9, params, fallback=False)


def test_a_checkpoint_resumes_with_the_network_that_was_chosen(tmp_path):
    options = OPTIONS | {"checkpoint": tmp_path / "checkpoint.safetensors"}
    first = fit_world_model(Belt(), 3, coarse=4, **options)
    again = fit_world_model(Belt(), 3, **options)
    assert again.network.coarse == 4
    torch.testing.assert_close(first.network.state_dict(), again.network.state_dict())


def test_no_gradient_is_given_through_the_solver(belt):
    state = torch.ones(1, 1, 64, requires_grad=True)
    with pytest.raises(ValueError, match="coarse=False"):
        belt.network(state, torch.ones(1), torch.full((1, 16), 0.5))


@pytest.mark.parametrize(
    ("coarse", "message"),
    [(16, "no solver on a grid 16"), (3, "no solver on a grid 3"), (1, "coarse")],
)
def test_a_wrong_factor_is_named(coarse, message):
    with pytest.raises(ValueError, match=message):
        fit_world_model(Belt(), 1, coarse=coarse, **OPTIONS)


@pytest.mark.parametrize("seed", range(8))
def test_the_gas_s_symmetries_commute_with_its_solver(seed):
    gas = Euler2D(16)
    pairs = gas.pairs(1, 10, seed=seed)
    start, target = gas.augment(
        np.stack([pairs.start[0], pairs.target[0]]), np.random.default_rng(seed)
    )
    assert_allclose(gas.advance(start, 10), target, rtol=1e-3, atol=1e-4)


def test_a_fault_in_the_coarse_solver_is_raised_before_training():
    class Misshapen(Belt):
        def evolve(self, heights, params, frames):
            return super().evolve(heights, params, frames) + np.zeros(64)

    with pytest.raises(ValueError, match="broadcast"):
        fit_world_model(Misshapen(), 1, coarse=2, **OPTIONS)


def test_an_environment_that_allows_no_correction_gets_its_plain_network():
    class Fixed(Belt):
        def network(self, **sizes):
            return GridNet(self.layout, widths=(8,), **sizes)

    class Viscous(Euler2D):
        def __init__(self, viscosity):
            super().__init__(16)

    for env in Fixed(), Viscous(0.1):
        options = OPTIONS | {"network": None, "max_jumps": 1, "max_horizon": 2}
        assert fit_world_model(env, 1, **options).network.coarse == 0


def test_forward_derivatives_pass_through_the_patches():
    network, state = GridNet(Layout(("a",), (8, 8)), patch=4), torch.rand(1, 1, 8, 8)
    rest = torch.ones(1), torch.empty(1, 0)
    with torch.no_grad():  # a new network changes nothing, so its Jacobian is the identity
        _, tangent = torch.func.jvp(lambda s: network(s, *rest), (state,), (state,))
    torch.testing.assert_close(tangent, state)
