"""State of charge of a real cell: filters tuned on one drive cycle and tried on three others."""

import numpy as np
from common import Report, timed, use_one_thread

import tsfast
from tsfast.observer import UnscentedKalmanFilter
from tsfast.tsdata.recordings import battery

SKIPPED = 300  # seconds at the start of a test


def cell(slow: tsfast.Record) -> tsfast.System:
    """A resistance and two RC pairs behind the voltage of the slow discharge."""
    grid = np.linspace(0, 1, 101)
    ocv = tsfast.Table(grid, np.interp(grid, slow.x[::-1, 0], slow.y[::-1, 0]))
    return tsfast.System(
        lambda x, u, p: {
            "soc": u.I / (3600 * p.capacity),
            "v1": (p.R1 * u.I - x.v1) / p.tau1,
            "v2": (p.R2 * u.I - x.v2) / p.tau2,
        },
        states={"soc": (0, 1), "v1": (-0.3, 0.15), "v2": (-0.3, 0.15)},
        inputs={"I": (-20, 8)},
        params={"capacity": 2.995, "R0": 0.032, "R1": 0.018, "tau1": 18, "R2": 0.04, "tau2": 750},
        outputs=lambda x, u, p: {"V": ocv(x.soc) + x.v1 + x.v2 + p.R0 * u.I},
        time_unit="s",
    )


def scores(kf, run: tsfast.Record) -> np.ndarray:
    """RMSE and mean 2σ in points of charge, coverage, and the share of flagged rows."""
    kf.reset()
    found = kf.run(run)[SKIPPED:]
    error, band = 100 * (found.state[:, 0] - run.x[SKIPPED:, 0]), 200 * found.std[:, 0]
    flagged = found.flagged("out_of_distribution").mean()
    return np.array([np.mean(error**2) ** 0.5, band.mean(), np.mean(abs(error) <= band), flagged])


def main():
    use_one_thread()
    data, report = battery(), Report("State of charge of a real cell")
    system, [train] = cell(data["slow"][0]), data["train"]
    unreferenced = tsfast.Record(train.u, train.y, 1, time_unit="s")

    def tuned(record, **settings):
        return lambda: tsfast.fit_filter(system, record, show_bar=False, **settings)

    makers = {
        "`fit_filter`": tuned(train),
        "`fit_filter`, from a charge of 0.3": tuned(train, x0=[0.3, 0, 0]),
        "`fit_filter`, extended": tuned(train, extended=True),
        "`fit_filter`, no reference charge": tuned(unreferenced),
        "default filter, noise 30 mV": lambda: UnscentedKalmanFilter(system, 1, {"V": 0.03}),
        "the same, no allowance": lambda: UnscentedKalmanFilter(system, 1, {"V": 0.03}, Q={}),
    }
    rows = []
    for name, make in makers.items():
        kf, seconds = timed(make)
        rmse, band, coverage, flagged = np.transpose([scores(kf, run) for run in data["test"]])
        each = (", ".join(f"{v:.2f}" for v in values) for values in (rmse, band, coverage, flagged))
        rows.append([name, f"{rmse.mean():.2f}", *each, f"{seconds:.0f}"])
    report.text(
        "A Panasonic 18650PF at 25 °C (Kollmeyer, 2018), as 1 s means. The model is the slow "
        "discharge's voltage, a resistance and two RC pairs. Filters are tuned on Cycle_1 and "
        "tried on US06, HWFTa and LA92, in that order below. They are not told the starting "
        f"charge, and the first {SKIPPED} s are left out. RMSE and the mean 2σ are in points of "
        "charge; coverage is the share of rows within 2σ."
    )
    report.table(["Filter", "mean RMSE", "RMSE", "2σ", "coverage", "flagged", "tuning, s"], rows)
    report.save()


if __name__ == "__main__":
    main()
