"""Train the shipped digester observer, tsfast/data/adm1-observer.safetensors.

The one optional argument is a checkpoint file, from which an interrupted run carries on.
"""

import sys
from pathlib import Path

import tsfast
from tsfast.observer.digester.benchmark import DT, FEED_NOISE, NOISE_STD, RELATIVE
from tsfast.systems import adm1

if __name__ == "__main__":
    plant = adm1("pyadm1ode")
    shares = {name: NOISE_STD[name] for name in RELATIVE}
    observer = tsfast.fit_observer(
        plant,
        DT,
        NOISE_STD | dict.fromkeys(RELATIVE, 5.0),  # m³/d, beside the gas meters' relative noise
        seed=100,  # no seed of the benchmark's series
        relative_noise=shares | dict.fromkeys(plant.input_names, FEED_NOISE),
        focus=["S_pro", "S_ac"],
        jumps=0.025,
        n_scenarios=6000,
        hidden_size=128,
        stride=12,
        steps=10_000,
        checkpoint=sys.argv[1] if sys.argv[1:] else None,
    )
    print(observer.report)
    tsfast.save(observer, Path(tsfast.__file__).parent / "data" / "adm1-observer.safetensors")
