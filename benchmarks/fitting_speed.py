"""`fit_parameters` against SciPy's `least_squares` over the same solver."""

import resource
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from typing import NamedTuple

import numpy as np
from common import Report, cpu_seconds, timed, use_one_thread
from scipy.optimize import least_squares
from scipy.signal import lfilter

from tsfast import Record, System, fit_parameters
from tsfast.systems import duffing, pendulum

TRIALS = 10


def tanks_in_series(n: int) -> System:
    return System(
        lambda x, u, p: {
            f"h{i}": (p[f"k{i - 1}"] * x[f"h{i - 1}"] if i else u.q) - p[f"k{i}"] * x[f"h{i}"]
            for i in range(n)
        },
        states={f"h{i}": (0, 2) for i in range(n)},
        inputs={"q": (0, 1)},
        params={f"k{i}": 0.5 + 0.2 * i for i in range(n)},
    )


class Case(NamedTuple):
    label: str
    system: System
    n_samples: int
    dt: float


CASES = [
    Case("Pendulum, angle alone", pendulum(), 1000, 0.02),
    Case("The same", pendulum(), 100, 0.05),
    Case("The same", pendulum(), 30_000, 0.02),
    Case("Duffing, both states", duffing(), 1000, 0.1),
    Case("Six tanks in series, every level", tanks_in_series(6), 2000, 0.05),
]


def experiment(case: Case, seed: int) -> tuple[System, Record]:
    """The system with its constants 20 to 30 % off, and a noisy record of the true one."""
    system, rng = case.system, np.random.default_rng(seed)
    ((low, high),) = system.input_range
    u = np.repeat(rng.uniform(low, high, case.n_samples // 10), 10)
    y = system.observe(system.simulate(rng.uniform(0.5, 1.5, len(system.states)), u, case.dt))
    y += 0.05 * y.std(axis=0) * rng.normal(size=y.shape)
    off = 1 + rng.choice([-1, 1], len(system.params)) * rng.uniform(0.2, 0.3, len(system.params))
    guess = dict(zip(system.params, system.param_array() * off, strict=True))
    return system.with_params(**guess), Record(u, y, case.dt)


def ours(system: System, record: Record) -> np.ndarray:
    return fit_parameters(system, record).residuals[0]


def with_scipy(system: System, record: Record) -> np.ndarray:
    p, start = len(system.params), system.state_range.mean(axis=1)
    start[: record.y.shape[1]] = record.y[0]  # in every case the first states are the outputs

    def residuals(z: np.ndarray) -> np.ndarray:
        model = system.with_params(**dict(zip(system.params, z, strict=False)))
        return (record.y - model.observe(model.simulate(z[p:], record.u, record.dt))).ravel()

    return least_squares(residuals, np.r_[system.param_array(), start]).fun.reshape(record.y.shape)


def long_log(n_samples: int) -> tuple[float, float]:
    """The seconds of one fit to a long and untidy log, and the gigabytes of its whole process."""
    use_one_thread()
    warnings.simplefilter("ignore")
    for n in (1000, n_samples):  # the first compiles
        system, record = experiment(Case("", pendulum(), n, 0.02), seed=0)
        rng = np.random.default_rng(1)
        record.y[:, 0] += lfilter([0.01], [1, -0.9], rng.normal(size=n))
        record.y[rng.choice(n, n // 1000)] = -999
        fit, seconds = timed(partial(fit_parameters, system, record, show_bar=False))
    assert all(abs(fit.params[k] - v) < 4 * fit.std[k] for k, v in pendulum().params.items())
    return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


def main() -> None:
    use_one_thread()
    report = Report("The time of a fit")
    report.text(
        f"Each row is {TRIALS} simulated records with 5 % white noise, an unknown start, and every "
        "constant guessed 20 to 30 % off. The peer is SciPy's `least_squares` with its defaults "
        "over `System.simulate`; it gives no standard errors, while ours are included. Times are "
        "the median and the longest, once compiled. A fit is right if it leaves only the noise."
    )
    rows = []
    for case in CASES:
        trials = [experiment(case, seed) for seed in range(TRIALS)]
        cells, fits = [case.label, f"{case.n_samples:,}"], (ours, with_scipy)
        seconds = [[cpu_seconds(partial(fit, *trial), 2) for fit in fits] for trial in trials]
        for fit, ms in zip(fits, 1e3 * np.transpose(seconds), strict=True):
            right = sum((fit(*trial).std(0) < 0.07 * trial[1].y.std(0)).all() for trial in trials)
            cells += [f"{np.median(ms):.1f} ms ({ms.max():.1f})", f"{right} of {TRIALS}"]
        rows.append(cells)
    report.table(["System", "Rows", "`fit_parameters`", "Right", "SciPy", "Right"], rows)
    report.text(
        "Long logs of the pendulum, with coloured noise added and a sentinel in every thousandth "
        "row. Each is fitted in a process of its own, whose peak memory includes Python's."
    )
    lengths = [10_000, 100_000, 1_000_000]
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        costs = zip(lengths, pool.map(long_log, lengths), strict=True)
        rows = [[f"{n:,}", f"{seconds:.2f} s", f"{size:.2f} GB"] for n, (seconds, size) in costs]
    report.table(["Rows", "Time", "Peak memory"], rows)
    report.save()


if __name__ == "__main__":
    main()
