"""A filter's `smooth` beside the filter, and the PINN smoother beside the model without sensors."""

from collections import defaultdict

import numpy as np
from common import Report, timed, use_one_thread
from small_plants import KEPT_ASIDE, TUNED_ON, logs

from tsfast.observer import PinnSmoother, UnscentedKalmanFilter
from tsfast.observer.digester.benchmark import (
    DT,
    MODES,
    NOISE_STD,
    RELATIVE,
    SENSORS,
    DigesterSeries,
    benchmark_split,
)
from tsfast.observer.digester.scoring import nominal_model, score
from tsfast.systems import adm1, operating_point

PLANTS, DIGESTER = TUNED_ON + KEPT_ASIDE, adm1("pyadm1ode")
N_SERIES, N_LOGS = 16, 5


def small_plants() -> list[list[str]]:
    found = defaultdict(list)
    for plant in (make() for make in PLANTS):
        ukf = UnscentedKalmanFilter(plant.system, plant.dt, plant.noise_std)
        ranges = np.ptp(plant.system.state_range, axis=1)
        for log in logs(plant, np.random.default_rng(100), N_LOGS):
            ukf.reset()
            live, past = ukf.run(log.y, log.u), ukf.smooth(log.y, log.u)
            before, after = ((((e.state - log.x) / ranges) ** 2).mean(1) for e in (live, past))
            ratios = [np.sqrt(after[k:].mean() / before[k:].mean()) for k in (0, 100)]
            holds = abs(past.state - log.x) <= 2 * past.std
            honest = holds | past.flagged("out_of_distribution")[:, None]
            found[log.fault].append([*ratios, honest.mean(0).min()])
    rows = []
    for fault, values in found.items():
        whole, later, honest = np.transpose(values)
        means = [f"{np.exp(np.log(ratio).mean()):.2f}" for ratio in (whole, later)]
        counts = [f"{mask.sum()} of {len(mask)}" for mask in (whole < 1, honest >= 0.8)]
        rows.append([fault, *means, f"{whole.max():.2f}", *counts])
    return rows


def noise_of(y: np.ndarray) -> dict[str, float]:
    level = dict(zip(SENSORS, y.mean(0), strict=True))
    return {name: std * level[name] ** (name in RELATIVE) for name, std in NOISE_STD.items()}


def pinn(y: np.ndarray, u: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    smoother = PinnSmoother(DIGESTER, noise_of(y), operating_point(DIGESTER), seed=0)
    time = np.arange(len(y)) * DT
    smoother.fit(time, y, 0, time[-1], u=u)
    estimate = smoother.estimate(time)
    return estimate.state, estimate.std


def digester(series: DigesterSeries, skip: int) -> list[list[str]]:
    def percent(share: float) -> str:
        return f"{100 * share:.1f}"

    runs, seconds = timed(lambda: list(map(pinn, series.measurements, series.noisy_feed)))
    states, stds = np.swapaxes(runs, 0, 1)
    scores = score(series, nominal_model(series), skip=skip), score(series, states, stds, skip)
    errors = [[percent(v) for v in (s.overall, *s.by_mode.values())] for s in scores]
    groups = [np.arange(len(series)), *(np.flatnonzero(series.modes == m) for m in MODES)]
    coverage = [percent(score(series[k], states[k], stds[k], skip).coverage) for k in groups]
    days = f"{series.time[-1]:.0f}"
    return [
        [days, "nominal model, no sensors", *errors[0], ""],
        [days, "PINN smoother", *errors[1], f"{seconds / len(series):.1f}"],
        [days, "its 2σ coverage", *coverage, ""],
    ]


def main() -> None:
    use_one_thread()
    report = Report("Smoothing a log")
    report.text(
        f"The default UKF's `smooth` on {len(PLANTS)} small plants, with {N_LOGS} fresh logs of "
        "each for each fault. The ratio is the smoother's RMS error over the filter's, with each "
        "state scaled by its range; means are geometric. A log counts as honest if every state is "
        "inside its 2σ band, or flagged, in 80 % of the rows. It can lose to the filter where "
        "several faults explain the readings equally well, and a hidden state depends on which it "
        "was."
    )
    header = ["Fault", "mean ratio", "from row 100 on", "worst", "beats the filter", "honest"]
    report.table(header, small_plants())
    test = benchmark_split("test", N_SERIES)
    report.text(
        f"The PINN smoother with its default settings on the first {N_SERIES} test series of the "
        "digester benchmark, from the operating point as its prior. Figures are the median NRMSE "
        "in percent, on sixty days without the first 48 hours, and on all of the first five days."
    )
    header = ["Days", "", "overall", *MODES, "seconds per series"]
    report.table(header, digester(test, 48) + digester(test.first_days(5), 0))
    report.save()


if __name__ == "__main__":
    main()
