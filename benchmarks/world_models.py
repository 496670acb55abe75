"""The shipped world models: accuracy, error finding and the gate, by split and horizon."""

import time
from functools import partial

from common import Report, use_one_thread
from world_scorers import costly_scorers

import tsfast
from tsfast.world import evaluate

PAIRS = {"oregonator": 304, "euler2d": 304, "ball3d": 4000}
SEED = 2040
ANY_FRAME = "test, any frame"


def interval(row, column, form=".3f"):
    """A figure with its 95 % interval, or a dash where it is undefined."""
    value, low, high = (row.get(column + end, float("nan")) for end in ("", "_low", "_high"))
    if value != value:
        return "–"
    return "over 1000" if value > 1000 else f"{value:{form}} ({low:{form}}–{high:{form}})"


def score(name):
    """The evaluations at 64 frames by split, and one of the shorter horizons."""
    n, world = PAIRS[name], tsfast.pretrained(name)
    run = partial(evaluate, world, clock=time.process_time, seed=SEED)
    costly = costly_scorers(world, SEED) if name == "ball3d" else None
    at_64 = {
        "test": run(["test"], [64], n, fit=True, scorers=costly),
        ANY_FRAME: run(["test"], [64], n, coarse=(), seed=SEED + 1),
        "near": run(["near"], [64], n // 4, fit=True, coarse=()),
        "far": run(["far"], [64], n // 4, fit=True, coarse=()),
        "test, 128 frames": run(["test"], [128], n // 4, coarse=()),
    }
    shorter = run(["test"], [1, 2, 4, 8, 16, 24, 32], n // 4, fit=True, coarse=(), keep=())
    return at_64, shorter


def main():
    use_one_thread()
    network, gates, horizons, scorers, front = [], [], [], [], []
    for name in PAIRS:
        at_64, shorter = score(name)
        for split, scored in at_64.items():
            ways, ranks = (t.droplevel([0, 1]) for t in (scored.accuracy, scored.ranking))
            doubling, gate, mode_2 = (
                ranks.loc["step doubling"],
                ways.loc["gate"],
                ways.loc["keep 0.75"],
            )
            network.append(
                [
                    name,
                    split,
                    interval(ways.loc["with map"], "rmse"),
                    f"{ways.rmse['persistence']:.3f}",
                    interval(doubling, "auroc"),
                    f"{ranks.auroc['one pass']:.3f}",
                    interval(doubling, "reduction", ".0%"),
                    f"{1 - mode_2.rmse / ways.rmse['with map']:.0%} at {mode_2.deferred:.0%}",
                ]
            )
            gates.append(
                [
                    name,
                    split,
                    f"{ways.beyond['with map']:.1%}",
                    interval(gate, "beyond", ".1%"),
                    interval(gate, "deferred", ".0%"),
                    interval(gate, "rmse"),
                    f"{ways.ms['solver'] / gate.ms:.2g}×",
                ]
            )
            if split == "test":
                scorers += [
                    [
                        name,
                        method,
                        interval(row, "auroc"),
                        interval(row, "cell_auroc"),
                        interval(row, "concentration", ".1f"),
                    ]
                    for method, row in ranks.iterrows()
                ]
                front += [
                    [name, method, interval(row, "rmse"), f"{row.ms:.3g}"]
                    for method, row in ways.drop("persistence").iterrows()
                ]
        errors = shorter.accuracy.xs("one pass", level="method").rmse["test"]
        areas = shorter.ranking.xs("step doubling", level="method").auroc["test"]
        horizons.append([name, *(f"{errors[h]:.4f} / {areas[h]:.2f}" for h in errors.index)])
        print(name, "scored", flush=True)

    counts = ", ".join(f"{n} for {name}" for name, n in PAIRS.items())
    report = Report("World models: accuracy and the gate")
    report.text(
        "The shipped models at 64 frames, against their own solvers, with one pair from each new "
        f"trajectory: {counts} in the first two rows of a model, "
        "and a quarter as many in the other rows. A pair ends within its trajectory, as in the "
        "paper; "
        '"any frame" starts it anywhere, as `env.sample` does. Brackets are 95 % bootstrap '
        "intervals. AUROC is for finding the worst quarter of the pairs. The first cut in RMSE "
        "defers the top quarter of the scores of the sample itself, as the paper does. The second "
        "is `keep=0.75`, with its threshold from validation data and the range checks on."
    )
    report.table(
        [
            "Model",
            "Split",
            "RMSE",
            "Persistence",
            "AUROC",
            "AUROC of the one-pass score",
            "Cut",
            "Cut at share deferred",
        ],
        network,
    )
    report.text(
        "The shipped gates allow a 5 % risk of keeping a prediction with an RMSE over 0.1 "
        "(oregonator), 0.22 (euler2d) or 0.08 (ball3d). Speed is measured from call to return, "
        "against the environment's float64 solver."
    )
    report.table(
        [
            "Model",
            "Split",
            "Beyond tolerance, no gate",
            "With the gate",
            "Deferred",
            "RMSE",
            "Speed",
        ],
        gates,
    )
    report.text("Error against time on the test split, in batches of 16 fields or 1024 balls.")
    report.table(["Model", "Method", "RMSE", "ms for each state"], front)
    report.text("RMSE / AUROC at shorter horizons, on a quarter as many test pairs.")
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
