"""Build the shipped digester filter, tsfast/data/adm1-ukf.safetensors."""

from pathlib import Path

import numpy as np

import tsfast
from tsfast.observer import UnscentedKalmanFilter, benchmark_split, build_ukf
from tsfast.observer.filters.priors import usual_priors
from tsfast.systems import adm1
from tsfast.systems.digester.plans import scaled_params
from tsfast.systems.scenarios import Drawn


def shipped_filter() -> UnscentedKalmanFilter:
    """The usual filter, with further beliefs for plants that start as the benchmark's do."""
    ukf, series = build_ukf(adm1("pyadm1ode")), benchmark_split("train", 1500)
    as_declared = np.ones((len(series), len(ukf.input_names)))
    params = scaled_params(ukf.system, np.hstack([series.kinetic_factors, as_declared]))
    *narrow, _ = usual_priors(ukf.model, Drawn(series.states[:, 0], series.feed, params), None)
    ukf.priors = narrow + ukf.priors
    ukf.reset()
    return ukf


if __name__ == "__main__":
    tsfast.save(shipped_filter(), Path(tsfast.__file__).parent / "data" / "adm1-ukf.safetensors")
