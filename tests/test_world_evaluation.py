"""What the gate promises and what `evaluate` reports, on networks whose error is known."""

import itertools

import h5py
import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import mannwhitneyu

import tsfast
from tsfast.guard import Ranges
from tsfast.world import (
    Environment,
    Euler2D,
    Layout,
    StoredTrajectories,
    VectorNet,
    WorldModel,
    WorldNetwork,
    animate,
    evaluate,
    fit_world_model,
    plot_front,
    plot_panels,
    rmse,
)
from tsfast.world.metrics import bootstrap

ANYWHERE = Ranges(np.array(-np.inf), np.array(np.inf))


class Blind(WorldNetwork):
    """A state (x, doubt, blindness) never changes. This network's score for it is `doubt`, and its
    error `doubt * (1 + blindness * horizon)`, since step doubling misses what grows with time."""

    def jump(self, state, horizon, params):
        error = state[:, 1] * (1 + state[:, 2] * horizon)
        return state + error[:, None] * state.new_tensor([1, 0, 0])


def still_states(n, rng):
    return np.column_stack([np.zeros(n), *rng.lognormal(0, 1, (2, n))])


FRESH = still_states(20_000, np.random.default_rng(1))
TOLERANCE = 6.0  # a quarter of all predictions at 2 frames are beyond it


class Library(Environment):
    """A solver, but only so many first states."""

    def __init__(self, states):
        super().__init__(Layout(("x", "doubt", "blindness")), n_frames=3)
        self.states = states

    def n_runs(self, split):
        return len(self.states)

    def start_runs(self, runs, split):
        return self.states[runs], {}

    def evolve(self, states, params, frames):
        return states


def stored(path, states, **options):
    with h5py.File(path, "w") as file:
        file["states"] = states[:, None].repeat(3, axis=1)
    return StoredTrajectories(path, **options)


class Ageing(Environment):
    """States whose blindness lasts only through their first frame."""

    def __init__(self):
        super().__init__(Layout(("x", "doubt", "blindness")), n_frames=200)

    def start(self, n, rng, split):
        return still_states(n, rng), {}

    def evolve(self, states, params, frames):
        return states * [1, 1, 0]


def blind_model(env):
    return WorldModel(Blind(env.layout, 2), env, ANYWHERE)


def test_the_risk_holds_on_first_frames_though_they_are_rare():
    world = blind_model(Ageing())
    world.calibrate(TOLERANCE, n_pairs=1000, seed=0)
    out, truth = world.predict(FRESH, 2), world.env.advance(FRESH, 2)
    assert (rmse(world.one_pass(FRESH, 2), truth) > TOLERANCE).mean() > 0.1
    assert 0.02 < (rmse(out.state, truth) > TOLERANCE).mean() < 0.05


def test_chains_are_shortened_where_the_simulator_blows_up():
    class Fuse(Ageing):
        def evolve(self, states, params, frames):
            later = states + [frames, 0, 0]
            return np.where(later[:, :1] > 210, np.nan, later)

    world = blind_model(Fuse())
    world.calibrate(1e6, n_pairs=200, seed=0)
    assert world.gate.threshold(2, 4) > 0 == world.gate.threshold(2, 16)


def test_a_rollout_s_risk_holds_late_in_stored_runs(tmp_path):
    class Still(WorldNetwork):
        def jump(self, state, horizon, params):
            return state + 1e-3

    rng = np.random.default_rng(0)
    runs = rng.normal(0, 0.1, (2000, 1, 1)) * np.arange(-16, 17).clip(0)[:, None]  # they drift late
    with h5py.File(tmp_path / "runs.h5", "w") as file:
        file["states"] = runs
    env = StoredTrajectories(tmp_path / "runs.h5")
    world = WorldModel(Still(env.layout, 2), env, ANYWHERE)
    world.calibrate(0.3, seed=0, max_frames=32)
    first = rng.integers(27, size=2000)
    out = world.rollout(runs[np.arange(2000), first], 2, 3, fallback=False)
    wrong = abs(out.state[:, -1] - runs[np.arange(2000), first + 6])[:, 0] > 0.3
    assert wrong.mean() > 0.1 and (wrong & (out.reason[:, -1] == "")).mean() <= 0.05


def true_risk(world):
    out = world.predict(FRESH, 2, fallback=False)
    return np.mean((out.reason == "") & (rmse(out.state, FRESH) > TOLERANCE))


