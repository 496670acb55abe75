"""Our solver, rollouts and training beside SciPy, diffrax and the other tsfast."""

import tempfile
import tracemalloc
from pathlib import Path
from typing import Any

import numpy as np
import torch
from common import Report, cpu_seconds, run_peer, timed, use_one_thread

import tsfast
from tsfast.pinn import DampedAnsatzPINN, Rollout
from tsfast.systems import pendulum


def ask_peer(task: str, *args: object, **arrays: Any) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        np.savez(Path(folder) / "data.npz", **arrays)
        return run_peer("surrogates.py", task, Path(folder) / "data.npz", *args)


def solver(report: Report) -> None:
    system, x0 = pendulum(), np.array([1.0, 0.0])
    u = np.random.default_rng(0).uniform(-2, 2, 5000)
    truth, atol = system.simulate(x0, u, 0.1, rtol=1e-12), 1e-9 * np.array([3.2, 8])
    ours = cpu_seconds(lambda: system.simulate(x0, u, 0.1)) / len(u)
    rows = {"ours": (ours, abs(system.simulate(x0, u, 0.1) - truth).max())}
    rows |= ask_peer("solvers", x0=x0, u=u, atol=atol, truth=truth)
    report.text(
        "**The solver.** The pendulum over 5000 samples of 0.1 s with a random held torque, at "
        "rtol 1e-6 and our default atol. SciPy runs RK45 and diffrax a jitted scan of Tsit5, both "
        "restarted at each sample as the hold requires. The error is against a run at rtol 1e-12."
    )
    report.table(
        ["Solver", "µs a sample", "Times ours", "Largest error"],
        [(k, f"{t * 1e6:.3g}", f"{t / ours:.0f}", f"{e:.0e}") for k, (t, e) in rows.items()],
    )


@torch.no_grad()
def rollouts(report: Report) -> None:
    model = DampedAnsatzPINN(2, 1, n_ansatz=20, hidden_size=64, hidden_layer=2, seed=0)
    roll = Rollout(model, [(-1e6, 1e6)] * 2, [(-2, 2)], t_max=0.1, t_sample=0.01)
    model.amplitude.zero_()  # the same arithmetic, but the untrained state stays in range
    sizes, rows = [(1, 499), (1, 10_000), (1024, 499)], []
    for (batch, n), peer in zip(sizes, ask_peer("rollout", sizes=sizes), strict=True):
        x0, cond = torch.zeros(batch, 2), torch.zeros(batch, n, 1)
        ours = cpu_seconds(lambda x0=x0, cond=cond: roll(x0, cond)) / batch / n
        rows.append((batch, n, f"{ours * 1e6:.2f}", f"{peer * 1e6:.3g}", f"{peer / ours:.0f}"))
    report.text(
        "**Rollouts** of example 12b's network (2 × 64, 20 terms) without gradients, beside "
        "tsfast 0.5.0, the other project of this name. Times are whole calls, by state and step. "
        "A step is 14,500 multiplications, so a large batch is bound by the processor's arithmetic."
    )
    report.table(["Batch", "Steps", "Ours, µs", "Peer, µs", "Speed-up"], rows)
    peaks = []
    for n in (100_000, 1_000_000):
        cond = np.zeros((1, n, 1))
        tracemalloc.start()
        size = roll(np.zeros((1, 2)), cond).nbytes
        peaks.append(
            f"{tracemalloc.get_traced_memory()[1] / 1e6:.1f} MB "
            f"for {n:,} steps (output {size / 1e6:g} MB)"
        )
        tracemalloc.stop()
    report.text(f"Peak memory is {' and '.join(peaks)}.")


def training(report: Report) -> None:
    system, rng, half = pendulum(), np.random.default_rng(1), np.array([3.2, 8])
    x, u = rng.uniform(-half, half, (10_000, 2)), rng.uniform(-2, 2, (10_000, 1))
    ends = system.step(x, u, 0.1, rtol=1e-10)
    tsfast.fit_surrogate(system, 0.1, seed=1, steps=250, show_bar=False)  # compiles the kernels
    surrogate, seconds = timed(lambda: tsfast.fit_surrogate(system, 0.1, seed=0, show_bar=False))
    stepped = surrogate.simulate(x, np.stack([u, u], 1), fallback=False)[:, 1]
    peer_seconds, peer_error = ask_peer("training", seconds, x=x, u=u, ends=ends)

    def error(states: np.ndarray) -> float:
        return np.sqrt(np.mean(((states - ends) / half) ** 2))

    report.text(
        "**Training** on the pendulum with a 0.1 s step. The error is the RMS of one step from "
        "10,000 fresh points, as a share of the half ranges. Our time is the whole call, report "
        "included. The peer runs its example's recipe (Adam, 2 × 64, 20 terms) for about as long."
    )
    rows = [
        ("`fit_surrogate`", f"{seconds:.1f}", error(stepped)),
        ("tsfast 0.5.0", f"{peer_seconds:.1f}", peer_error),
        ("one Euler step", "", error(x + 0.1 * system.rhs(x, u))),
        ("no change", "", error(x)),
    ]
    report.table(
        ["Model", "Training, s", "Error", "Times ours"],
        [(*row, f"{e:.1e}", f"{e / rows[0][2]:.0f}") for *row, e in rows],
    )


if __name__ == "__main__":
    use_one_thread()
    page = Report("Solver, rollouts and training against the peers")
    solver(page)
    rollouts(page)
    training(page)
    page.save()
