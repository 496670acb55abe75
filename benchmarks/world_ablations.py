"""Baselines and ablations of the world-model method, with small networks at 64²."""

import time
from copy import deepcopy
from functools import partial

import numpy as np
import torch
from common import Report, use_one_thread
from world_paper import interval
from world_scorers import costly_scorers, deep_ensemble

from tsfast.training import flat_cos
from tsfast.world import (
    Euler2D,
    Oregonator,
    PairPool,
    StepDoubling,
    WorldLearner,
    WorldModel,
    evaluate,
    fit_world_model,
    rmse,
)
from tsfast.world.choice import scaled_network
from tsfast.world.metrics import auroc, top_share, true_error_map

STEPS, N_PAIRS, SEED, MEMORY = 400, 120, 2027, 2e8
SIZES = {"widths": (24, 32, 48), "patch": 4}
KEEP = (0.5, 0.6, 0.75, 0.85, 0.9)


class LongestOnly(PairPool):
    def new_horizons(self, rng):
        return np.full((self.n_fresh, self.per_trajectory), self.max_horizon)


class SelfConsistent(WorldLearner):
    """Trains on the disagreement of step doubling alone, with gradients through every call."""

    def losses(self, batch):
        start, _, horizon, params = batch
        whole = horizon.clamp_min(2)
        chained = self.model(self.model(start, whole / 2, params), whole / 2, params)
        gap = (self.model(start, whole, params) - chained) / self.model.scaler.std
        return {"consistency": gap.square().mean()}


def retrained(world, network, learner_class, pool_class, steps):
    pool = pool_class(world.env, batch_size=8, memory=MEMORY)
    learner = learner_class(network, pool, steps, chain_share=0, seed=0, show_bar=False)
    learner.fit(1, schedule=flat_cos(0.3, 0.02), restore_best=False)
    return WorldModel(network, world.env, world.envelope)


def one_call(world, pairs):
    """RMSE, AUROC, mean score and RMSE from the input, with no horizon cut into jumps."""
    with torch.no_grad():
        inputs = world.tensors(pairs.start, pairs.horizon, pairs.params)
        later, error_map = (x.numpy() for x in StepDoubling(world.network)(*inputs))
    scores, worst = (
        error_map.mean((1, 2)),
        top_share(true_error_map(later, pairs.target).mean((1, 2)), 0.25),
    )
    return (
        rmse(later, pairs.target).mean(),
        auroc(scores, worst),
        scores.mean(),
        rmse(later, pairs.start).mean(),
    )


def study(env):
    """Each table of the report, as a dict of its row labels and this environment's cells."""
    options = {"network": SIZES, "memory": MEMORY, "coarse": False, "error_map": "step doubling"}
    options |= {"n_calibration": 50, "max_jumps": 1, "show_bar": False}
    fit = partial(fit_world_model, env, STEPS, **options)
    world, *others = members = [fit(seed=0, error_map=None), fit(seed=1), fit(seed=2)]
    world.calibrate(n_pairs=200, seed=0, error_map="step doubling", max_jumps=1)
    splits = {s: env.pairs(N_PAIRS, [8, 64], s, SEED, fit=True) for s in ("test", "near", "far")}
    test = splits["test"][1::2]
    variants = {
        "chained share 0.1 (default)": world,
        "chained share 0": fit(seed=0, chain_share=0),
        "chained share 1": fit(seed=0, chain_share=1),
        "trained at 64 frames only": retrained(
            world, scaled_network(env, SIZES, seed=0), WorldLearner, LongestOnly, STEPS
        ),
        "default, then self-consistency only": retrained(
            world, deepcopy(world.network), SelfConsistent, PairPool, STEPS // 4
        ),
    }
    training = {
        label: "{:.3f} / {:.2f} / {:.4f} / {:.3f}".format(*one_call(model, test))
        for label, model in variants.items()
    }
    seeds = {}
    for split, pairs in splits.items():
        for k, horizon in enumerate((8, 64)):
            areas = [one_call(member, pairs[k::2])[1] for member in members]
            seeds[f"{split}, h = {horizon}"] = f"{np.mean(areas):.2f} ± {np.std(areas, ddof=1):.2f}"
    reach, longer = {}, (80, 96, 128, 160)
    pairs = env.pairs(N_PAIRS, longer, seed=SEED, fit=True)
    for k, horizon in enumerate(longer):
        rung = pairs[k :: len(longer)]
        jumps = world.predict(rung.start, horizon, rung.params, fallback=False).state
        error, area, *_ = one_call(world, rung)
        reach[f"h = {horizon}"] = (
            f"{error:.3f} / {area:.2f} / {rmse(jumps, rung.target).mean():.3f}"
        )
    loops = {}
    for calls in (1, 2, 4, 8):
        path = world.rollout(test.start, 64 // calls, calls, test.params, fallback=False)
        error = rmse(path.state[:, -1], test.target)
        loops[f"{calls} × {64 // calls} frames"] = f"{error.mean():.3f} ± {error.std():.3f}"

    options = {
        "scorers": costly_scorers(world, SEED) | {"ensemble": deep_ensemble(others)},
        "methods": {
            "ensemble mean": lambda *case: np.mean([m.one_pass(*case) for m in members], 0)
        },
        "keep": KEEP,
        "coarse": (),
        "fit": True,
        "clock": time.process_time,
    }
    scored = evaluate(world, ["test"], [32, 64], N_PAIRS, seed=SEED, **options)
    ways, ranks = scored.accuracy.loc["test"], scored.ranking.loc["test", 64]
    scorers = {
        method: f"{interval(row, 'auroc', '.2f')} / {interval(row, 'cell_auroc', '.2f')}"
        for method, row in ranks.drop("true error").iterrows()
    }
    scorers["coverage of local conformal (aim: 0.9)"] = f"{ranks.coverage['local conformal']:.2f}"
    sweep = {
        method: " / ".join(
            f"{ways.rmse[h, method]:.3f} ({ways.deferred[h, method]:.0%})" for h in (32, 64)
        )
        for method in (
            "persistence",
            "one pass",
            "ensemble mean",
            *(f"keep {q}" for q in KEEP[::-1]),
        )
    }
    return {
        "Ways to find the error at 64 frames: AUROC per pair / per cell.": scorers,
        "Mode 2 and its rivals: RMSE (share deferred) at 32 / 64 frames.": sweep,
        "Ways to train: RMSE / AUROC / mean score / RMSE from the input, at 64 frames.": training,
        "AUROC of step doubling over three training seeds: mean ± standard deviation.": seeds,
        "Beyond the trained horizon: RMSE / AUROC of a single call / RMSE of `predict`, which "
        "takes several jumps.": reach,
        "Closed loop over 64 frames: RMSE, mean ± standard deviation over pairs.": loops,
    }


def main():
    use_one_thread()
    oregonator, euler = study(Oregonator(64)), study(Euler2D(64))
    report = Report("World models: baselines and ablations")
    report.text(
        f"Small plain networks (widths {SIZES['widths']}, patch {SIZES['patch']}) on 64² grids, "
        f"each trained once for {STEPS} steps and scored on {N_PAIRS} pairs, from the test split "
        "unless another is named. They show the direction of each effect, not the accuracy of the "
        "shipped models. Brackets are 95 % bootstrap intervals."
    )
    for caption, rows in oregonator.items():
        report.text(caption)
        table = [[label, cell, euler[caption][label]] for label, cell in rows.items()]
        report.table(["", "Oregonator", "Euler"], table)
    report.save()


if __name__ == "__main__":
    main()
