"""Our solver beside heyoka, CVODES and JAX, at equal accuracy."""

import argparse
import os
import pickle
import re
import subprocess
import sys
import tempfile
import time
import timeit
from functools import partial
from types import SimpleNamespace
from typing import NamedTuple

import matplotlib.pyplot as plt
import numpy as np
import sympy
import torch
from common import HERE, PEER_PYTHON, Report, run_peer, timed, use_one_thread
from peers.solver_cases import (
    CASES,
    CVODES,
    ENOUGH,
    PEERS,
    TOLERANCES,
    Case,
    error,
    least_time,
    loss,
    pendulums,
    sweep,
)
from peers.solver_held_out import HELD_OUT

from tsfast import System
from tsfast.export import to_casadi
from tsfast.observer.digester.benchmark import DT, benchmark_split
from tsfast.systems import adm1

CACHE = HERE.parent / ".cache" / "solver"
PICTURE = HERE.parent / "nbs" / "benchmarks_solver.png"
MATHS = SimpleNamespace(
    sin=sympy.sin,
    cos=sympy.cos,
    exp=np.frompyfunc(sympy.exp, 1, 1),
    concatenate=np.concatenate,
    stack=np.stack,
)

Point = tuple[float, float, float]  # setting, error, seconds


class Row(NamedTuple):
    name: str
    error: float  # this and the next two are ours, at default settings
    seconds: float
    set_up: float
    sweeps: dict[str, list[Point]]


def digester(feed: str) -> Case:
    plant, series = adm1("pyadm1ode"), benchmark_split("val", 1)
    to_casadi(plant).save(file := str(CACHE / "digester.casadi"))
    x0, u = series.states[:, 0], getattr(series, feed)
    return Case(file, plant.state_range, x0, u, DT, peers=CVODES, stiff=True)


TUNED = CASES | {
    "digester, hourly feed": partial(digester, "noisy_feed"),
    "digester, the benchmark's feed": partial(digester, "feed"),
}


def as_system(case: Case) -> System:
    if isinstance(case.equations, str):
        return adm1("pyadm1ode")
    states = {f"x{i}": tuple(span) for i, span in enumerate(case.ranges)}
    inputs = {f"u{i}": (-2, 2) for i in range(case.u.shape[2])}

    def dynamics(x, u, p):
        slopes = case.equations(MATHS, np.fromiter(x, object), np.fromiter(u, object), p)
        return dict(zip(states, slopes, strict=True))

    return System(dynamics, states, inputs, case.params)


def ours(system: System, case: Case, **settings: float) -> np.ndarray | list[np.ndarray]:
    if not case.backward:
        return system.simulate(case.x0, case.u, case.dt, **settings)
    values = (case.x0, case.u, *case.params.values())
    x0, u, *p = leaves = [torch.tensor(v, dtype=torch.float64, requires_grad=True) for v in values]
    params = dict(zip(case.params, p, strict=True))
    states = system.simulate(x0, u, case.dt, params=params, **settings)
    return [gradient.numpy() for gradient in torch.autograd.grad(loss(states), leaves)]


def from_peers(name: str, cached: bool) -> list:
    """A row's case, its reference and the peers' sweeps, all kept in `CACHE`."""
    stem = re.sub(r"\W+", "_", name)
    files = [CACHE / f"{stem}.{part}.pickle" for part in ("case", "truth", "sweeps")]
    if not (cached and files[2].exists()):
        files[2].unlink(missing_ok=True)
        files[0].write_bytes(pickle.dumps((TUNED | HELD_OUT)[name]()))
        files[2].write_bytes(pickle.dumps(run_peer("solver.py", *files[:2])))
    return [pickle.loads(file.read_bytes()) for file in files]


def measure(name: str, cached: bool) -> Row:
    case, truth, sweeps = from_peers(name, cached)
    system, tracing = timed(partial(as_system, case))
    run = partial(ours, system, case)
    result, first_call = timed(run)
    seconds = least_time(run)
    if case.peers:
        runs = ((rtol, partial(run, rtol=rtol), lambda result: result) for rtol in TOLERANCES)
        sweeps["ours"] = sweep(case, truth, runs)
    return Row(name, error(case, result, truth), seconds, tracing + first_call - seconds, sweeps)


