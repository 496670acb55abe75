"""Rebuild `tsfast.pretrained("oregonator")`.

The network is convolutional, so it first learns on a quarter of the area with the same cells,
where a pair costs a quarter as much.
"""

from world_recipe import build

from tsfast.world import Oregonator, fit_world_model

SIZES = {"widths": (48, 64, 96, 96), "patch": 8}

if __name__ == "__main__":
    small, full = Oregonator(n=128, length=50.0), Oregonator()
    options = {"batch_size": 16, "reuse": 4, "n_calibration": 50, "coarse": False, "seed": 0}
    first = fit_world_model(small, 6000, network=SIZES, **options)
    network = full.network(**SIZES)
    network.add_error_head()
    network.load_state_dict(first.network.state_dict())
    gate = {"tolerance": 0.1, "n_pairs": 500}
    build("oregonator", full, 4400, gate, network=network, lr=1e-3, reuse=4)
