"""The compiled Kalman filters against dynamax over a log and FilterPy for one live step."""

import os
import tempfile
from pathlib import Path

import numpy as np
import small_plants
import sympy
from common import Report, run_peer, use_one_thread
from peers import filter_cases as cases
from peers.filter_cases import DT, N_LIVE, N_LOG, NOISE, PLANTS, least, timed

import tsfast
from tsfast.observer import ExtendedKalmanFilter, UnscentedKalmanFilter, benchmark_split


def system_of(plant):
    names = [f"x{i}" for i in range(len(plant.x0))]
    return tsfast.System(
        lambda x, u, p: dict(zip(names, plant.rates(sympy, list(x), u.u), strict=True)),
        dict.fromkeys(names, (-plant.reach, plant.reach)),
        {"u": (-1, 1)},
        outputs=lambda x, u, p: {f"y{i}": y for i, y in enumerate(plant.readings(sympy, list(x)))},
    )


def over_a_log(kf, y, u, repeats=7):
    """The estimates, the seconds of the first sample, and those of a row of `run`."""
    first = timed(lambda: kf.step(y[0], u[0]))[1]
    estimates, seconds = least(lambda: (kf.reset(), kf.run(y, u))[1], repeats)
    return estimates, first, seconds / len(y)


def live(kf, y, u):
    rows = list(zip(y[:N_LIVE], u[:N_LIVE], strict=True))
    return least(lambda: (kf.reset(), [kf.step(*row) for row in rows]), 5)[1] / len(rows)


def apart(ours, theirs):
    """The RMS difference in our standard deviations, once the start is forgotten."""
    rows = slice(100, len(theirs["states"]))
    shares = (ours.state[rows] - theirs["states"][rows]) / ours.std[rows]
    return f"{np.sqrt((shares**2).mean()):.0e}"


def race(name, folder):
    plant, rng = PLANTS[name], np.random.default_rng(0)
    system, u = system_of(plant), np.sin(0.1 * np.arange(N_LOG))[:, None]
    y = rng.normal(system.observe(system.simulate(plant.x0, u, DT)), NOISE)
    np.savez(path := Path(folder) / "log.npz", y=y, u=u)
    peers = run_peer("filter_speed.py", name, path)
    given = system, DT, dict.fromkeys(system.output_names, NOISE)
    start, points = {"x0": plant.x0, "P0": cases.P0}, (cases.ALPHA, cases.BETA, cases.KAPPA)
    points = dict(zip(["alpha", "beta", "kappa"], points, strict=True))
    ukf = UnscentedKalmanFilter(*given, Q=cases.Q, **start, **points)
    ekf = ExtendedKalmanFilter(*given, Q=cases.Q, **start, iterations=1)
    default = UnscentedKalmanFilter(*given, **start)
    (found, first, row), (extended, _, ekf_row), (_, default_first, default_row) = (
        over_a_log(kf, y, u) for kf in (ukf, ekf, default)
    )

    def against(ours, peer):
        return f"{1e6 * ours:.2f} ({peers[peer]['step'] / ours:.1f}×)"

    label, theirs = (
        f"{name}, {len(plant.x0)}",
        {k: f"{1e6 * v['step']:.3g}" for k, v in peers.items()},
    )
    return (
        [label, theirs["ukf"], against(row, "ukf"), against(default_row, "ukf")]
        + [theirs["ekf"], against(ekf_row, "ekf")],
        [
            label,
            theirs["filterpy"],
            *(against(live(kf, y, u), "filterpy") for kf in (ukf, default)),
        ],
        [label, *(f"{s:.2f}" for s in (peers["ukf"]["first"], first, default_first))]
        + [
            apart(found, peers["ukf"]),
            apart(extended, peers["ekf"]),
            apart(found, peers["filterpy"]),
        ],
    )


def with_constants():
    plant = small_plants.pendulum()._replace(n_samples=N_LOG)
    log = next(small_plants.logs(plant, np.random.default_rng(0), 1))
    kf = UnscentedKalmanFilter(plant.system, plant.dt, plant.noise_std)
    seconds = over_a_log(kf, log.y, log.u)[2]
    return (
        "These plants name no constants. Without `Q`, each named one is a further entry of the "
        f"allowance: a pendulum with four takes {1e6 * seconds:.2f} µs a row."
    )


