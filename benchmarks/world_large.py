"""A world model of gas flow on 512 × 512 cells, trained here."""

import resource

from common import Report, timed, use_one_thread
from world_models import HEADER, SEED, headline

from tsfast.world import Euler2D, fit_world_model

N_PAIRS, STEPS = 48, 2500
OPTIONS = {"coarse": 4, "batch_size": 2, "reuse": 6, "lr": 3e-3, "tolerance": 0.22}
OPTIONS |= {"n_calibration": 50, "max_jumps": 1, "error_map": "error head", "seed": 0}


def main():
    use_one_thread()
    world, seconds = timed(lambda: fit_world_model(Euler2D(512), STEPS, **OPTIONS))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    figures = headline(world, world.env.pairs(N_PAIRS, 64, seed=SEED))
    options = ", ".join(f"{name}={value!r}" for name, value in OPTIONS.items())
    report = Report("World models: a large grid")
    report.text(
        f"`fit_world_model(Euler2D(512), {STEPS}, {options})` took {seconds / 60:.0f} minutes and "
        f"{peak:.1f} GB. It is measured like the shipped models, on {N_PAIRS} states."
    )
    report.table(HEADER, [["Euler 512²", *figures]])
    report.save()


if __name__ == "__main__":
    main()
