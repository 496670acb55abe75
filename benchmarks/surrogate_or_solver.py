"""Surrogates beside our own solver at the same accuracy, and against recorded trajectories."""

from functools import partial

import h5py
import numpy as np
from common import HERE, Report, cpu_seconds, timed, use_one_thread
from sympy import sin

import tsfast
from tsfast import systems
from tsfast.pinn.surrogate.data import StepSampler
from tsfast.tsdata import free_pendulum, load_or_skip

fit = partial(tsfast.fit_surrogate, seed=0, show_bar=False)


def rmse(error: np.ndarray, axis: int | None = None) -> np.ndarray:
    return np.sqrt(np.mean(error**2, axis))


def race(system: tsfast.System, dt: float) -> list[object]:
    surrogate, training = timed(lambda: fit(system, dt))
    sampler = StepSampler(system, dt, "zoh", {}, np.random.default_rng(1))
    runs, half = sampler.free_runs(64, 500), sampler.half
    truth = system.simulate(runs.x0, runs.u, dt, rtol=1e-10)
    inside = sampler.inside(truth).all(1)
    x0, u, truth = runs.x0[inside], runs.u[inside], truth[inside]
    n_steps = len(u) * 500

    def error(states: np.ndarray) -> float:
        return float(rmse((states - truth) / half))

    alone = partial(surrogate.simulate, x0, u, fallback=False)
    accuracy, network = error(alone()), cpu_seconds(alone) / n_steps
    guarded = cpu_seconds(partial(surrogate.simulate, x0, u)) / n_steps
    times = []
    for method in ("auto", "nonstiff", "stiff"):
        for tol in 10 ** -np.arange(1, 9, 0.25):
            solve = partial(system.simulate, x0, u, dt, rtol=tol, atol=tol * half, method=method)
            if error(solve()) <= accuracy:
                times.append(cpu_seconds(solve, 3) / n_steps)
                break
    default = cpu_seconds(partial(system.simulate, x0, u, dt), 3) / n_steps
    return [
        system.name,
        dt,
        f"{training:.0f}",
        f"{accuracy:.1e}",
        f"{error(x0[:, None]):.1e}",
        *(f"{seconds * 1e6:.2f}" for seconds in (network, guarded, min(times), default)),
        f"{min(times) / network:.1f}",
        f"{surrogate.solver_share:.1%}",
    ]


def races(report: Report) -> None:
    report.text(
        "Fresh free runs of 500 steps that stay inside the ranges. The error is their RMS as a "
        "share of the half ranges, for the network alone. The matched solver is the fastest method "
        "and tolerance that is at least as accurate. All surrogates use the defaults. "
        "Times are µs a "
        "step. The speed-up is that of the network alone; below 1, the solver wins."
    )
    rows = [
        race(systems.mass_spring_damper(), 0.01),
        race(systems.pendulum(), 0.1),
        race(systems.duffing(), 0.1),
        race(systems.mass_chain(), 0.1),
        race(systems.friction_arm(), 0.02),
    ]
    header = "System|dt, s|Training, s|Error|No change|Network|With fallback"
    report.table(
        [*header.split("|"), "Matched solver", "Default solver", "Speed-up", "Handed over"], rows
    )


def short_calls(report: Report) -> None:
    system, rows = systems.pendulum(), []
    surrogate = fit(system, 0.1, steps=1000)
    for n_steps in (1, 100, 10_000):
        u = np.sin(np.arange(n_steps + 1))
        calls = partial(surrogate.simulate, [1, 0], u), partial(system.simulate, [1, 0], u, 0.1)
        learned, solved = (cpu_seconds(call, 50) * 1e6 for call in calls)
        rows.append((n_steps, f"{learned:.0f}", f"{solved:.0f}", f"{solved / learned:.1f}"))
    report.text(
        "**Where the solver wins.** On the cheap systems above it is the faster one at the "
        "network's accuracy, needs no training, and can go on to any accuracy. Short calls of "
        "either are mostly the checks of their arguments. One pendulum run, with defaults:"
    )
    report.table(["Steps", "Surrogate, µs", "Solver, µs", "Speed-up"], rows)


def first_order_hold(report: Report) -> None:
    with h5py.File(HERE.parent / "test_data/pinn/test/trajectory_sine_1.5hz.h5") as file:
        u, truth = file["u"][:], np.c_[file["x"][:], file["v"][:]]
    system, runs = systems.mass_spring_damper(), {"no change": truth[:1]}
    for hold in ("zoh", "foh"):
        runs[f"solver, {hold}"] = system.simulate(truth[0], u, 0.01, hold)
        runs[f"surrogate, {hold}"] = fit(system, 0.01, hold).simulate(truth[0], u, fallback=False)
    report.text(
        "**The hold.** Free run over example 12b's test file, from sample 10 on. "
        "The published DD-PINN scores 3.7e-3 and 6.4e-3."
    )
    rows = [(name, *(f"{e:.1e}" for e in rmse((x - truth)[10:], 0))) for name, x in runs.items()]
    report.table(["Model", "RMSE x", "RMSE v"], rows)


def real_pendulum(report: Report) -> None:
    if not (recordings := load_or_skip(free_pendulum)):
        return
    system = tsfast.System(
        lambda x, u, p: {"theta": x.omega, "omega": 64.2211 * sin(x.theta) - 0.0672215 * x.omega},
        states={"theta": (0.5, 5.8), "omega": (-16, 16)},
    )
    surrogate, rows = fit(system, 0.01), []
    for number, run in enumerate(recordings["test"], 1):
        y = run.y[::10]
        solved = system.simulate(y[0], dt=0.01, n_samples=len(y))
        learned = surrogate.simulate(y[0], n_samples=len(y), fallback=False)
        rows.append((number, *(f"{rmse((x - y)[:, 0]):.4f}" for x in (learned, solved, y[:1]))))
    report.text(
        "**The real pendulum** with its authors' constants, stepped at 10 ms from each "
        "test run's first sample. Angle RMSE in rad against the recording."
    )
    report.table(["Test run", "Surrogate", "Solver", "No change"], rows)


if __name__ == "__main__":
    use_one_thread()
    page = Report("Surrogates against our own solver")
    races(page)
    short_calls(page)
    first_order_hold(page)
    real_pendulum(page)
    page.save()
