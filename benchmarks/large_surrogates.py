"""Reduced surrogates of large systems, beside our own solver and operator inference."""

import resource
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from common import Report, cpu_seconds, run_peer, timed, use_one_thread

import tsfast
from tsfast import systems
from tsfast.pinn.surrogate.reduced import reduce_runs
from tsfast.pinn.surrogate.runs import RunSampler
from tsfast.systems.scenarios import draw_scenarios

CASES = {  # the system, dt, the runs that are scored and timed, and the measure over the states
    "digester": (systems.adm1, 1 / 24, 128, 128, np.median),
    "heated plate": (systems.heated_plate, 2.0, 12, 4, None),
    "tubular reactor": (systems.tubular_reactor, 0.05, 32, 8, None),
}


def operator_inference(surrogate: Any, x0: Any, u: Any, params: Any) -> tuple[np.ndarray, Any]:
    """Its free runs, from the surrogate's own training runs and basis."""
    system, rng = surrogate.system, np.random.default_rng(0)
    basis, (z, seen, p), *_ = reduce_runs(RunSampler(system, surrogate.dt, "zoh", {}, rng), None)

    def inputs(u: np.ndarray, varied: np.ndarray) -> np.ndarray:
        held = (varied - p.mean(0)) / p.std(0)
        moving = (u - seen.mean((0, 1))) / seen.std((0, 1))
        return np.dstack([moving, held[:, None].repeat(u.shape[1], 1)])

    run, row = rng.integers(8, len(z), 20_000), rng.integers(z.shape[1] - 1, size=20_000)
    varied = np.reshape([params[name] for name in surrogate.vary], (-1, len(x0))).T
    with tempfile.TemporaryDirectory() as folder:
        np.savez(
            Path(folder) / "data.npz",
            z=z[run, row].astype(float),
            z_next=z[run, row + 1].astype(float),
            inputs=inputs(seen[run, row, None], p[run])[:, 0],
            valid=z[:8].astype(float),
            valid_inputs=inputs(seen[:8], p[:8]),
            starts=basis.encode(x0),
            test_inputs=inputs(u, varied),
        )
        about = run_peer("large_surrogates.py", folder)
        with np.errstate(all="ignore"):
            return basis.decode(np.load(Path(folder) / "runs.npy")), about


def race(surrogate: Any, x0: Any, u: Any, params: Any, error: Any) -> list[str]:
    """The times of these runs, by the solver and by the surrogate. `error` judges their states."""
    system, half = surrogate.system, np.ptp(surrogate.system.state_range, axis=1) / 2
    own = [{k: float(v[b]) for k, v in params.items()} for b in range(len(u))]

    def a_step(simulate: Any, repeats: int = 5) -> float:
        def singly() -> None:
            for b, p in enumerate(own):
                simulate(x0[b], u[b], params=p)

        return 1e6 * cpu_seconds(singly, repeats) / len(u) / (u.shape[1] - 1)

    def stepping() -> None:
        x = x0[0]
        for row in u[0, :200]:
            x = surrogate.step(x, row, params=own[0] or None)

    accuracy, matched = error(surrogate.simulate(x0, u, params=params)), []
    for scale in (None, half):
        for rtol in 10 ** -np.arange(1, 6, 0.25):
            atol = None if scale is None else rtol * scale
            solve = partial(
                system.simulate, dt=surrogate.dt, rtol=rtol, atol=atol, on_failure="nan"
            )
            if error(solve(x0, u, params=params)) <= accuracy:
                matched.append((a_step(solve, 2), rtol, solve))
                break
    solver, rtol, solve = min(matched, key=lambda row: row[0])
    ours, outputs = a_step(surrogate.simulate), a_step(surrogate.simulate_outputs)
    batch = [cpu_seconds(partial(f, x0, u, params=params), 2) for f in (solve, surrogate.simulate)]
    ratios = solver / ours, solver / outputs, batch[0] / batch[1]
    return [
        *(f"{solver:.3g}", f"{rtol:.0e}", f"{ours:.2f}", *(f"{ratio:.1f}" for ratio in ratios)),
        f"{1e6 * cpu_seconds(stepping) / 200:.1f}",
    ]


