"""How often the 95 % intervals of `fit_parameters` hold the true value."""

import warnings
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


def spiky(rng: np.random.Generator, y: np.ndarray) -> np.ndarray:
    spikes = rng.uniform(-5, 5, y.shape) * y.std(axis=0) * (rng.random(y.shape) < 0.03)
    return np.where(rng.random(y.shape) < 0.01, -999 - y, white(rng, y) + spikes)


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
    late: int = 0  # samples by which the input acts after it is logged
    input_noise: float = 0  # as a share of the input's spread
    unknown: dict[str, float] = {}  # true constants that the model holds at zero


CASES = [
    Case("Pendulum, angle alone; white noise", pendulum(), 400, 0.05, white),
    Case("The same; noise correlated 0.9 between samples", pendulum(), 400, 0.05, coloured),
    Case("Duffing; unequal sensors, half the values missing", duffing(), 300, 0.1, half_missing),
    Case("Two decays; 20 samples", decay_chain(), 20, 0.4, white),
    Case("Two decays; noise proportional to the signal", decay_chain(), 200, 0.1, proportional),
    Case("Pendulum; 3 % spikes and 1 % sentinels", pendulum(), 400, 0.05, spiky),
    Case("Pendulum; a delay of three samples, not declared", pendulum(), 400, 0.05, white, late=3),
    Case("Pendulum; 20 % noise on the input", pendulum(), 400, 0.05, white, input_noise=0.2),
    Case("Duffing; its cubic term left out", duffing(), 400, 0.1, white, unknown={"k3": 0.1}),
]


def trial(case: Case, rng: np.random.Generator) -> tuple[dict[str, bool], bool]:
    """For one experiment, whether each constant's interval holds it, and whether the fit warned."""
    system, n = case.system.with_params(**case.unknown), case.n_samples
    u = np.repeat(rng.uniform(*system.input_range.T, (n // 10, len(system.inputs))), 10, axis=0)
    y = system.observe(system.simulate(rng.uniform(0.5, 1.5, 2), u, case.dt))
    u = np.roll(u, -case.late, axis=0) + case.input_noise * u.std(axis=0) * rng.normal(size=u.shape)
    guess = {name: value * 2 ** rng.uniform(-1, 1) for name, value in system.params.items()}
    model = system.with_params(**guess | dict.fromkeys(case.unknown, 0))
    free = [name for name in guess if name not in case.unknown]
    fit = fit_parameters(model, Record(u, y + case.noise(rng, y), case.dt), free, show_bar=False)
    held = {name: low < system.params[name] < high for name, (low, high) in fit.interval().items()}
    return held, bool(fit.report.cautions)


def main() -> None:
    use_one_thread()
    warnings.simplefilter("ignore")
    report = Report("Standard errors of fitted constants")
    report.text(
        f"Each row is {TRIALS} simulated experiments for each of {len(SEEDS)} seeds, with fresh "
        "inputs, initial states and noise (about 5 % of the signal), and guesses up to a factor "
        "of two off. `fit_parameters` has its defaults, and is told neither the noise nor the "
        "initial state. Chance alone moves a row's share by about two percentage points. In the "
        "last three rows the model is wrong, and the intervals are widened by what the fit finds."
    )
    rows = []
    for case in CASES:
        generators = [np.random.default_rng(seed) for seed in SEEDS]
        hits, warned = zip(
            *(trial(case, rng) for rng in generators for _ in range(TRIALS)), strict=True
        )
        each = {name: 100 * np.mean([held[name] for held in hits]) for name in hits[0]}
        shares = ", ".join(f"{name} {share:.0f} %" for name, share in each.items())
        overall = f"{np.mean(list(each.values())):.1f} %"
        rows.append([case.label, overall, shares, f"{100 * np.mean(warned):.0f} %"])
    report.table(
        ["Experiment", "95 % intervals that hold the truth", "By constant", "Fits with a caution"],
        rows,
    )
    report.save()


if __name__ == "__main__":
    main()
