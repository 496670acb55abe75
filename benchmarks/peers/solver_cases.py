"""What both sides of benchmarks/solver.py share: the problems, and how a solver is measured.

Equations are functions `(m, x, u, p)` of a maths namespace, two arrays and a dict of parameters.
"""

import time
import timeit
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

ENOUGH = 1e-9  # no solver is asked for a smaller error
TOLERANCES = [10.0**-k for k in range(3, 14)]
PEERS = ("heyoka", "CasADi", "sundae", "JAX RK4", "diffrax")
CVODES = ("CasADi", "sundae")


@dataclass
class Case:
    equations: Callable | str  # or the file of a CasADi function of x and u
    ranges: np.ndarray  # [n, 2]
    x0: np.ndarray  # [batch, n]
    u: np.ndarray  # [batch, time, m], each row held until the next
    dt: float
    params: dict[str, float] = field(default_factory=dict)
    peers: tuple[str, ...] = PEERS
    stiff: bool = False
    band: int = 0  # the Jacobian's half bandwidth, if it is banded
    backward: bool = False  # the result is the gradient of `loss` by x0, u and the parameters

    def __post_init__(self):
        self.ranges, self.x0 = np.array(self.ranges, float), np.array(self.x0, float, ndmin=2)
        self.half = np.ptp(self.ranges, axis=1) / 2
        self.times = self.dt * np.arange(self.u.shape[1])
        self.constant = not np.diff(self.u, axis=1).any()


def loss(states):
    return (states**2).mean()


def error(case, result, truth):
    """The largest deviation, as a share of a state's half range or a gradient's largest entry."""
    if case.backward:
        shares = [abs(a - b).max() / abs(b).max() for a, b in zip(result, truth, strict=True)]
    else:
        shares = abs(result - truth[: len(result)]) / case.half
    return float(np.nan_to_num(np.max(shares), nan=np.inf))


def least_time(work, clock=time.process_time):
    """The best of 2 to 30 calls, as many as fit in 50 ms."""
    first = timeit.timeit(work, timer=clock, number=1)
    repeats = int(np.clip(0.05 / (first + 1e-9), 1, 29))
    return min(first, *timeit.repeat(work, timer=clock, number=1, repeat=repeats))


def sweep(case, truth, runs):
    """(setting, error, seconds) for each `(setting, run, tidy)`, until it is exact or slow.

    Only `run()` is timed; `tidy` brings its result into the layout of `truth`. A solver that takes
    one run after another may return the first few of a batch, and its time is scaled up.
    """
    points = []
    for setting, run, tidy in runs:
        result, seconds = tidy(run()), least_time(run)
        share = 1 if case.backward else len(result) / len(truth)
        points.append((setting, error(case, result, truth), seconds / share))
        dearer = len(points) > 1 and points[-1][2] > points[-2][2]
        if (points[-1][1] <= ENOUGH and dearer) or seconds > 0.5:
            break
    return points


def pendulum(m, x, u, p):
    return [x[1], -p["w2"] * m.sin(x[0]) - p["c"] * x[1] + u[0]]


def double_pendulum(m, x, u, p):
    a, b, va, vb = x
    sin, cos = m.sin(a - b), m.cos(a - b)
    upper = -sin * vb * vb - 2 * p["g"] * m.sin(a)
    lower = sin * va * va - p["g"] * m.sin(b)
    inertia = 2 - cos * cos
    return [va, vb, (upper - cos * lower) / inertia, (2 * lower - cos * upper) / inertia]


def robertson(m, x, u, p):
    slow, medium, fast = 0.04 * x[0], 1e4 * x[1] * x[2], 3e7 * x[1] * x[1]
    return [medium - slow, slow - medium - fast, fast]


def hires(m, x, u, p):
    binding = 280 * x[5] * x[7]
    return [
        -1.71 * x[0] + 0.43 * x[1] + 8.32 * x[2] + u[0],
        1.71 * x[0] - 8.75 * x[1],
        -10.03 * x[2] + 0.43 * x[3] + 0.035 * x[4],
        8.32 * x[1] + 1.71 * x[2] - 1.12 * x[3],
        -1.745 * x[4] + 0.43 * x[5] + 0.43 * x[6],
        -binding + 0.69 * x[3] + 1.71 * x[4] - 0.43 * x[5] + 0.69 * x[6],
        binding - 1.81 * x[6],
        1.81 * x[6] - binding,
    ]


def brusselator(m, x, u, p):
    """Two species on a line, interleaved, so that the Jacobian has five diagonals."""
    a, b, wall = x[0::2], x[1::2], np.array([1.0, 3.0])
    padded = m.concatenate([wall, x, wall])
    diffusion = (padded[:-4] - 2 * x + padded[4:]) * (0.02 * (len(a) + 1) ** 2)
    return diffusion + m.stack([1 + a * a * b - 4 * a, 3 * a - a * a * b], 1).ravel()


def pendulums(runs, samples, dt=0.05, torque=None, **options):
    rng, ranges = np.random.default_rng(0), np.array([(-3.2, 3.2), (-8, 8)])
    x0, u = rng.uniform(*ranges.T / 2, (runs, 2)), rng.uniform(-2, 2, (runs, samples, 1))
    u = u if torque is None else np.full_like(u, torque)
    return Case(pendulum, ranges, x0, u, dt, {"w2": 9.81, "c": 0.3}, **options)


def double_pendulums():
    x0 = np.random.default_rng(0).uniform(-1, 1, (1024, 4))
    ranges = [(-3.2, 3.2)] * 2 + [(-8, 8)] * 2
    return Case(double_pendulum, ranges, x0, np.empty((1024, 200, 0)), 0.02, {"g": 9.81})


def reactions(equations, highs, x0, u, dt):
    ranges, u = [(0, high) for high in highs], np.tile(u, (1, 10_000, 1))
    return Case(equations, ranges, x0, u, dt, stiff=True)


def brusselator_line(n, peers):
    places = np.linspace(0, 1, n // 2 + 2)[1:-1]
    x0 = np.stack([1 + np.sin(2 * np.pi * places), np.full(n // 2, 3.0)], 1).ravel()
    u = np.empty((1, 101, 0))
    return Case(brusselator, [(0, 5)] * n, x0, u, 0.1, peers=peers, stiff=True, band=2)


CASES = {
    "pendulum, 1 run of 1,000": lambda: pendulums(1, 1000),
    "pendulum, 1,024 driven runs of 200": lambda: pendulums(1024, 200),
    "pendulum, 1,024 free runs of 200": lambda: pendulums(1024, 200, torque=0),
    "double pendulum, 1,024 runs of 200": double_pendulums,
    "pendulum, 10,000 constant": lambda: pendulums(1, 10_000, 0.01, torque=1),
    "Robertson, 10,000 constant": lambda: reactions(robertson, [1, 4e-5, 1], [1, 0, 0], [], 0.01),
    "HIRES, 10,000 constant": lambda: reactions(
        hires, [1, 0.2, 0.03, 0.5, 0.2, 0.8, 0.006, 0.006], [1, *[0] * 6, 0.0057], [7e-4], 0.0322
    ),
    "Brusselator, 200 states": lambda: brusselator_line(200, (*CVODES, "JAX RK4")),
    "Brusselator, 1,000 states": lambda: brusselator_line(1000, CVODES),
    "Brusselator, 5,000 states": lambda: brusselator_line(5000, ()),
    "backward pass, 256 pendulums of 200": lambda: pendulums(
        256, 200, peers=("JAX RK4", "diffrax"), backward=True
    ),
}