@pytest.mark.parametrize(("source", "n_trials"), [("file", 40), ("library", 200)])
def test_the_risk_holds_on_fresh_trajectories(source, n_trials, tmp_path):
    risks = []
    for seed in range(n_trials):
        states = still_states(150, np.random.default_rng([2, seed]))
        env = stored(tmp_path / "runs.h5", states) if source == "file" else Library(states[:50])
        world = blind_model(env)
        world.calibrate(TOLERANCE, seed=seed)
        risks.append(true_risk(world))
    # The smallest of 50 draws is over the 5 % quantile with a chance of 0.077, and on average at
    # 1/51. With all 300 pairs counted, 35 % of the gates would be over.
    assert np.mean(np.array(risks) > 0.05) < 0.18
    assert np.mean(risks) == pytest.approx(1 / 51, abs=0.01)


def test_runs_are_not_repeated_across_the_pieces_of_a_calibration(monkeypatch):
    monkeypatch.setattr("tsfast.world.jumps.PIECE", 2 * 256 * 7)
    states = still_states(50, np.random.default_rng(0))
    gate = blind_model(Library(states)).calibrate(TOLERANCE, seed=0)
    assert_allclose(np.sort(gate.scores[1, :50]), np.sort(states[:, 1]), rtol=1e-3)


def test_too_few_trajectories_are_safe_and_say_why(tmp_path):
    states = still_states(60, np.random.default_rng(0))
    env, options = stored(tmp_path / "runs.h5", states), {"seed": 0, "show_bar": False}
    with pytest.warns(UserWarning, match="trusts no prediction.*there are 9"):
        world = fit_world_model(env, 1, network=VectorNet(env.layout, 2, 4, 1), **options)
    tsfast.save(world, path := tmp_path / "world.safetensors")
    world, seen = tsfast.load(path), states[env.rows["train"]]
    assert all(
        "too few validation trajectories" in why
        for why in world.predict(seen, 2, None, False).reason
    )
    assert "too few" in str(world.report) and world.report.n_trajectories == 9
    assert (world.predict(seen, 2, None, False, risk=0.3).reason == "").any()

    enough = blind_model(stored(tmp_path / "runs.h5", states, n_validation=45))
    assert enough.calibrate(TOLERANCE, seed=0).threshold(2) > 0


def test_intervals_cover_the_truth_when_pairs_share_runs():
    rng, runs, covered = np.random.default_rng(0), np.arange(300).reshape(10, 30), []
    for _ in range(200):
        values = (rng.normal(size=(10, 1)) + 0.3 * rng.normal(size=(10, 30))).ravel()
        _, low, high = bootstrap(lambda rows, v=values: v[rows].mean(), runs, rng)
        covered.append(low < 0 < high)
    assert 0.91 < np.mean(covered) < 0.99


def test_an_evaluation_is_no_surer_than_its_runs_allow():
    states = still_states(50, np.random.default_rng(0))
    world = blind_model(Library(states))
    world.calibrate(1e6, seed=0)
    errors = rmse(world.one_pass(states, 2), states)
    row = evaluate(world, ["test"], [2], 990, batch_size=64, seed=0).accuracy.loc[
        "test", 2, "one pass"
    ]
    assert row.rmse == pytest.approx(errors.mean())
    assert row.rmse_high - row.rmse_low == pytest.approx(4 * errors.std() / 50**0.5, rel=0.2)
    assert (row.beyond, row.beyond_high) == (0, pytest.approx(1 - 0.025 ** (1 / 50)))

    world.env = Library(states[:5])
    few = evaluate(world, ["test"], [2], 100, seed=0).accuracy
    assert few[["rmse_low", "rmse_high", "beyond_high"]].isna().all(axis=None)


@pytest.fixture(scope="module")
def gas():
    world = fit_world_model(
        Euler2D(16), 30, network={"widths": (8, 8)}, n_calibration=50, seed=0, show_bar=False
    )
    pairs = world.env.pairs(24, 8, seed=0)
    return world, pairs, world.predict(pairs.start, 8, fallback=False)


@pytest.fixture(scope="module")
def scored(gas):
    ticks = itertools.count()
    options = {
        "scorers": {"energy": lambda start, horizon, params, later: later[:, 3]},
        "methods": {"empty": lambda states, *_: 0 * states},
        "clock": lambda: next(ticks) ** 2,
    }
    return evaluate(gas[0], ["test"], [8], 24, batch_size=24, seed=0, **options)


