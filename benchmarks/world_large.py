"""A world model of gas flow on 512 × 512 cells, trained here."""

import resource
from functools import partial

from common import Report, cpu_seconds, timed, use_one_thread
from world_models import HEADER, SEED, headline

from tsfast.world import Euler2D, fit_world_model

N_PAIRS, SIZES = 48, {"widths": (32, 48), "patch": 8}
OPTIONS = {"reuse": 5, "tolerance": 0.22, "max_jumps": 1, "error_map": "error head", "seed": 0}


def train():
    """The correction is local, so it first learns where a pair costs an eighth as much."""
    fit, env = partial(fit_world_model, n_calibration=50, **OPTIONS), Euler2D(512)
    first = fit(Euler2D(256), 2500, coarse=4, network=SIZES, batch_size=4, lr=3e-3)
    network = env.network(**SIZES)
    network.correct(4)
    network.add_error_head()
    network.load_state_dict(first.network.state_dict())
    return fit(env, 1000, network=network, batch_size=2, n_calibration=70)


def main():
    use_one_thread()
    world, seconds = timed(train)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    pairs = world.env.pairs(N_PAIRS, 64, seed=SEED)
    alone = cpu_seconds(partial(world.predict, pairs.start, 64, fallback=False), 1) / N_PAIRS
    report = Report("World models: a large grid")
    report.text(
        "A correction of the solver on a grid four times coarser, trained for 2,500 steps at 256² "
        f"and 1,000 at 512², in {seconds / 60:.0f} minutes and {peak:.1f} GB. It is measured like "
        f"the shipped models, on {N_PAIRS} states, with a tolerance of 0.22. Without its deferred "
        f"cases a state takes {1e3 * alone:.0f} ms."
    )
    report.table(HEADER, [["Euler 512²", *headline(world, pairs)]])
    report.save()


if __name__ == "__main__":
    main()
