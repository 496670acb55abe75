"""The shipped world models as users call them: error, speed, and the gate from any start."""

import numpy as np
from common import Report, timed, use_one_thread
from world_cases import cases

import tsfast
from tsfast.world import rmse
from tsfast.world.metrics import auroc, top_share, true_error_map

PAIRS = {"euler2d": (400, 100), "oregonator": (400, 80), "ball3d": (4096, 2000)}
SEED = 2081
HEADER = ["Model", "RMSE", "Network alone", "Persistence", "Deferred", "Kept and wrong", "AUROC"]
HEADER += ["Solver (ms)", "Speed, batch of 16", "Speed, batch of 1"]


def race(world, pairs, size):
    """The solver's ms for each state, and its time over that of `predict`, taking turns."""
    seconds = np.zeros(2)
    for k in range(0, len(pairs), size):
        batch = pairs[k : k + size]
        for side, method in enumerate((world.env.advance, world.predict)):
            seconds[side] += timed(lambda m=method, b=batch: m(b.start, 64, b.params))[1]
    return 1e3 * seconds[0] / len(pairs), seconds[0] / seconds[1]


def headline(world, pairs):
    """The figures of `HEADER` for the default `predict`."""
    world.env.advance(pairs.start[:1], 1, pairs[:1].params)  # compiles the solver
    out = world.predict(pairs.start, 64, pairs.params, fallback=False)
    errors, kept = rmse(out.state, pairs.target), out.reason == ""
    true = true_error_map(out.state, pairs.target).reshape(len(pairs), -1).mean(1)
    (ms, together), (_, alone) = (race(world, pairs[:400], size) for size in (16, 1))
    return [
        *(f"{e.mean():.3f}" for e in (errors * kept, errors, rmse(pairs.start, pairs.target))),
        *(f"{share.mean():.1%}" for share in (~kept, kept & (errors > world.gate.tolerance))),
        f"{auroc(out.score, top_share(true, 0.25)):.3f}",
        f"{ms:.3g}",
        *(f"{ratio:.2g}×" for ratio in (together, alone)),
    ]


def gate_holds(world, states, params, horizon, n_jumps):
    """The shares that are wrong, that are kept and wrong, and that are deferred."""
    out, worst = world.rollout(states, horizon, n_jumps, params, fallback=False), 0
    for k in range(n_jumps):
        states = world.env.advance(states, horizon, params)
        worst = np.maximum(worst, rmse(out.state[:, k], states))
    wrong, kept = ~(worst <= world.gate.tolerance), out.reason[:, -1] == ""
    return f"**{(wrong & kept).mean():.1%}** of {wrong.mean():.0%}; {(~kept).mean():.0%}"


def main():
    use_one_thread()
    rows, gates, tolerances = [], {}, []
    for name, (n, few) in PAIRS.items():
        world = tsfast.pretrained(name)
        rows.append([name, *headline(world, world.env.pairs(n, 64, seed=SEED))])
        for label, *case in cases(world.env, few, SEED + 1):
            gates.setdefault(label, []).append(gate_holds(world, *case))
        tolerances.append(f"{world.gate.tolerance} for {name}")

    report = Report("World models: the default call")
    report.text(
        "`predict` at 64 frames, with its map, its gate and the time of its deferred cases, "
        "against its float64 solver. Each state is a random frame of a new test trajectory: "
        "400 fields or 4,096 balls, of which 400 are timed. A prediction is wrong if its RMSE is "
        f"above the tolerance: {', '.join(tolerances)}. AUROC is for finding the worst quarter of "
        "the states by their score."
    )
    report.table(HEADER, rows)
    report.text(
        "The gate from other starts, at 64 frames unless the row says otherwise, on "
        f"{', '.join(str(few) for _, few in PAIRS.values())} states. A cell gives the share that "
        "is **kept and wrong**, of the share that is wrong without the gate; then the share that "
        "is deferred. The gates promise 5 %. A rollout is wrong if any of its states is. "
        "Off-centre blasts and discs lie 0.15 to 0.3 of the side from two edges, and balls start "
        "in a corner."
    )
    report.table(["Start", *PAIRS], [[label, *cells] for label, cells in gates.items()])
    report.save()


if __name__ == "__main__":
    main()