def test_the_accuracy_table_is_what_each_method_gives(gas, scored):
    (world, pairs, alone), table = gas, scored.accuracy.loc["test", 8]
    gated, mode_2 = world.predict(pairs.start, 8), world.predict(pairs.start, 8, keep=0.75)
    states = {"one pass": alone.state, "with map": alone.state, "persistence": pairs.start}
    states |= {"gate": gated.state, "keep 0.75": mode_2.state, "empty": 0 * pairs.start}
    for name, state in states.items():
        errors = np.sqrt(((state - pairs.target) ** 2).mean((1, 2, 3)))
        assert table.rmse[name] == pytest.approx(errors.mean(), rel=1e-4)
        assert table.beyond[name] == np.mean(errors > world.gate.tolerance)
        assert table.rmse_low[name] < table.rmse[name] < table.rmse_high[name]
    assert 0 < table.deferred["keep 0.75"] == mode_2.deferred.mean() < 1
    assert table.deferred["gate"] == gated.deferred.mean()
    assert table.rmse["solver"] < 1e-5 < table.rmse["solver, grid ÷ 2"]
    # The clock reads k² at its k-th call. Each method takes two readings, in a warm-up and a run.
    assert_allclose(np.sort(table.ms) * 24 / 1e3, 4 * np.arange(len(table), 2 * len(table)) + 1)


@pytest.mark.parametrize("name", ["own map", "energy"])
def test_the_ranking_table_follows_its_definitions(gas, scored, name):
    world, pairs, alone = gas
    row = scored.ranking.loc["test", 8, name.replace("own map", world.error_map)]
    guess = alone.error_map if name == "own map" else alone.state[:, 3]
    truth = np.linalg.norm(alone.state - pairs.target, axis=1)
    score, error = guess.mean((1, 2)), truth.mean((1, 2))
    good, worst = np.split(error.argsort(), [18])
    assert row.auroc == pytest.approx(mannwhitneyu(score[worst], score[good]).statistic / (6 * 18))
    errors = rmse(alone.state, pairs.target)
    assert row.reduction == pytest.approx(errors[score.argsort()[18:]].sum() / errors.sum())
    assert row.coverage == np.mean(error <= score)

    bad = truth > np.quantile(truth, 0.75, (1, 2), keepdims=True)
    wins = mannwhitneyu(guess[bad], guess[~bad]).statistic
    assert row.cell_auroc == pytest.approx(wins / bad.sum() / (~bad).sum(), abs=0.02)
    slope = np.hypot(*np.gradient(world.env.front_field(pairs.target), axis=(1, 2)))
    front = slope > np.quantile(slope, 0.9, (1, 2), keepdims=True)
    assert row.concentration == pytest.approx(guess[front].mean() / guess[~front].mean(), rel=0.01)


def test_the_panels_show_what_their_titles_say(gas):
    world, pairs, alone = gas
    figure = plot_panels(world, pairs.start[0], [4, 8], channels="energy")
    miss = np.linalg.norm(alone.state[0] - pairs.target[0], axis=0)
    expected = pairs.start[0, 3], pairs.target[0, 3], alone.state[0, 3], alone.error_map[0], miss
    images = [ax.images[0] for ax in figure.axes[5:10]]
    for image, field in zip(images, expected, strict=True):
        assert_allclose(image.get_array(), field, rtol=1e-3, atol=1e-4)
    assert images[3].get_clim() == images[4].get_clim() != images[0].get_clim()

    movie = animate(world, pairs.start[0], [4, 8], channels="energy")
    assert movie.to_jshtml().count("data:image/png") == 2
    assert_allclose(movie._fig.axes[1].images[0].get_array(), pairs.target[0, 3], rtol=1e-4)
    plt.close("all")


def test_the_front_puts_each_method_at_its_speed_and_error(scored):
    ax, table = plot_front(scored, horizon=8), scored.accuracy.loc["test", 8]
    places = {mark.get_label(): mark[0].get_xydata()[0] for mark in ax.containers}
    for name in ("gate", "keep 0.75", "solver, grid ÷ 2"):
        assert_allclose(places[name], (table.ms["solver"] / table.ms[name], table.rmse[name]))
    plt.close("all")
