"""The costly rivals of step doubling, as scorers for `evaluate(scorers=...)`."""

import numpy as np
import torch

from tsfast.world import Ball3D, Euler2D, Oregonator
from tsfast.world.environment import pairs_by_horizon, split_rng
from tsfast.world.layout import stack
from tsfast.world.learner import ladder
from tsfast.world.metrics import true_error_map


def spread(members):
    return np.sqrt(np.var(members, axis=0).sum(1))


def deep_ensemble(others):
    """The spread of the prediction and those of independently trained models."""
    return lambda start, horizon, params, later: spread(
        [later, *(other.one_pass(start, horizon, params) for other in others)]
    )


def input_noise(world, rng):
    """Test-time augmentation: the spread of four predictions from inputs with 1 % noise."""

    @torch.no_grad()
    def score(start, horizon, params, later):
        state, *rest = world.tensors(start, horizon, params)
        noises = torch.from_numpy(rng.standard_normal((4, *start.shape), np.float32)).to(state)
        network = world.network
        noisy = (network.constrain(state + 0.01 * network.scaler.std * noise) for noise in noises)
        return spread([network(state, *rest).cpu().numpy() for state in noisy])

    return score


def richardson(env):
    """The gap between a bundled solver and itself at half the time step, for three solver runs."""
    finer = {
        Ball3D: lambda: Ball3D(2 * env.substeps),
        Euler2D: lambda: Euler2D(env.n, env.cfl / 2),
        Oregonator: lambda: Oregonator(env.n, env.length, refine=2 * env.refine),
    }[type(env)]()
    return lambda start, horizon, params, later: true_error_map(
        env.advance(start, horizon, params), finer.advance(start, horizon, params)
    )


def local_conformal(world, seed, n):
    """The 0.9 quantile of the errors of the 20 most alike of `n` validation pairs.

    Likeness is measured on the parameters and on each channel's mean and spread. The paper pools
    all horizons, which hides the best hint there is; this uses the nearest rung alone.
    """

    def describe(states, params):
        cells = states.reshape(*states.shape[:2], -1)
        return np.hstack([cells.mean(2), cells.std(2), stack(world.layout, params, len(states))])

    seen = {horizon: [] for horizon in ladder(world.max_horizon)}
    batches, rng = list(world.layout.pieces(n)), split_rng("val", seed)
    for horizon, pairs in pairs_by_horizon(world.env, batches, list(seen), rng, "val"):
        error = true_error_map(world.one_pass(pairs.start, horizon, pairs.params), pairs.target)
        means = error.reshape(len(pairs), -1).mean(1)
        seen[horizon].append(np.column_stack([describe(pairs.start, pairs.params), means]))

    def score(start, horizon, params, later):
        table = np.concatenate(seen[min(seen, key=lambda rung: abs(np.log(rung / horizon)))])
        known, errors = table[:, :-1], table[:, -1]
        gaps = (describe(start, params)[:, None] - known) / (known.std(0) + 1e-12)
        return np.quantile(errors[np.square(gaps).sum(2).argsort(1)[:, :20]], 0.9, axis=1)

    return score


def costly_scorers(world, seed):
    """Those that run the network or the solver again, by name."""
    return {
        "input noise": input_noise(world, split_rng("val", seed)),
        "local conformal": local_conformal(world, seed, 80 if world.layout.grid else 800),
        "Richardson": richardson(world.env),
    }
