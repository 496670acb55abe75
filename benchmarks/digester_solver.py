"""Sixty days of the digester: our compiled solver beside SciPy's BDF."""

from functools import partial

import numpy as np
from common import Report, timed, use_one_thread
from scipy.integrate import solve_ivp

from tsfast.engine.derivatives import differentiate
from tsfast.engine.emit import evaluate_rows
from tsfast.observer.digester.benchmark import DT, benchmark_split
from tsfast.systems import System, adm1
from tsfast.systems.digester.constants import KINETIC_NAMES

GOAL = 1e-4


def bdf(plant: System, x0: np.ndarray, feed: np.ndarray, rtol: float) -> np.ndarray:
    """BDF on our machine code and exact Jacobian, restarted only where the feed changes."""
    n, params = len(x0), plant.param_array()[None]
    jacobian = differentiate(plant.rhs_graph, [("x", i) for i in range(n)])

    def slope(t: float, x: np.ndarray, u: np.ndarray) -> np.ndarray:
        return evaluate_rows(plant.rhs_graph, x[None], u, params)[0]

    def matrix(t: float, x: np.ndarray, u: np.ndarray) -> np.ndarray:
        return evaluate_rows(jacobian, x[None], u, params).reshape(n, n)

    starts = [0, *(np.flatnonzero(np.diff(feed[:-1], axis=0).any(1)) + 1)]
    settings = {"rtol": rtol, "atol": 1e-3 * rtol * np.ptp(plant.state_range, axis=1) / 2}
    rows = [x0]
    for start, end in zip(starts, [*starts[1:], len(feed) - 1], strict=True):
        times, u = np.arange(1, end - start + 1) * DT, feed[start][None]
        run = solve_ivp(
            slope, (0, times[-1]), rows[-1], "BDF", times, args=(u,), jac=matrix, **settings
        )
        rows.extend(run.y.T)
    return np.array(rows)


def main() -> None:
    use_one_thread()
    series, nominal = benchmark_split("val", 4), adm1("pyadm1ode")
    rows = []
    for i, mode in enumerate(series.modes):
        factors = zip(KINETIC_NAMES, series.kinetic_factors[i], strict=True)
        plant = nominal.with_params(**{k: nominal.params[k] * factor for k, factor in factors})
        for name, feed in (("phases", series.feed[i]), ("logged", series.noisy_feed[i])):
            rows.append([mode, name, *compare(plant, series.states[i, 0], feed)])

    report = Report("Simulating the digester")
    report.text(
        "One 60-day series of each mode, with hourly rows. The error is the largest relative one "
        "in any state or output, against our solver at rtol 1e-9. Each solver runs at the loosest "
        f"power of ten for rtol that keeps it within {GOAL:.0e}. SciPy's BDF calls the same "
        "compiled right-hand side and exact Jacobian, and restarts only where the feed changes. "
        "The benchmark's feed comes in phases and is constant for nine days in ten, which BDF "
        "crosses in long steps. A logged feed changes every hour."
    )
    columns = [f"{who} {what}" for who in ("our", "BDF") for what in ("rtol", "error", "ms")]
    report.table(["Mode", "Feed", *columns, "BDF / ours"], rows)
    report.save()


def compare(plant: System, x0: np.ndarray, feed: np.ndarray) -> list[str]:
    def everything(states: np.ndarray) -> np.ndarray:
        return np.hstack([states, plant.observe(states)])

    def ours(plant: System, x0: np.ndarray, feed: np.ndarray, rtol: float) -> np.ndarray:
        return plant.simulate(x0, feed, DT, rtol=rtol)

    exact, cells, seconds = everything(ours(plant, x0, feed, 1e-9)), [], []
    for solver in (ours, bdf):
        for rtol in 10.0 ** -np.arange(4, 11):
            states, cost = timed(partial(solver, plant, x0, feed, rtol))
            if (error := np.abs(everything(states) / exact - 1).max()) <= GOAL:
                break
        seconds.append(cost)
        cells += [f"{rtol:.0e}", f"{error:.0e}", f"{1e3 * seconds[-1]:.0f}"]
    return [*cells, f"{seconds[1] / seconds[0]:.0f}"]


if __name__ == "__main__":
    main()
