"""Rebuild `tsfast.pretrained("euler2d")`."""

from world_recipe import build

from tsfast.world import Euler2D

if __name__ == "__main__":
    gate = {"tolerance": 0.22, "n_pairs": 600, "max_frames": 1024}
    build("euler2d", Euler2D(), 18000, gate, coarse=2, network={"widths": (32,)}, lr=3e-3, reuse=4)