def fastest(row: Row, solver: str, goal: float) -> tuple[float, float] | None:
    """The seconds and error of the solver's fastest setting that reaches `goal`."""
    points = [p for name, sweep in row.sweeps.items() if name.startswith(solver) for p in sweep]
    return min(((seconds, err) for _, err, seconds in points if err <= goal), default=None)


def cell(found: tuple[float, float] | None) -> str:
    return f"{float(f'{1e3 * found[0]:.3g}'):g} ({found[1]:.0e})" if found else "not reached"


def compare(report: Report, rows: list[Row]) -> None:
    lines, tight = [], []
    for row in rows:
        tried = [peer for peer in PEERS if any(name.startswith(peer) for name in row.sweeps)]
        found = {peer: fastest(row, peer, max(row.error, ENOUGH)) for peer in tried}
        best = min(filter(None, found.values()), default=None)
        cells = [cell(found[peer]) if peer in found else "" for peer in PEERS]
        ratio = f"{best[0] / row.seconds:.2f}" if best else ""
        lines.append([row.name, cell((row.seconds, row.error)), *cells, ratio])
        if "heyoka" in tried:
            we, they = (fastest(row, solver, 1e-8) for solver in ("ours", "heyoka"))
            ratio = f"{they[0] / we[0]:.2f}" if we and they else ""
            tight.append([row.name, cell(we), cell(they), ratio])
    if lines:
        report.table(["ms (error)", "ours, default", *PEERS, "best peer / ours"], lines)
    if tight:
        report.table(["ms (error), within 1e-8", "ours", "heyoka", "heyoka / ours"], tight)


def plot(rows: list[Row]) -> None:
    figure, axes = plt.subplots(3, 4, figsize=(11, 7), sharex=True, layout="constrained")
    colors = {"ours": "black"} | {peer: f"C{i}" for i, peer in enumerate(PEERS)}
    handles = {}
    for ax, row in zip(axes.flat, rows, strict=False):
        for way, points in row.sweeps.items():
            solver = next(filter(way.startswith, colors))
            _, errors, seconds = np.array([p for p in points if p[1] < 0.1]).reshape(-1, 3).T
            (handles[solver],) = ax.loglog(errors, 1e3 * seconds, ".-", color=colors[solver])
        (handles["ours, default"],) = ax.loglog(row.error, 1e3 * row.seconds, "k*", markersize=11)
        ax.set(xlim=(1e-2, 1e-12), xticks=[1e-3, 1e-6, 1e-9])
        ax.set_title(row.name, fontsize=9)
        ax.tick_params(which="minor", labelleft=False)
    figure.supxlabel("error")
    figure.supylabel("CPU time, ms")
    figure.legend(handles.values(), handles, loc="outside upper center", ncols=len(handles))
    figure.savefig(PICTURE, dpi=80)


OUR_START = """
import sympy, tsfast
from peers.solver_cases import pendulum, pendulums
case = pendulums(1, 100, torque=1)
dynamics = lambda x, u, p: dict(zip("ab", pendulum(sympy, list(x), list(u), p)))
system = tsfast.System(dynamics, dict(zip("ab", case.ranges)), {"u": (-2, 2)}, case.params)
system.simulate(case.x0, case.u, case.dt)
"""
HEYOKA_START = """
import heyoka
from peers.solver_cases import pendulum, pendulums
case, x = pendulums(1, 100, torque=1), heyoka.make_vars("a", "b")
system = list(zip(x, pendulum(heyoka, x, [heyoka.par[0]], case.params)))
heyoka.taylor_adaptive(system, case.x0[0], pars=[1.0], tol=1e-6).propagate_grid(case.times)
"""


