"""What the three shipped world models share: train, round to half precision, calibrate, save."""

from pathlib import Path
from typing import Any

import tsfast
from tsfast.world import Environment, WorldModel, fit_world_model

DATA = Path(tsfast.__file__).parent / "data"
# The grids are calibrated on a few hundred pairs, so their gates keep a wider margin.
CONFIDENCE = {"oregonator": 0.999, "euler2d": 0.999, "ball3d": 0.95}


def ship(name: str, world: WorldModel, tolerance: float, n_calibration: int) -> None:
    """Save `world` with half-precision weights, and a gate calibrated on those very weights."""
    for weight in world.network.parameters():
        weight.data = weight.data.half().float()
    # A field's early frames are its hardest, and pairs that fit a trajectory favour them.
    fit = bool(world.layout.grid)
    world.calibrate(tolerance, 0.05, n_calibration, confidence=CONFIDENCE[name], fit=fit, seed=1)
    for weight in world.network.parameters():
        weight.data = weight.data.half()
    tsfast.save(world, DATA / f"{name}.safetensors")


def build(
    name: str, env: Environment, steps: int, tolerance: float, n_calibration: int, **options: Any
) -> None:
    world = fit_world_model(env, steps, n_calibration=50, seed=0, **options)
    ship(name, world, tolerance, n_calibration)
