"""Build the shipped digester filter, tsfast/data/adm1-ukf.safetensors."""

from pathlib import Path

import numpy as np

import tsfast
from tsfast.observer.digester.benchmark import benchmark_split
from tsfast.observer.digester.ukf import build_ukf, split_by_acid
from tsfast.systems.digester.constants import KINETIC_NAMES
from tsfast.systems.digester.model import adm1

if __name__ == "__main__":
    plant, series = adm1("pyadm1ode"), benchmark_split("train", 1000)
    kinetics = series.kinetic_factors * [plant.params[name] for name in KINETIC_NAMES]

    def ensemble(which: np.ndarray, rows: np.ndarray | int) -> tuple[np.ndarray, dict]:
        params = dict(zip(KINETIC_NAMES, kinetics[which].T, strict=True))
        return series.states[which, rows], params

    overloaded, everyone = series.modes == "stable_high", np.arange(len(series))
    any_time = np.random.default_rng(0).integers(len(series.time), size=len(series))
    ukf = build_ukf(plant, seed=0)
    # A healthy start, two overloaded ones, and a plant that is joined at any time.
    soured = split_by_acid(series.states[overloaded, 0], kinetics[overloaded])
    ukf.start_from(ensemble(~overloaded, 0), *soured, ensemble(everyone, any_time))
    tsfast.save(ukf, Path(tsfast.__file__).parent / "data" / "adm1-ukf.safetensors")
