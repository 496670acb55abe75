"""Rebuild `tsfast.pretrained("ball3d")`."""

from world_recipe import build

from tsfast.world import Ball3D

if __name__ == "__main__":
    build(
        "ball3d",
        Ball3D(),
        3000,
        tolerance=0.08,
        n_calibration=4000,
        network={"hidden_size": 48, "depth": 3},
        lr=3e-3,
    )