def measure(name: str) -> tuple[list[object], list[list[str]]]:
    use_one_thread()
    make, dt, n_runs, n_timed, over_states = CASES[name]
    system = make()
    surrogate, training = timed(lambda: tsfast.fit_surrogate(system, dt, seed=0, show_bar=False))
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(*surrogate.report.lines, sep="\n", flush=True)
    x0, u, params = draw_scenarios(system, None, n_runs, dt, np.random.default_rng(2024))
    truth = system.simulate(x0, u, dt, params=params, rtol=2e-5)
    spread = truth.std((0, 1))

    def error(x: np.ndarray, runs: Any = slice(None)) -> float:
        with np.errstate(all="ignore"):
            by_state = np.sqrt(np.mean(((x - truth[runs]) / spread) ** 2, (0, 1)))
        return float(over_states(by_state) if over_states else np.sqrt(np.mean(by_state**2)))

    accuracy, handed_over = error(surrogate.simulate(x0, u, params=params)), surrogate.solver_share
    groups, speeds = {name: np.arange(n_timed)}, []
    if name == "digester":
        busy = np.diff(u, axis=1).any(2).mean(1) > 0.9
        groups["digester, feed changing hourly"] = np.flatnonzero(busy)
    for label, runs in groups.items():
        given = x0[runs], u[runs], {k: v[runs] for k, v in params.items()}
        speeds.append([label, *race(surrogate, *given, partial(error, runs=runs))])
    print(training, accuracy, speeds, flush=True)
    peer, about = operator_inference(surrogate, x0, u, params)
    accuracies = [
        *(name, len(system.states), surrogate.report.modes, f"{training:.0f}", f"{memory:.1f}"),
        *(f"{accuracy:.2%}", f"{handed_over:.2%}", f"{error(peer):.2%}"),
        f"{about['operators']}, {about['modes']}",
    ]
    print(accuracies, flush=True)
    return accuracies, speeds


if __name__ == "__main__":
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:  # each has its own peak memory
        accuracies, speeds = zip(*pool.map(measure, CASES), strict=True)
    page = Report("Surrogates of large systems")
    page.text(
        "`fit_surrogate` with its defaults, on fresh scenarios and with the guard on: 60 days in "
        "hours for the digester, whose scenarios also vary its constants, and 500 steps for the "
        "others. The error is each state's RMS over its standard deviation; then the median over "
        "the digester's states, and the RMS over the others'. Training is the whole call."
    )
    page.text(
        "Operator inference (`opinf` 0.6.0, in discrete time) gets 20,000 steps of the same "
        "training runs, in the same basis, with varied constants as inputs. Its number of modes, "
        "its operators (linear or quadratic) and its regularisation are those with the best free "
        "runs on eight runs that it is not fitted to."
    )
    header = "System|States|Modes|Training, s|Peak memory, GB|Error|Handed over|opinf's error"
    page.table([*header.split("|"), "Its operators, modes"], accuracies)
    page.text(
        "Times are µs a step, over whole calls of one run each. The solver runs at the loosest "
        "rtol, in quarters of a decade, that is as accurate on the timed runs; its atol is the "
        "default or rtol times the half range, whichever is faster. In a batch, both take those "
        "runs in one call. `step` is one call in a loop. The digester's feed is mostly constant "
        "for days, which the solver crosses in a few steps; its second row holds those of the "
        "runs whose feed changes every hour."
    )
    header = "System|Solver|Its rtol|Surrogate|Speed-up|With outputs alone|In a batch|`step`"
    page.table(header.split("|"), [row for case in speeds for row in case])
    page.save()
