"""The three environments against reference runs, closed forms and their NumPy twins."""

from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
import world_twins as twins
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from tsfast.world import Ball3D, Euler2D, Oregonator, rmse
from tsfast.world.envs.euler import QUADRANTS
from tsfast.world.envs.oregonator import substeps

REFERENCE = Path(__file__).resolve().parents[2] / "shared" / "data" / "world"
quick = settings(derandomize=True, deadline=None, max_examples=10)
seeds = st.integers(0, 2**32)
PRECISIONS = [(np.float64, 1e-6), (np.float32, 1e-3)]


def reference_cases(name):
    if not REFERENCE.is_dir():
        pytest.skip("the original authors' trajectories are not beside the checkout")
    with h5py.File(REFERENCE / f"{name}.h5") as file:
        return [{**case.attrs, **{k: v[()] for k, v in case.items()}} for case in file.values()]


def assert_follows(env, case, params, dtype, tolerance):
    for frame, expected in zip(case["frames"][1:], case["states"][1:], strict=True):
        state = env.advance(case["states"][0], frame, params, dtype)
        assert abs(state - expected).max() < tolerance * abs(expected).max()


@pytest.mark.recordings
@pytest.mark.parametrize(("dtype", "tolerance"), PRECISIONS)
def test_oregonator_matches_the_reference(dtype, tolerance):
    for case in reference_cases("oregonator"):
        env = Oregonator(case["n"], case["length"], "paper")
        assert_follows(env, case, {"eps": case["eps"], "f": case["f"]}, dtype, tolerance)
        if "v_r" in case:
            assert_array_equal(np.float32(env.spiral(case["v_r"])), case["states"][0])
        if "radius" in case:
            disc = env.target(case["cx"], case["cy"], case["radius"])
            assert_array_equal(disc, case["states"][0])


@pytest.mark.recordings
@pytest.mark.parametrize(("dtype", "tolerance"), PRECISIONS)
def test_euler_matches_the_reference(dtype, tolerance):
    for case in reference_cases("euler"):
        env = Euler2D(case["n"])
        assert_follows(env, case, None, dtype, tolerance)
        if "E0" in case:
            first = env.blast(case["E0"], case["rho0"], case["cx"], case["cy"])
        else:
            first = env.quadrants(QUADRANTS[int(case["config"])])
        assert_array_equal(np.float32(first), case["states"][0])


@pytest.mark.recordings
def test_ball_matches_the_reference():
    for case in reference_cases("ball"):
        params = {name: case[name] for name in ("restitution", "gravity")}
        for frame in (1, 37, 100):
            state = Ball3D().advance(case["states"][:, 0], frame, params)
            assert_allclose(state, case["states"][:, frame], atol=1e-6)


@quick
@given(seeds, st.integers(5, 12), st.floats(0.03, 0.15), st.floats(0.3, 2.5), st.integers(1, 3))
def test_oregonator_matches_its_twins(seed, n, eps, f, frames):
    state, params = np.random.default_rng(seed).uniform(0, 0.5, (2, n, n)), {"eps": eps, "f": f}
    paper = Oregonator(n, 0.45 * n, "paper").advance(state, frames, params)
    assert_allclose(paper, twins.oregonator_paper(state, frames, eps, f, 0.45), atol=1e-8)
    accurate = Oregonator(n, 0.45 * n).advance(state, frames, params)
    twin = twins.oregonator_accurate(state, frames, eps, f, 0.45, substeps(eps, f, 0.45))
    assert_allclose(accurate, twin, atol=1e-10)


@quick
@given(seeds, st.sampled_from(["test", "near", "far"]))
def test_euler_and_ball_match_their_twins(seed, split):
    gas = np.float64(Euler2D(15).sample(1, split, seed)[0][0])
    assert_allclose(Euler2D(15).advance(gas, 5), twins.euler_hll(gas, 5), atol=1e-8)
    (ball,), params = Ball3D().sample(1, split, seed)
    twin = twins.bouncing_ball(ball, 20, params["restitution"][0], params["gravity"][0])
    assert_allclose(Ball3D().advance(ball, 20, params), twin, atol=1e-10)


@pytest.mark.parametrize("split", ["test", "far"])
def test_default_oregonator_is_close_to_a_converged_run(split):
    env = Oregonator(64, 25.0)
    states, params = env.sample(16, split, seed=0)
    converged = Oregonator(64, 25.0, refine=8).advance(states, 64, params)
    assert rmse(env.advance(states, 64, params), converged).max() < 0.005


@pytest.mark.parametrize(
    ("scheme", "f", "period"),
    [("accurate", 2, 5.573), ("accurate", 1, 4.991), ("paper", 2, 5.48), ("paper", 1, 4.94)],
)
def test_a_uniform_oregonator_has_the_period_of_its_ode(scheme, f, period):
    env, state, u = Oregonator(3, scheme=scheme), np.full((2, 3, 3), 0.1), []
    for _ in range(700):
        state = env.advance(state, 1, {"eps": 0.05, "f": f})
        u.append(state[0, 0, 0] - 0.3)
    u = np.array(u)
    before = np.flatnonzero((u[:-1] < 0) & (u[1:] >= 0))[1:]
    crossings = before + u[before] / (u[before] - u[before + 1])
    assert 0.05 * np.diff(crossings).mean() == pytest.approx(period, abs=0.01)


