"""The paper's method on the shipped plain networks: step doubling, Mode 2 and their rivals."""

import time
from functools import partial

from common import Report, use_one_thread
from world_scorers import costly_scorers

import tsfast
from tsfast.world import evaluate

PAIRS = {"oregonator": 304, "euler2d-paper": 304, "ball3d": 4000}
SEED = 2072


def interval(row, column, form=".3f"):
    """A figure with its 95 % interval, or a dash where it is undefined."""
    value, low, high = (row.get(column + end, float("nan")) for end in ("", "_low", "_high"))
    if value != value:
        return "–"
    return "over 1000" if value > 1000 else f"{value:{form}} ({low:{form}}–{high:{form}})"


def main():
    use_one_thread()
    network, horizons, scorers, front = [], [], [], []
    for name, n in PAIRS.items():
        world = tsfast.pretrained(name)
        run = partial(evaluate, world, fit=True, clock=time.process_time, seed=SEED)
        brief = partial(run, n_pairs=n // 6, coarse=(), keep=())
        costly = costly_scorers(world, SEED) if name == "ball3d" else None
        at_64 = {"test": run(["test"], [64], n, scorers=costly)}
        at_64 |= {split: brief([split], [64]) for split in ("near", "far")}
        for split, scored in at_64.items():
            ways, ranks = (t.droplevel([0, 1]) for t in (scored.accuracy, scored.ranking))
            doubling = ranks.loc["step doubling"]
            errors = interval(ways.loc["one pass"], "rmse"), f"{ways.rmse['persistence']:.3f}"
            finding = interval(doubling, "auroc"), interval(doubling, "reduction", ".0%")
            network.append([name, split, *errors, *finding])
        ways, ranks = (t.loc["test", 64] for t in (at_64["test"].accuracy, at_64["test"].ranking))
        for method, row in ranks.iterrows():
            areas = (interval(row, column) for column in ("auroc", "cell_auroc"))
            scorers.append([name, method, *areas, interval(row, "concentration", ".1f")])
        for method, row in ways.drop("persistence").iterrows():
            front.append([name, method, interval(row, "rmse"), f"{row.ms:.3g}"])
        shorter = brief(["test"], [1, 2, 4, 8, 16, 32])
        errors = shorter.accuracy.xs("one pass", level="method").rmse["test"]
        areas = shorter.ranking.xs("step doubling", level="method").auroc["test"]
        horizons.append([name, *(f"{errors[h]:.4f} / {areas[h]:.2f}" for h in errors.index)])

    counts = ", ".join(f"{n} for {name}" for name, n in PAIRS.items())
    report = Report("World models: the paper's method")
    report.text(
        "One plain network and step doubling at 64 frames, with one pair from each new trajectory: "
        f"{counts} on the test split, and a sixth as many on the others. A pair ends within its "
        "trajectory, as in the paper. Brackets are 95 % bootstrap intervals. AUROC is for finding "
        "the worst quarter of the pairs. The cut in RMSE is that of Mode 2, which defers the top "
        "quarter of the sample's scores."
    )
    report.table(["Model", "Split", "RMSE", "Persistence", "AUROC", "Cut"], network)
    report.text(
        "Error against time on the test split, in batches of 16 fields or 1024 balls. The map is "
        "step doubling for euler2d-paper, and the error head for the others."
    )
    report.table(["Model", "Method", "RMSE", "ms for each state"], front)
    report.text("RMSE / AUROC at shorter horizons, on a sixth as many test pairs.")
    report.table(["Model", *(f"h = {h}" for h in errors.index)], horizons)
    report.text(
        "Ways to find the error on the test split. Concentration is the mean of a map on the "
        "steepest tenth of the cells over its mean elsewhere; for the ball, on pairs with a "
        "collision over those without."
    )
    report.table(["Model", "Score", "AUROC", "AUROC per cell", "Concentration"], scorers)
    report.save()


if __name__ == "__main__":
    main()
