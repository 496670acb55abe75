"""The shipped world models, scored again on new pairs."""

from pathlib import Path

import numpy as np
import pytest

import tsfast
from tsfast.world import rmse
from tsfast.world.metrics import auroc, top_share, true_error_map
from tsfast.world.physics import is_physical

# name, pairs, RMSE limit, tolerance, and the least AUROC that so few pairs can confirm
SHIPPED = [
    ("oregonator", 64, 0.05, 0.1, 0.9),
    ("euler2d", 100, 0.02, 0.22, 0.9),
    ("euler2d-paper", 100, 0.11, 0.22, 0.85),
    ("ball3d", 3000, 0.02, 0.08, 0.94),
]


@pytest.mark.parametrize(("name", "n", "limit", "tolerance", "least_auroc"), SHIPPED)
def test_a_shipped_model_keeps_its_scores(name, n, limit, tolerance, least_auroc):
    world = tsfast.pretrained(name)
    pairs = world.env.pairs(n, 64, seed=0)
    out = world.predict(pairs.start, 64, pairs.params, fallback=False)
    errors, doubted = rmse(out.state, pairs.target), out.reason != ""
    worst = top_share(true_error_map(out.state, pairs.target).reshape(n, -1).mean(1), 0.25)
    assert errors.mean() < limit
    assert auroc(out.score, worst) > least_auroc
    assert (world.gate.tolerance, world.gate.risk) == (tolerance, 0.05)
    assert ((errors > tolerance) & ~doubted).mean() <= 0.05
    assert doubted.mean() < (0.3 if name.endswith("paper") else 0.15)
    assert is_physical(world.env, out.state).all()

    far = world.env.pairs(n // 5, 64, "far", seed=0)
    assert (
        rmse(world.predict(far.start, 64, far.params).state, far.target) > tolerance
    ).mean() <= 0.05
    assert (Path(tsfast.__file__).parent / "data" / f"{name}.safetensors").stat().st_size < 3e6


@pytest.mark.parametrize("horizon", [1, 16, 64, 192])
def test_the_gas_s_gate_holds_on_first_frames_mirrored_and_off_centre(horizon):
    world, rng = tsfast.pretrained("euler2d"), np.random.default_rng(5)
    first = world.env.start(10, rng, "test")[0]
    blasts = [world.env.blast(1.2, 1.0, *place) for place in rng.uniform(0.15, 0.35, (4, 2))]
    mirrored = first[:6, :, ::-1] * np.array([1, -1, 1, 1])[:, None, None]
    states = np.concatenate([first, mirrored, blasts])
    out = world.predict(states, horizon)
    errors = rmse(out.state, world.env.advance(states, horizon))
    assert (errors > world.gate.tolerance).mean() <= 0.05
    assert errors[out.deferred].max(initial=0) == 0
    assert not out.deferred.all()