@pytest.mark.parametrize("scheme", ["accurate", "paper"])
@pytest.mark.parametrize(("f", "rest"), [(2, 0.00595266), (1, 0.06225346), (1, 0)])
def test_oregonator_fixed_points(scheme, f, rest):
    env = Oregonator(3, scheme=scheme)
    assert_allclose(
        env.advance(np.full((2, 3, 3), rest), 2, {"eps": 0.05, "f": f}), rest, atol=1e-7
    )


def test_diffusion_damps_a_mode_at_the_exact_rate():
    y, x = np.mgrid[:16, :16] * 2 * np.pi / 16
    mode, dx, inert = np.cos(2 * x + 3 * y), 100 / 256, {"eps": 1e12, "f": 1}
    rate = 4 / dx**2 * (np.sin(2 * np.pi / 16) ** 2 + np.sin(3 * np.pi / 16) ** 2)
    state = np.stack([0.5 + 0.1 * mode, 0 * mode])
    factors = {
        "paper": ((1 - rate * 0.05 / 4) ** 4, 1e-10),
        "accurate": (np.exp(-rate * 0.05), 3e-5),
    }
    for scheme, (factor, tolerance) in factors.items():
        u = Oregonator(16, 16 * dx, scheme).advance(state, 1, inert)[0]
        assert_allclose(u, 0.5 + 0.1 * factor * mode, atol=tolerance)


@quick
@given(seeds)
def test_oregonator_commutes_with_its_symmetries(seed):
    env, rng = Oregonator(12, 5.0), np.random.default_rng(seed)
    state, params = rng.uniform(0, 0.5, (2, 12, 12)), {"eps": 0.04, "f": 1.2}
    start, target = env.augment(np.stack([state, env.advance(state, 4, params)]), rng)
    assert_allclose(env.advance(start, 4, params), target, atol=1e-10)


@quick
@given(seeds)
def test_euler_commutes_with_swaps_and_mirrors(seed):
    env = Euler2D(14)
    state = np.float64(env.sample(1, seed=seed)[0][0])
    for turn in (
        lambda q: q[[0, 2, 1, 3]].swapaxes(1, 2),
        lambda q: q[:, ::-1] * np.array([1, -1, 1, 1])[:, None, None],
    ):
        assert_allclose(env.advance(turn(state), 8), turn(env.advance(state, 8)), atol=1e-10)


def test_a_uniform_gas_never_changes():
    state = Euler2D(8).quadrants([(1.3, 0.4, -2.0, 0.7)] * 4)
    assert_allclose(Euler2D(8).advance(state, 20), state, atol=1e-13)


def test_a_blast_grows_as_sedov_says():
    env, centres = Euler2D(), (np.arange(128) + 0.5) / 128 - 0.5
    for frame in (16, 32, 50):
        density = env.advance(env.blast(1, 1), frame)[0]
        radius = np.hypot(centres[:, None], centres).ravel()[density.argmax()]
        assert radius == pytest.approx(1.004 * (0.002 * frame) ** 0.5, abs=1.5 / 128)  # cells


def test_no_two_quadrant_problems_are_alike():
    env = Euler2D(16)
    firsts = [env.trajectories(30, split, seed=0)[0][:, 0] for split in ("train", "test", "far")]
    assert len(np.unique(np.concatenate(firsts), axis=0)) == 90


@quick
@given(seeds)
def test_a_ball_keeps_its_spin_and_loses_speed_by_whole_bounces(seed):
    states, params = Ball3D().sample(50, "far", seed)
    later = Ball3D().advance(states, 100, params)
    assert_array_equal(later[:, 6:], states[:, 6:])
    assert (abs(later[:, :3] - [0, 0, 0.5]) <= 0.45 + 1e-12).all()
    bounces = np.log(abs(later[:, 3] / states[:, 3])) / np.log(params["restitution"])
    assert_allclose(bounces, bounces.round(), atol=1e-9)


@pytest.mark.parametrize("split", ["test", "near", "far"])
def test_only_near_and_far_leave_the_training_range(split):
    for env, least in (Oregonator(4), 1), (Ball3D(), 2):
        params = env.sample(60, split, seed=0)[1]
        ranges = env.layout.params.items()
        outside = sum((params[name] < low) | (params[name] > high) for name, (low, high) in ranges)
        assert (outside.min(), outside.max()) == ((0, 0) if split == "test" else (least, 2))


def test_advance_keeps_its_input_and_answers_in_kind():
    states, _ = Euler2D(8).sample(3, seed=0)
    given, expected = torch.tensor(states), Euler2D(8).advance(states, 3)
    assert torch.equal(Euler2D(8).advance(given, 3), torch.tensor(expected))
    assert_array_equal(Euler2D(8).advance(np.asfortranarray(states), 3), expected)
    assert_array_equal(given, states)
