"""Three problems for benchmarks/solver.py that our solver is never tuned on."""

import numpy as np

from .solver_cases import CVODES, Case


def cart_pole(m, x, u, p):
    _, angle, speed, spin = x
    sin, cos = m.sin(angle), m.cos(angle)
    push = u[0] - 0.5 * speed + p["pole"] * sin * (0.5 * spin * spin + 9.81 * cos)
    acceleration = push / (1 + p["pole"] * sin * sin)
    return [speed, spin, acceleration, -2 * (acceleration * cos + 9.81 * sin) - 0.1 * spin]


def van_der_pol(m, x, u, p):
    return [x[1], p["mu"] * ((1 - x[0] * x[0]) * x[1] - x[0] + u[0])]


def toda_lattice(m, x, u, p):
    place, speed, wall = x[:16], x[16:], np.zeros(1)
    ends = m.concatenate([wall, place, wall])
    force = m.exp(ends[:-1] - ends[1:])
    push = m.concatenate([u, np.zeros(15)])
    return m.concatenate([speed, force[:-1] - force[1:] - speed * p["c"] + push])


def steps(runs, samples, held, size):
    """Random inputs that each last for `held` samples."""
    levels = np.random.default_rng(1).uniform(-size, size, (runs, samples // held, 1))
    return levels.repeat(held, axis=1)


def cart_poles():
    x0 = np.random.default_rng(0).uniform(-1, 1, (256, 4))
    ranges = [(-5, 5), (-3.2, 3.2), (-4, 4), (-8, 8)]
    return Case(cart_pole, ranges, x0, steps(256, 400, 10, 3), 0.02, {"pole": 0.3})


def relaxation():
    ranges, u = [(-2.5, 2.5), (-1.5e5, 1.5e5)], steps(1, 1000, 100, 0.3)
    return Case(van_der_pol, ranges, [2, 0], u, 0.01, {"mu": 1e5}, (*CVODES, "heyoka"), stiff=True)


def lattice():
    x0, peers = np.random.default_rng(0).uniform(-0.5, 0.5, 32), (*CVODES, "heyoka", "JAX RK4")
    return Case(toda_lattice, [(-2, 2)] * 32, x0, steps(1, 1000, 20, 1), 0.1, {"c": 0.05}, peers)


HELD_OUT = {
    "cart and pole, 256 runs of 400": cart_poles,
    "stiff Van der Pol, 1 run of 1,000": relaxation,
    "Toda lattice, 32 states, 1 run of 1,000": lattice,
}
