"""The starts and horizons on which a world model's gate must hold."""

import numpy as np

from tsfast.world import Ball3D, Euler2D, Oregonator
from tsfast.world.environment import split_rng


def mirrored(env, states):
    """The same problems, reflected along the first axis."""
    if isinstance(env, Ball3D):
        return states * [-1, 1, 1, -1, 1, 1, 1, -1, -1]
    signs = np.array([1, -1, 1, 1])[:, None, None] if isinstance(env, Euler2D) else 1
    return (states[:, :, ::-1] * signs).astype(states.dtype)


def off_centre(env, n, rng):
    """Blasts and discs far from where `start` puts them, and balls that start in a corner."""
    states, params = env.start(n, rng, "test")
    places = np.where(rng.random((n, 2)) < 0.5, 0.15, 0.7) + rng.uniform(0, 0.15, (n, 2))
    for row, place in enumerate(places):
        if isinstance(env, Ball3D):
            states[row, :2] = 0.449 * np.sign(place - 0.5)
        elif isinstance(env, Oregonator):
            states[row] = env.target(*place, rng.uniform(0.03, 0.08))
        else:
            states[row] = env.blast(rng.uniform(0.5, 2), rng.uniform(0.8, 1.2), *place)
    return states, params


def cases(env, n, seed):
    """Each case's name, states, parameters, frames in a jump and number of jumps."""
    rng = split_rng("test", seed + 1)
    anywhere, params = env.sample(n, "test", seed)
    first, first_params = env.start(n, rng, "test")
    blasts, blast_params = off_centre(env, n, rng)
    return [
        ("first frames", first, first_params, 64, 1),
        ("first frames, 12 frames", first, first_params, 12, 1),
        ("first frames, one frame", first, first_params, 1, 1),
        ("one frame", anywhere, params, 1, 1),
        ("mirrored", mirrored(env, anywhere), params, 64, 1),
        ("mirrored first frames", mirrored(env, first), first_params, 64, 1),
        ("off-centre first frames", blasts, blast_params, 64, 1),
        ("off-centre, 8 frames old", env.advance(blasts, 8, blast_params), blast_params, 64, 1),
        ("far", *env.sample(n, "far", seed), 64, 1),
        ("192 frames", anywhere, params, 192, 1),
        ("16 jumps of 4 frames", anywhere, params, 4, 16),
        ("16 jumps of 16 frames", anywhere, params, 16, 16),
    ]
