"""Rebuild `tsfast.pretrained("ball3d")`."""

from world_recipe import build

from tsfast.world import Ball3D

if __name__ == "__main__":
    gate = {"tolerance": 0.08, "n_pairs": 3600, "confidence": 0.999}
    gate |= {"max_jumps": 16, "max_frames": 1024}
    build("ball3d", Ball3D(), 10000, gate, network={"hidden_size": 48, "depth": 3}, lr=3e-3)