def rod(n):
    cells = [f"T{i}" for i in range(n)]

    def conduction(x, u, p):
        T = list(x)
        flows = [u.heat, *(400 * (a - b) for a, b in zip(T, T[1:], strict=False)), 0]
        return {name: flows[i] - flows[i + 1] - 0.3 * T[i] ** 4 for i, name in enumerate(cells)}

    system = tsfast.System(conduction, dict.fromkeys(cells, (0, 2)), {"heat": (0, 40)})
    u, measured = np.full((30, 1), 20.0), [n // 10, n // 2, n - 1]
    x = system.simulate(1 + 0.4 * np.sin(np.linspace(0, 5, n)), u, 0.01)
    y, noise = (
        np.random.default_rng(0).normal(x[:, measured], NOISE),
        {cells[i]: NOISE for i in measured},
    )
    row = [f"heated rod, {n}"]
    for Filter in (UnscentedKalmanFilter, ExtendedKalmanFilter):
        _, first, seconds = over_a_log(Filter(system, 0.01, noise, P0=0.04, Q=1e-3), y, u, 2)
        row += [f"{1e3 * seconds:.2f}", f"{first:.1f}"]
    return row


def digester():
    series, ukf = benchmark_split("val", 1), tsfast.pretrained("adm1-ukf")
    y, u = series.measurements[0], series.noisy_feed[0]
    first = timed(lambda: ukf.step(y[0], u[0]))[1]
    steps = np.array(
        [timed(lambda row=row: ukf.step(*row))[1] for row in zip(y[1:], u[1:], strict=True)]
    )
    late = least(lambda: ukf.add_sample({"pH": y[-73, 3]}, at=(len(y) - 73) * ukf.dt), 3)[1]
    ukf.forecast(u[:2])
    ahead = least(lambda: ukf.forecast(u[:169]), 3)[1]
    return (
        f"A live step of `adm1-ukf` ({ukf.model.size} numbers in its belief, and the feed's "
        f"noise) takes {1e3 * steps.mean():.2f} ms, the mean over {len(y) // 24} days of hourly "
        f"samples. It takes {1e3 * steps[:24].mean():.2f} ms on the first day, with several "
        f"beliefs, and {1e3 * steps[-240:].mean():.2f} ms on the last ten. The first call takes "
        f"{first:.1f} s, a sample that comes three days late {1e3 * late:.0f} ms, and a forecast "
        f"of a week {1e3 * ahead:.0f} ms."
    )


def main():
    use_one_thread()
    report = Report("The Kalman filters' speed")
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TSFAST_CACHE"] = folder  # so that every first call compiles
        logs, steps, starts = zip(*(race(name, folder) for name in PLANTS), strict=True)
        report.text(
            f"Microseconds per row of a log of {N_LOG:,}, with the speed-up in brackets. All work "
            "in float64, with the same sigma points and the same `Q`; the extended filters make "
            "one pass. dynamax 1.0.3 is jitted, and like FilterPy takes one RK4 step a sample. "
            "Ours is a whole `run`: it also checks and screens the log, holds the solver to "
            "rtol 1e-6, watches the innovations and keeps its journal. Without `Q` it is a larger "
            "filter than the peers', with an allowance for a wrong model."
        )
        columns = ["dynamax UKF", "our UKF", "our UKF without `Q`", "dynamax EKF", "our EKF"]
        report.table(["Plant, states", *columns], logs)
        report.text(with_constants())
        report.text(
            "Microseconds for one live sample: our `step`, FilterPy's `predict` and `update`."
        )
        report.table(["Plant, states", "FilterPy 2.0 UKF", "our UKF", "our UKF without `Q`"], steps)
        report.text(
            "Seconds for the first call, with nothing cached; and the RMS difference between the "
            "peers' estimates and ours, in standard deviations."
        )
        columns = ["dynamax UKF", "our UKF", "without `Q`", "from dynamax UKF", "from dynamax EKF"]
        report.table(["Plant, states", *columns, "from FilterPy"], starts)
        report.text("Larger systems, with `Q` given:")
        columns = ["UKF, ms a row", "first call, s", "EKF, ms a row", "first call, s"]
        report.table(["Plant, states", *columns], [rod(n) for n in (30, 100, 300)])
        report.text(digester())
    report.save()


if __name__ == "__main__":
    main()
