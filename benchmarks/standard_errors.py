"""How often the 95 % intervals of `fit_parameters` hold the true value."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from common import Report, use_one_thread
from scipy.signal import lfilter

from tsfast import Record, System, fit_parameters
from tsfast.systems import duffing, pendulum

SEEDS, TRIALS = (0, 1, 2), 50
Noise = Callable[[np.random.Generator, np.ndarray], np.ndarray]


def white(rng: np.random.Generator, y: np.ndarray) -> np.ndarray:
    return 0.05 * y.std(axis=0) * rng.normal(size=y.shape)


def coloured(rng: np.random.Generator, y: np.ndarray) -> np.ndarray:
    settled = lfilter([np.sqrt(1 - 0.9**2)], [1, -0.9], white(rng, np.tile(y, (2, 1))), axis=0)
    return settled[len(y) :]


def proportional(rng: np.random.Generator, y: np.ndarray) -> np.ndarray:
    return 0.05 * y * rng.normal(size=y.shape)


def half_missing(rng: np.random.Generator, y: np.ndarray) -> np.ndarray:
    return np.where(rng.random(y.shape) < 0.5, np.nan, white(rng, y) * [0.1, 3])


def decay_chain() -> System:
    return System(
        lambda x, u, p: {"a": -p.k1 * x.a, "b": p.k1 * x.a - p.k2 * x.b},
        states={"a": (0, 2), "b": (0, 2)},
        params={"k1": 1.0, "k2": 0.3},
    )


class Case(NamedTuple):
    label: str
    system: System
    n_samples: int
    dt: float
    noise: Noise


CASES = [
    Case("Pendulum, angle alone; white noise", pendulum(), 400, 0.05, white),
    Case("The same; noise correlated 0.9 between samples", pendulum(), 400, 0.05, coloured),
    Case("Duffing; unequal sensors, half the values missing", duffing(), 300, 0.1, half_missing),
    Case("Two decays; 20 samples", decay_chain(), 20, 0.4, white),
    Case("Two decays; noise proportional to the signal", decay_chain(), 200, 0.1, proportional),
]


def hits(case: Case, rng: np.random.Generator) -> list[bool]:
    """For one simulated experiment, whether each constant's interval holds it."""
    system, n = case.system, case.n_samples
    u = np.repeat(rng.uniform(*system.input_range.T, (n // 10, len(system.inputs))), 10, axis=0)
    y = system.observe(system.simulate(rng.uniform(0.5, 1.5, 2), u, case.dt))
    guess = {name: value * 2 ** rng.uniform(-1, 1) for name, value in system.params.items()}
    fit = fit_parameters(system.with_params(**guess), Record(u, y + case.noise(rng, y), case.dt))
    return [low < system.params[name] < high for name, (low, high) in fit.interval().items()]


def main() -> None:
    use_one_thread()
    report = Report("Standard errors of fitted constants")
    report.text(
        f"Each row is {TRIALS} simulated experiments for each of {len(SEEDS)} seeds, with fresh "
        "inputs, initial states and noise (about 5 % of the signal), and guesses up to a factor "
        "of two off. `fit_parameters` has its defaults, and is told neither the noise nor the "
        "initial state. Chance alone moves a row's share by about two percentage points."
    )
    rows = []
    for case in CASES:
        generators = [np.random.default_rng(seed) for seed in SEEDS]
        held = np.array([hits(case, rng) for rng in generators for _ in range(TRIALS)])
        each = zip(case.system.param_names, 100 * held.mean(axis=0), strict=True)
        shares = ", ".join(f"{name} {share:.0f} %" for name, share in each)
        rows.append([case.label, f"{100 * held.mean():.1f} %", shares])
    report.table(["Experiment", "95 % intervals that hold the truth", "By constant"], rows)
    report.save()


if __name__ == "__main__":
    main()
