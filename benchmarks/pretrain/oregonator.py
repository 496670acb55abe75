"""Rebuild `tsfast.pretrained("oregonator")`.

The network is convolutional, so it first learns on a quarter of the area with the same cells,
where a pair costs a quarter as much.
"""

from world_recipe import build

from tsfast.world import Oregonator, fit_world_model

SIZES = {"widths": (48, 64, 96, 96), "patch": 8}

if __name__ == "__main__":
    small, full = Oregonator(n=128, length=50.0), Oregonator()
    first = fit_world_model(
        small, 6000, network=SIZES, batch_size=16, reuse=5, n_calibration=50, seed=0
    )
    network = full.network(**SIZES)
    network.load_state_dict(first.network.state_dict())
    build(
        "oregonator",
        full,
        4400,
        tolerance=0.1,
        n_calibration=300,
        network=network,
        lr=1e-3,
        reuse=5,
    )
