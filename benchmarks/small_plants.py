"""Small plants with their sensors, and logs of them in which something is not as declared."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from sympy import Max, exp, sin, sqrt, tanh

from tsfast import System, Table, t


class Plant(NamedTuple):
    system: System
    dt: float
    noise_std: dict[str, float]
    x0: list[float]  # where the plant starts; no filter is told
    levels: list[tuple[float, float]]  # between which each input steps
    n_held: int  # samples between steps
    n_samples: int = 2000


def _reads(*names):
    return lambda x, u, p: {name: x[name] for name in names}


def pendulum() -> Plant:
    def f(x, u, p):
        return {"q": x.w, "w": -p.g / p.L * sin(x.q) - p.c * x.w + u.torque / (p.m * p.L**2)}

    params = {"g": 9.81, "L": 1.0, "c": 0.4, "m": 1.0}
    system = System(f, {"q": (-2, 2), "w": (-6, 6)}, {"torque": (-3, 3)}, params, _reads("q"))
    return Plant(system, 0.02, {"q": 0.02}, [0.8, 0], [(-2, 2)], 40)


def tanks() -> Plant:
    def f(x, u, p):
        down, out = p.k1 * sqrt(Max(x.h1, 0)), p.k2 * sqrt(Max(x.h2, 0))
        return {"h1": p.b * u.pump - down, "h2": down - out}

    states, params = {"h1": (0, 10), "h2": (0, 10)}, {"k1": 0.05, "k2": 0.045, "b": 0.03}
    system = System(f, states, {"pump": (0, 6)}, params, _reads("h2"), positive=states)
    return Plant(system, 4, {"h2": 0.05}, [3, 4], [(1.5, 4.5)], 50)


def reactor() -> Plant:
    def f(x, u, p):
        rate = p.k0 * exp(-p.E / x.T) * x.c
        heat = p.q * (p.Tf - x.T) + p.dH * rate + p.UA * (u.Tc - x.T)
        return {"c": u.cf * p.q - p.q * x.c - rate, "T": heat}

    params = {"k0": 7.2e10, "E": 8750, "q": 1, "Tf": 350, "dH": 120, "UA": 2.1}
    states, inputs = {"c": (0, 1.2), "T": (300, 380)}, {"cf": (0, 1.2), "Tc": (285, 315)}
    system = System(f, states, inputs, params, _reads("T"), positive=["c"])
    return Plant(system, 0.05, {"T": 0.3}, [0.8, 325], [(0.8, 1.1), (292, 310)], 50)


def thermal_chain(n: int = 5) -> Plant:
    def f(x, u, p):
        T = [x[f"T{i}"] for i in range(n)]
        flows = [u.power, *(p[f"G{i}"] * (T[i] - T[i + 1]) for i in range(n - 1))]
        flows.append(p[f"G{n - 1}"] * (T[-1] - 20))
        return {f"T{i}": (flows[i] - flows[i + 1]) / p[f"C{i}"] for i in range(n)}

    params = {f"G{i}": 0.4 * n for i in range(n)} | {f"C{i}": 250 / n for i in range(n)}
    sensors = {f"T{n // 5}": 0.1, f"T{n - 1}": 0.1}
    states = {f"T{i}": (20, 80) for i in range(n)}
    system = System(f, states, {"power": (0, 25)}, params, _reads(*sensors))
    return Plant(system, 5, sensors, [30] * n, [(0, 22)], 80)


def chemostat() -> Plant:
    def f(x, u, p):
        growth = p.mu * x.S / (p.K + x.S) * x.X
        return {"X": growth - u.D * x.X, "S": u.D * (p.Sin - x.S) - growth / p.Y}

    states, params = {"X": (0, 8), "S": (0, 10)}, {"mu": 0.5, "K": 2.0, "Y": 0.5, "Sin": 10.0}
    system = System(f, states, {"D": (0, 0.3)}, params, _reads("X"), positive=states)
    return Plant(system, 0.1, {"X": 0.05}, [2, 4], [(0.05, 0.22)], 100)


def cell() -> Plant:
    def f(x, u, p):
        return {"soc": u.I / p.Q, "v": (p.R1 * u.I - x.v) / p.tau}

    def h(x, u, p):
        return {"V": 3.3 + 0.9 * x.soc + x.v + p.R0 * u.I}

    params = {"Q": 10800, "R0": 0.03, "R1": 0.03, "tau": 100}
    system = System(f, {"soc": (0, 1), "v": (-0.3, 0.15)}, {"I": (-20, 8)}, params, h)
    return Plant(system, 1, {"V": 0.005}, [0.95, 0], [(-4.5, 1)], 10, 3000)


def motor() -> Plant:
    def f(x, u, p):
        return {"i": (u.V - p.R * x.i - p.k * x.w) / p.L, "w": (p.k * x.i - p.b * x.w) / p.J}

    params = {"R": 1.2, "L": 0.01, "k": 0.05, "b": 2e-4, "J": 4e-4}
    system = System(f, {"i": (-15, 15), "w": (-450, 450)}, {"V": (-24, 24)}, params, _reads("i"))
    return Plant(system, 0.002, {"i": 0.05}, [0, 100], [(4, 20)], 100)


def predators() -> Plant:
    def f(x, u, p):
        eaten = p.a * x.prey * x.hunters
        prey = p.r * x.prey * (1 - x.prey / p.K) - eaten
        return {"prey": prey, "hunters": p.e * eaten - (p.d + u.cull) * x.hunters}

    states = {"prey": (0, 100), "hunters": (0, 30)}
    params = {"r": 1.0, "K": 120, "a": 0.08, "e": 0.2, "d": 0.3}
    system = System(f, states, {"cull": (0, 0.5)}, params, _reads("prey"), positive=states)
    return Plant(system, 0.05, {"prey": 1.0}, [40, 5], [(0, 0.4)], 120)


def two_masses() -> Plant:
    def f(x, u, p):
        link = p.k2 * (x.q2 - x.q1) + p.c * (x.v2 - x.v1)
        a1 = (link - p.k1 * x.q1 - p.k3 * x.q1**3 - p.c * x.v1) / p.m1
        return {"q1": x.v1, "v1": a1, "q2": x.v2, "v2": (u.F - link) / p.m2}

    def h(x, u, p):
        return {"q1": x.q1, "v2": x.v2}

    states = {"q1": (-1, 1), "v1": (-3, 3), "q2": (-2, 2), "v2": (-5, 5)}
    params = {"k1": 20, "k2": 15, "k3": 10, "c": 1.0, "m1": 1.0, "m2": 0.7}
    system = System(f, states, {"F": (-10, 10)}, params, h)
    return Plant(system, 0.02, {"q1": 0.005, "v2": 0.03}, [0.2, 0, 0.3, 0], [(-6, 6)], 30)


def mixer() -> Plant:
    def f(x, u, p):
        out = p.k * sqrt(Max(x.h, 0))
        level = (u.feed + u.water - out) / p.A
        salt = (u.feed * (p.cin - x.c) - u.water * x.c) / (p.A * (x.h + 0.1))
        return {"h": level, "c": salt, "late": (x.c - x.late) / p.lag}

    states = {"h": (0, 3), "c": (0, 50), "late": (0, 50)}
    params, inputs = {"k": 1.5, "A": 6, "cin": 50, "lag": 3}, {"feed": (0, 1.5), "water": (0, 1.5)}
    system = System(f, states, inputs, params, _reads("h", "late"), positive=states)
    return Plant(system, 0.25, {"h": 0.01, "late": 0.2}, [1, 20, 20], [(0.4, 1.3)] * 2, 70)


def room() -> Plant:
    outside = Table([0, 6, 15, 24, 30, 39, 48], [4, 1, 11, 5, 0, 9, 3])

    def f(x, u, p):
        inner, outer = p.G1 * (x.air - x.wall), p.G2 * (x.wall - outside(t))
        return {"air": (p.P * u.valve - inner) / p.C1, "wall": (inner - outer) / p.C2}

    params = {"P": 5.0, "G1": 0.6, "G2": 0.25, "C1": 0.4, "C2": 3.0}
    states = {"air": (5, 30), "wall": (0, 25)}
    system = System(f, states, {"valve": (0, 1)}, params, _reads("air"))
    return Plant(system, 0.024, {"air": 0.1}, [18, 13], [(0.1, 0.9)], 60)


def drug() -> Plant:
    def f(x, u, p):
        exchange, cleared = p.k12 * x.blood - p.k21 * x.tissue, p.V * x.blood / (p.K + x.blood)
        return {"blood": u.rate - exchange - cleared, "tissue": exchange}

    states = {"blood": (0, 20), "tissue": (0, 40)}
    params = {"k12": 0.6, "k21": 0.3, "V": 6.0, "K": 8.0}
    system = System(f, states, {"rate": (0, 5)}, params, _reads("blood"), positive=states)
    return Plant(system, 0.1, {"blood": 0.15}, [1, 0], [(0, 4.5)], 40, 600)


def car() -> Plant:
    def f(x, u, p):
        front = p.Cf * tanh(8 * (u.steer - (x.side + 1.2 * x.yaw) / p.v))
        rear = -p.Cr * tanh(8 * (x.side - 1.5 * x.yaw) / p.v)
        return {"side": (front + rear) / p.m - p.v * x.yaw, "yaw": (1.2 * front - 1.5 * rear) / p.J}

    params = {"Cf": 8000, "Cr": 11000, "m": 1500, "J": 2500, "v": 15}
    states = {"side": (-1, 1), "yaw": (-0.5, 0.5)}
    system = System(f, states, {"steer": (-0.1, 0.1)}, params, _reads("yaw"))
    return Plant(system, 0.01, {"yaw": 0.004}, [0, 0], [(-0.06, 0.06)], 80)


def oscillator() -> Plant:
    def f(x, u, p):
        return {"q": x.v, "v": p.mu * (1 - x.q**2) * x.v - p.k * x.q + u.force}

    states = {"q": (-3, 3), "v": (-5, 5)}
    system = System(f, states, {"force": (-1, 1)}, {"mu": 1.5, "k": 1.0}, _reads("q"))
    return Plant(system, 0.05, {"q": 0.1}, [2, 0], [(-0.5, 0.5)], 50, 1000)


TUNED_ON = (pendulum, tanks, reactor, thermal_chain, chemostat, cell)
KEPT_ASIDE = (motor, predators, two_masses, mixer, room, drug, car, oscillator)


class Log(NamedTuple):
    fault: str
    culprit: str  # the constant, sensor or input at fault
    y: np.ndarray
    u: np.ndarray
    x: np.ndarray


def logs(plant: Plant, rng: np.random.Generator, n_each: int) -> Iterator[Log]:
    """Logs of the exact plant, and with each kind of fault."""
    system, n, sensors = plant.system, plant.n_samples, list(plant.noise_std)
    noise = np.array(list(plant.noise_std.values()))
    # A temperature in kelvin or an activation energy is never 20 % off.
    constants = [name for name in system.params if name not in ("E", "Tf")]

    def off(name):
        return system.params[name] * (1 + rng.choice([-1, 1]) * rng.uniform(0.2, 0.5))

    def log(fault, culprit="", params=None, gain=1, drift=0):
        u = rng.uniform(*np.transpose(plant.levels), (n, len(plant.levels)))
        u = u.repeat(plant.n_held, 0)[:n]
        x = system.simulate(plant.x0, u * gain, plant.dt, params=params)
        y = system.observe(x, u * gain, params) + noise * rng.normal(size=(n, len(noise)))
        return Log(fault, culprit, y + drift, u, x)

    ramp = np.linspace(-0.5, 1, n).clip(0)[:, None]
    for k in range(n_each):
        yield log("none")
        name = constants[k % len(constants)]
        yield log("one constant", name, {name: off(name)})
        yield log("all constants", "", {name: off(name) for name in constants})
        gain = np.r_[rng.uniform(0.7, 0.85), np.ones(len(plant.levels) - 1)]
        yield log("weak input", system.input_names[0], gain=gain)
        drifting, size = k % len(sensors), rng.choice([-1, 1]) * 3 * 10 ** rng.uniform()
        drift = size * noise * ramp * (np.arange(len(sensors)) == drifting)
        yield log("drift", sensors[drifting], drift=drift)
