"""What the three shipped world models share: train, round to half precision, calibrate, save."""

from pathlib import Path
from typing import Any

import torch

import tsfast
from tsfast.storage import write_saved
from tsfast.world import Environment, WorldModel, fit_world_model

DATA = Path(tsfast.__file__).parent / "data"
# The grids are calibrated on a few hundred pairs, so their gates keep a wider margin.
CONFIDENCE = {"oregonator": 0.999, "euler2d": 0.999, "ball3d": 0.95}


def ship(name: str, world: WorldModel, tolerance: float, n_calibration: int) -> None:
    """Save `world` with half-precision weights, and a gate calibrated on those very weights."""
    weights = dict(world.network.named_parameters())
    with torch.no_grad():
        for weight in weights.values():
            weight.copy_(weight.half())
    # A field's early frames are its hardest, and pairs that fit a trajectory favour them.
    fit = bool(world.layout.grid)
    world.calibrate(tolerance, 0.05, n_calibration, confidence=CONFIDENCE[name], fit=fit, seed=1)
    saved = world.to_saved()
    saved.parts["network"].tensors.update({key: w.half() for key, w in weights.items()})
    write_saved(DATA / f"{name}.safetensors", "world-model", saved)


def build(
    name: str, env: Environment, steps: int, tolerance: float, n_calibration: int, **options: Any
) -> None:
    world = fit_world_model(env, steps, n_calibration=50, seed=0, **options)
    ship(name, world, tolerance, n_calibration)
