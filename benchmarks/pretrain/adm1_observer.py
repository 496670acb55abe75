"""Train the shipped digester observer, tsfast/data/adm1-observer.safetensors.

The one optional argument is a checkpoint file, from which an interrupted run carries on.
"""

import sys
from pathlib import Path

import numpy as np

import tsfast
from tsfast.observer.digester.benchmark import DT, FEED_NOISE, NOISE_STD, RELATIVE
from tsfast.systems import System, adm1
from tsfast.systems.digester.plans import (
    MODES,
    draw_plans,
    follow_plans,
    scaled_params,
    shows_mode,
)
from tsfast.systems.digester.scenarios import adm1_scenarios

PLANT = adm1("pyadm1ode")
BY_RECIPE = 0.7  # the share of runs drawn as the benchmark's are; the rest are the declared ones


def by_recipe(plant: System, mode: str, n: int, rng: np.random.Generator) -> list[tuple]:
    "The start, the feed and the kinetic factors of `n` runs that show `mode` on daily rows."
    found: list[tuple] = []
    while len(found) < n:
        plans = draw_plans(plant, mode, [rng] * max(8, n - len(found)), 1e-3)
        plans = plans._make(part[shows_mode(plant, mode, plans.x0)] for part in plans)
        if len(plans.x0):
            daily = np.add.reduceat(plans.feed, range(0, plans.feed.shape[1], 24), 1) / 24
            x = follow_plans(plant, plans._replace(feed=daily), 1.0, 1e-3)
            found += zip(*(part[shows_mode(plant, mode, x)] for part in plans[:3]), strict=True)
    return found[:n]


def scenarios(n: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, dict]:
    counts = rng.multinomial(round(BY_RECIPE * n), [1 / len(MODES)] * len(MODES))
    runs = [r for m, k in zip(MODES, counts, strict=True) for r in by_recipe(PLANT, m, k, rng)]
    x0, u, params = adm1_scenarios(n - len(runs), rng, PLANT)
    starts, feeds, factors = map(np.array, zip(*runs, strict=True))
    own, order = scaled_params(PLANT, factors), rng.permutation(n)
    for name, values in params.items():
        params[name] = np.r_[values, own.get(name, [PLANT.params[name]] * len(runs))][order]
    return np.r_[x0, starts][order], np.r_[u, feeds][order], params


if __name__ == "__main__":
    shares = {name: NOISE_STD[name] for name in RELATIVE}
    observer = tsfast.fit_observer(
        PLANT,
        DT,
        NOISE_STD | dict.fromkeys(RELATIVE, 5.0),  # m³/d, beside the gas meters' relative noise
        seed=100,  # no seed of the benchmark's series
        scenarios=scenarios,
        relative_noise=shares | dict.fromkeys(PLANT.input_names, FEED_NOISE),
        focus=["S_pro", "S_ac"],
        mismatch=0.2,
        jumps=0.02,
        n_scenarios=20_000,
        hidden_size=80,
        stride=12,
        steps=14_000,
        checkpoint=sys.argv[1] if sys.argv[1:] else None,
    )
    print(observer.report)
    tsfast.save(observer, Path(tsfast.__file__).parent / "data" / "adm1-observer.safetensors")
