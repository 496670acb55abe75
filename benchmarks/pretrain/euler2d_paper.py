"""Rebuild `tsfast.pretrained("euler2d-paper")`: one network, mapped by step doubling."""

from world_recipe import build

from tsfast.world import Euler2D

if __name__ == "__main__":
    gate, sizes = {"tolerance": 0.22, "n_pairs": 300}, {"widths": (48, 64, 96, 96)}
    method = {"coarse": False, "error_map": "step doubling"}
    build("euler2d-paper", Euler2D(), 7200, gate, network=sizes, **method)
