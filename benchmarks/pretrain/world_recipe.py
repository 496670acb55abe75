"""What the shipped world models share: train, round to half precision, calibrate, save."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

import tsfast
from tsfast.world import Environment, WorldModel, fit_world_model

DATA = Path(tsfast.__file__).parent / "data"


def ship(name: str, world: WorldModel, gate: dict[str, Any]) -> None:
    """Save `world` with half-precision weights, and a gate calibrated on those very weights."""
    for weight in world.network.parameters():
        weight.data = weight.data.half().float()
    made = vars(world.calibrate(**{"confidence": 0.99, "seed": 1} | gate))
    small = {name: v.astype(np.float32) for name, v in made.items() if isinstance(v, np.ndarray)}
    world.gate = replace(world.gate, **small)
    for weight in world.network.parameters():
        weight.data = weight.data.half()
    tsfast.save(world, DATA / f"{name}.safetensors")


def build(name: str, env: Environment, steps: int, gate: dict[str, Any], **options: Any) -> None:
    ship(name, fit_world_model(env, steps, n_calibration=50, seed=0, **options), gate)
