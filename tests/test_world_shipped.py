"""The shipped world models, scored again on new pairs."""

from pathlib import Path

import pytest

import tsfast
from tsfast.world import rmse
from tsfast.world.metrics import auroc, reduction, top_share, true_error_map
from tsfast.world.physics import is_physical

# name, pairs, RMSE limit, and the least AUROC and reduction that so few pairs can confirm
SHIPPED = [
    ("oregonator", 64, 0.05, 0.8, 0.4),
    ("euler2d", 100, 0.11, 0.85, 0.35),
    ("ball3d", 3000, 0.04, 0.93, 0.5),
]


@pytest.mark.parametrize(("name", "n", "limit", "least_auroc", "least_reduction"), SHIPPED)
def test_a_shipped_model_keeps_its_scores(name, n, limit, least_auroc, least_reduction):
    world = tsfast.pretrained(name)
    pairs = world.env.pairs(n, 64, seed=0)
    out = world.predict(pairs.start, 64, pairs.params, fallback=False)
    errors, doubted = rmse(out.state, pairs.target), out.reason != ""
    worst = top_share(true_error_map(out.state, pairs.target).reshape(n, -1).mean(1), 0.25)
    assert errors.mean() < limit
    assert auroc(out.score, worst) > least_auroc
    assert reduction(out.score, errors) > least_reduction
    assert (world.gate.tolerance, world.gate.risk) == (2 * limit, 0.05)
    assert ((errors > 2 * limit) & ~doubted).mean() <= 0.05
    assert doubted.mean() < 0.3
    assert is_physical(world.env, out.state).all()

    far = world.env.pairs(n // 5, 64, "far", seed=0)
    assert rmse(world.predict(far.start, 64, far.params).state, far.target).mean() < limit
    assert (Path(tsfast.__file__).parent / "data" / f"{name}.safetensors").stat().st_size < 3e6
