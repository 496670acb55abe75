"""Whether a filter's bands hold, or it raises a flag, when the plant is not as declared."""

from dataclasses import replace

import numpy as np
import pandas as pd
from common import Report, use_one_thread
from small_plants import KEPT_ASIDE, TUNED_ON, Log, Plant, logs, room

import tsfast
from tsfast.observer import UnscentedKalmanFilter

PLANTS, N_EACH, SEED = TUNED_ON + KEPT_ASIDE, 10, 7


def judged(kf: UnscentedKalmanFilter, log: Log) -> dict:
    """The figures of one log, without its first tenth."""
    kf.reset()
    first = len(log.y) // 10
    found, x = kf.run(log.y, log.u)[first:], log.x[first:]
    flagged, inside = found.flagged("out_of_distribution"), abs(found.state - x) <= 2 * found.std
    named = found[-1].flags.get("out_of_distribution", ())
    widths = np.ptp(kf.system.state_range, axis=1)
    return {
        "fault": log.fault,
        "honest": (inside | flagged[:, None]).mean(0).min() >= 0.8,
        "coverage": inside.mean(),
        "flagged": flagged.mean(),
        "error": (np.mean((found.state - x) ** 2, 0) ** 0.5 / widths).mean(),
        "band": (2 * found.std / widths).mean(),
        "named": float(named == (log.culprit,)) if named and log.fault == "drift" else np.nan,
    }


def filters(plant: Plant) -> dict[str, UnscentedKalmanFilter]:
    given = plant.system, plant.dt, plant.noise_std
    usual = (default := UnscentedKalmanFilter(*given)).allowance
    rows = zip(usual.entries, usual.std, usual.time, strict=True)
    entries, std, time = zip(*(row for row in rows if row[0][0] != "constant"), strict=True)
    bare = replace(usual, entries=entries, std=std, time=time, dormant=True, mean=0, partial=True)
    return {
        "default": default,
        "numbers": UnscentedKalmanFilter(*given, allowance=bare),
        "none": UnscentedKalmanFilter(*given, Q={}),  # the default Q, and no allowance
    }


def by_default(report: Report) -> None:
    rows = []
    for make in PLANTS:
        kinds = filters(plant := make())
        for log in logs(plant, np.random.default_rng(SEED), N_EACH):
            labels = {"plant": make.__name__, "aside": make in KEPT_ASIDE}
            rows += [judged(kf, log) | labels | {"kind": kind} for kind, kf in kinds.items()]
    found = pd.DataFrame(rows)
    default, table = found[found.kind == "default"], []
    for fault, own in default.groupby("fault", sort=False):
        others = found[found.fault == fault].groupby("kind").honest.mean()
        shares = own.honest.mean(), own[own.aside].honest.mean(), others["numbers"], others["none"]
        means = own.coverage.mean(), own.flagged.mean()
        sizes = (f"{100 * own[k].median():.2f}" for k in ("error", "band"))
        table.append([fault, *(f"{v:.0%}" for v in shares), *(f"{v:.1%}" for v in means), *sizes])
    report.text(
        f"{len(PLANTS)} plants of 2 to 5 states with one or two sensors, and {N_EACH} logs of each "
        "for each fault. The unscented filter gets the equations, the sample time and the sensors' "
        "noise, and nothing else. Constants are 20 to 50 % off, the first input is 15 to 30 % "
        "weak, and a sensor drifts to 3 to 30 times its noise. A log is *honest* if, after its "
        "first tenth, every state is within 2σ or flagged at 80 % of the rows. The allowance's "
        f"sizes were chosen on {len(TUNED_ON)} of the plants, and its rules for flags on other "
        "logs of all. *As numbers* is the default where "
        "all constants are written into the equations, so that it can only flag them. Error (RMS) "
        "and 2σ are medians, in % of the states' ranges."
    )
    honest = ["honest logs", "of the other plants", "constants as numbers", "without allowance"]
    report.table(["Fault", *honest, "rows within 2σ", "rows flagged", "error", "2σ"], table)
    named, exact = default.named.dropna(), default[default.fault == "none"]
    failed = default[~default.honest].groupby(["plant", "fault"]).size()
    failures = "; ".join(f"{plant}, {fault}: {n}" for (plant, fault), n in failed.items())
    report.text(
        f"{len(named)} logs with a drift end under a flag, and in {named.sum():.0f} of them it "
        f"names that sensor alone. The worst exact log has {exact.flagged.max():.1%} of its rows "
        f"flagged. The logs that are not honest: {failures}."
    )


def tuned(report: Report, n: int = 900) -> None:
    spacings = {"none": None, "at every 50th row": 50, "at every row": 1}
    rows = []
    for plant in (make() for make in PLANTS if make is not room):  # which reads the time
        drawn = logs(plant._replace(n_samples=4 * n), np.random.default_rng(SEED), 1)
        log = next(log for log in drawn if log.fault == "all constants")
        first, *others = (
            Log(log.fault, "", *parts)
            for parts in zip(*(np.split(v, 4) for v in log[2:]), strict=True)
        )
        kinds = {"not tuned": UnscentedKalmanFilter(plant.system, plant.dt, plant.noise_std)}
        for name, every in spacings.items():
            x = every and np.where(np.arange(n)[:, None] % every, np.nan, first.x)
            record = tsfast.Record(first.u, first.y, plant.dt, x=x)
            kinds[name] = tsfast.fit_filter(plant.system, record, show_bar=False)
        rows += [judged(kf, log) | {"kind": k} for k, kf in kinds.items() for log in others]
    report.text(
        f"`fit_filter` on one log of {n} rows with all constants off, judged on the next three, "
        f"each from a fresh start; {len(PLANTS) - 1} plants. Its margins were chosen on other logs "
        "of these plants."
    )
    table = [
        [kind, *(f"{own[k].mean():.0%}" for k in ("honest", "coverage", "flagged"))]
        + [f"{100 * own[k].median():.2f}" for k in ("error", "band")]
        for kind, own in pd.DataFrame(rows).groupby("kind", sort=False)
    ]
    report.table(
        ["References", "honest logs", "rows within 2σ", "rows flagged", "error", "2σ"], table
    )


def main():
    use_one_thread()
    report = Report("Whether the filters' bands hold")
    by_default(report)
    tuned(report)
    report.save()


if __name__ == "__main__":
    main()
