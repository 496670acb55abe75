"""One 64-frame jump: the networks alone, the compiled solvers and their NumPy twins."""

import sys
from functools import partial
from importlib import import_module

import numpy as np
from common import HERE, Report, cpu_seconds, timed, use_one_thread

import tsfast
from tsfast.world import Oregonator, rmse
from tsfast.world.coarse import coarse_advance
from tsfast.world.layout import take

sys.path.append(str(HERE.parent / "tests"))
twins = import_module("world_twins")

BATCH, N_BATCHES, SEED = 16, 1, 2027


def milliseconds(predict, pairs, batch):
    """CPU time for each state, over all the pairs."""
    pieces = [pairs[k : k + batch] for k in range(0, len(pairs), batch)]
    seconds = cpu_seconds(lambda: [predict(p.start, 64, p.params) for p in pieces], repeats=2)
    return 1e3 * seconds / len(pairs)


def twin(name, state, params):
    if name == "oregonator":
        return twins.oregonator_paper(state, 64, params["eps"], params["f"], 100 / 256)
    if name == "euler2d":
        return twins.euler_hll(state, 64)
    return twins.bouncing_ball(state, 64, params["restitution"], params["gravity"])


def main():
    use_one_thread()
    jumps, solvers = [], []
    for name in ("oregonator", "euler2d", "ball3d"):
        world = tsfast.pretrained(name)
        env = world.env
        paper = Oregonator(scheme="paper") if name == "oregonator" else env
        pairs = env.pairs(BATCH * N_BATCHES, 64, seed=SEED, fit=True)
        ways = {"solver, the paper's scheme, float64": paper.advance}
        if env.layout.grid:
            ways["the same in float32"] = partial(paper.advance, dtype=np.float32)
            ways |= {f"solver, grid ÷ {k}": partial(coarse_advance, env, k) for k in (2, 4, 8)}
        if paper is not env:
            ways["solver, default scheme, float64"] = env.advance
        ways["one pass"] = world.one_pass
        ways["with its error map"] = lambda *case, w=world: w.predict(*case, False).state
        reference = None
        for label, predict in ways.items():
            together, alone = (milliseconds(predict, pairs, size) for size in (BATCH, 1))
            reference = reference or (together, alone)
            error = rmse(predict(pairs.start, 64, pairs.params), pairs.target).mean()
            times = [
                f"{t:.3g} ({r / t:.3g}×)" for t, r in zip((together, alone), reference, strict=True)
            ]
            jumps.append([name, label, f"{error:.3f}", *times])

        state, params = np.float64(pairs.start[0]), take(pairs.params, 0)
        _, plain = timed(partial(twin, name, state, params))
        compiled = cpu_seconds(partial(paper.advance, state, 64, params))
        solvers.append(
            [name, f"{1e3 * plain:.3g}", f"{1e3 * compiled:.3g}", f"{plain / compiled:.0f}×"]
        )

    gaps = []
    for split in ("test", "far"):
        states, params = Oregonator().sample(8, split, SEED)
        converged = Oregonator(refine=4).advance(states, 64, params)
        for scheme in ("accurate", "paper"):
            error = rmse(Oregonator(scheme=scheme).advance(states, 64, params), converged)
            gaps.append([split, scheme, f"{error.mean():.4f}", f"{error.max():.4f}"])

    report = Report("World models: the solvers, and the networks alone")
    report.text(
        f"One jump of 64 frames on {BATCH * N_BATCHES} test states, in ms for each state, input "
        "checks included, with the speed-up over the first row of each model. Networks run in "
        "float32. RMSE is against the environment's default solver. The coarse solvers run the "
        "default scheme in float32."
    )
    report.table(["Model", "Method", "RMSE", f"Batch of {BATCH}", "Batch of 1"], jumps)
    report.text("The float64 solvers (the paper's schemes) and their NumPy twins, on one state.")
    report.table(["Environment", "NumPy (ms)", "Compiled (ms)", "Speed-up"], solvers)
    report.text(
        "The two Oregonator schemes at 256², over 64 frames from 8 states of each split, against "
        "the accurate scheme with a quarter of its step."
    )
    report.table(["Split", "Scheme", "Mean RMSE", "Largest RMSE"], gaps)
    report.save()


if __name__ == "__main__":
    main()
