"""Build the shipped digester filter, tsfast/data/adm1-ukf.safetensors."""

from pathlib import Path

import numpy as np

import tsfast
from tsfast.observer import UnscentedKalmanFilter, build_ukf, generate_benchmark
from tsfast.observer.digester.benchmark import SPLITS
from tsfast.observer.filters.priors import usual_priors
from tsfast.systems import adm1
from tsfast.systems.digester.plans import scaled_params
from tsfast.systems.scenarios import Drawn


def training_starts(n: int, at_once: int = 500) -> tuple[np.ndarray, np.ndarray]:
    """The first states and the kinetic factors of `n` training series."""
    seed, firsts = SPLITS["train"][0], range(0, n, at_once)
    parts = (generate_benchmark(at_once, seed, start=first, rtol=1e-3) for first in firsts)
    states, factors = zip(*((s.states[:, 0].copy(), s.kinetic_factors) for s in parts), strict=True)
    return np.vstack(states), np.vstack(factors)


def shipped_filter() -> UnscentedKalmanFilter:
    """The usual filter, with further beliefs for plants that start as the benchmark's do."""
    ukf, (states, factors) = build_ukf(adm1("pyadm1ode")), training_starts(5000)
    as_declared = np.ones((len(states), len(ukf.input_names)))
    params = scaled_params(ukf.system, np.hstack([factors, as_declared]))
    *narrow, _ = usual_priors(ukf.model, Drawn(states, np.empty(0), params), None)
    ukf.priors = narrow + ukf.priors
    ukf.process_root[ukf.model.n :] *= 0.4  # narrow beliefs need less drift of the constants
    ukf.reset()
    return ukf


if __name__ == "__main__":
    tsfast.save(shipped_filter(), Path(tsfast.__file__).parent / "data" / "adm1-ukf.safetensors")