def start_seconds(*command: object) -> str:
    """The CPU time of a whole process, with empty caches and then with what that run left."""
    seconds = np.empty((3, 2))
    for pair in seconds:
        with tempfile.TemporaryDirectory() as folder:
            caches = dict.fromkeys(["TSFAST_CACHE", "NUMBA_CACHE_DIR", "XDG_CACHE_HOME"], folder)
            for i in range(2):
                before = sum(os.times()[2:4])
                subprocess.run(command, check=True, cwd=HERE, env=os.environ | caches)
                pair[i] = sum(os.times()[2:4]) - before
    return "{:.2f} s with empty caches, then {:.2f} s".format(*seconds.min(0))


def first_result() -> str:
    we = start_seconds(sys.executable, "-c", OUR_START)
    return f"{we}; heyoka {start_seconds(PEER_PYTHON, '-E', '-c', HEYOKA_START)}"


def one_step() -> str:
    case = pendulums(1, 1)
    step = partial(as_system(case).step, case.x0[0], case.u[0, 0], case.dt)
    step()
    return f"{1e3 * least_time(partial(timeit.timeit, step, number=1000)):.1f} µs"


def threads() -> str:
    case, seconds = pendulums(8192, 200), []
    run = partial(ours, as_system(case), case)
    for count in (2, 1):
        torch.set_num_threads(count)
        seconds.append(min(least_time(run, time.perf_counter) for _ in range(3)))
    two, one = 1e3 * np.array(seconds)
    return f"{one:.1f} ms on one, {two:.1f} ms on two: {one / two:.2f} times as fast"


OVERHEADS = {
    "process start to first result": first_result,
    "`System.step`": one_step,
    "threads, wall time of 8,192 runs": threads,
}
METHOD = (
    "The error is the largest deviation from a tight reference (heyoka at 1e-18, or CVODE at "
    "1e-13 where heyoka is not tried) as a share of each state's half range. "
    "The backward pass returns the "
    "gradient of the states' mean square by `x0`, `u` and the parameters; its error is a share "
    "of each gradient's largest entry, against RK4 with 64 substeps. Ours runs at default "
    "settings, each peer at its fastest tolerance or number of substeps that is at least as "
    f"accurate, or within {ENOUGH:.0e}. All are in float64, with compile time left out. CasADi "
    "and scikit-sundae (sundae) call CVODES and CVODE on compiled equations, with sparse and "
    "banded LU; on a batch they are timed on four runs and scaled. A sweep ends once a call "
    "takes half a second, and an empty cell was not tried."
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", metavar="TEXT", help="print the rows with this text")
    parser.add_argument("--cached", action="store_true", help="reuse the peers' last results")
    arguments = parser.parse_args()

    def chosen(names: dict) -> list[str]:
        return [name for name in names if arguments.only.lower() in name.lower()]

    if not chosen(everything := TUNED | HELD_OUT | OVERHEADS):
        parser.error(f"--only matches none of the {len(everything)} rows")
    use_one_thread()
    CACHE.mkdir(parents=True, exist_ok=True)
    report, whole = Report("The solver and its peers"), not (arguments.only or arguments.cached)
    ours(as_system(case := pendulums(1, 2)), case)  # so that no row's set-up holds an import
    rows = [measure(name, arguments.cached) for name in chosen(TUNED)]
    raced = [row for row in rows if row.sweeps]
    if whole:
        report.text(METHOD)
        plot(raced)
        report.text(
            f'![Work against precision]({PICTURE.name}){{fig-alt="CPU time against error in twelve '
            'benchmark cases, with a curve for each solver and a star at our default settings."}'
        )
    compare(report, raced)
    if sizes := [row for row in rows if row.name.startswith("Brusselator")]:
        lines = [[row.name, cell((row.seconds, row.error)), f"{row.set_up:.1f}"] for row in sizes]
        report.table(["Ours by size", "ms (error)", "set-up with an empty cache, s"], lines)
    if names := chosen(HELD_OUT):
        report.text("Three more systems. Only the lattice has led to a change in the solver:")
        compare(report, [measure(name, arguments.cached) for name in names])
    if names := chosen(OVERHEADS):
        report.table(["On the pendulum", "Time"], [[name, OVERHEADS[name]()] for name in names])
    if whole:
        report.save()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as os.environ["TSFAST_CACHE"]:
        main()
