"""Rebuild `tsfast.pretrained("euler2d")`."""

from world_recipe import build

from tsfast.world import Euler2D

if __name__ == "__main__":
    build(
        "euler2d",
        Euler2D(),
        7200,
        tolerance=0.22,
        n_calibration=800,
        network={"widths": (48, 64, 96, 96)},
    )
