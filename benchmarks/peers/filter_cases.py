"""What both sides of benchmarks/filter_speed.py share: the plants, and how time is taken.

Equations are functions `(m, x, u)` of a maths namespace, the states and one input.
"""

import time
from collections.abc import Callable
from typing import NamedTuple

DT, NOISE, Q, P0 = 0.02, 0.02, 1e-3, 0.01  # Q is per unit of time
ALPHA, BETA, KAPPA = 0.75, 2, 0
N_LOG, N_LIVE = 10_000, 1000


class Plant(NamedTuple):
    rates: Callable
    readings: Callable  # (m, x)
    x0: list[float]
    reach: float  # of every state's range


def pendulum(m, x, u):
    return [x[1], u - 9.81 * m.sin(x[0]) - 0.3 * x[1]]


def lorenz(m, x, u):
    return [10 * (x[1] - x[0]), x[0] * (28 - x[2]) - x[1] + u, x[0] * x[1] - 8 / 3 * x[2]]


def crane(m, x, u):
    _, angle, speed, spin = x
    sin, cos = m.sin(angle), m.cos(angle)
    push = u - 0.5 * speed + 0.3 * sin * (0.5 * spin * spin + 9.81 * cos)
    acceleration = push / (1 + 0.3 * sin * sin)
    return [speed, spin, acceleration, -2 * (acceleration * cos + 9.81 * sin) - 0.1 * spin]


def chain(m, x, u):
    place, speed = [0, *(x[i] for i in range(5))], [x[i] for i in range(5, 10)]
    pulls = [(b - a) + (b - a) ** 3 for a, b in zip(place, place[1:], strict=False)] + [u]
    return speed + [pulls[i + 1] - pulls[i] - 0.2 * speed[i] for i in range(5)]


PLANTS = {
    "pendulum": Plant(pendulum, lambda m, x: [x[0]], [1.5, 0], 5),
    "Lorenz": Plant(lorenz, lambda m, x: [x[0]], [1, 5, 20], 40),
    "crane": Plant(crane, lambda m, x: [x[0], x[0] + m.sin(x[1]) / 2], [0, 0.5, 0, 0], 4),
    "chain of five masses": Plant(chain, lambda m, x: [x[1], x[4]], [0.2] * 5 + [0] * 5, 3),
}


def timed(work):
    start = time.process_time()
    result = work()
    return result, time.process_time() - start


def least(work, repeats=7):
    """The result of `work`, and the least CPU time of several calls."""
    return min((timed(work) for _ in range(repeats)), key=lambda pair: pair[1])
