"""Every estimator on the 60 test series of the digester benchmark, beside both baselines."""

import numpy as np
from common import Report, timed, use_one_thread

import tsfast
from tsfast.observer.digester.benchmark import (
    MODES,
    NOISE_STD,
    RELATIVE,
    SENSORS,
    DigesterSeries,
    benchmark_split,
)
from tsfast.observer.digester.scoring import Score, do_nothing, nominal_model, score
from tsfast.observer.fusion import fuse_ci_diagonal
from tsfast.observer.smoother.fit import PinnSmoother
from tsfast.observer.streaming import stack_estimates
from tsfast.systems import adm1

PLANT = adm1("pyadm1ode")
Run = tuple[np.ndarray, np.ndarray | None, float]  # states, their std, and CPU seconds


def stream(name: str, series: DigesterSeries) -> Run:
    """A shipped estimator, stepped through each series from a fresh start."""
    estimator = tsfast.pretrained(name)

    def run(y: np.ndarray, u: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        estimator.reset()
        return stack_estimates(estimator.run(y, u))

    estimator.step(series.measurements[0, 0], series.noisy_feed[0, 0])
    runs, seconds = timed(lambda: list(map(run, series.measurements, series.noisy_feed)))
    states, stds = np.array(runs).swapaxes(0, 1)
    return states, stds, seconds


def smooth(train: DigesterSeries, series: DigesterSeries, n_collocation: int) -> Run:
    """One window per series, from the do-nothing state as the prior."""
    prior, scale = do_nothing(train, series)[0, 0], np.sqrt((train.states**2).mean((0, 1)))

    def fit(y: np.ndarray, u: np.ndarray) -> np.ndarray:
        level = dict(zip(SENSORS, y.mean(0), strict=True))
        noise = {name: std * level[name] ** (name in RELATIVE) for name, std in NOISE_STD.items()}
        smoother = PinnSmoother(PLANT, noise, prior, scale, seed=0)
        smoother.fit(series.time, y, 0, series.time[-1], n_collocation, epochs=200, u=u)
        return smoother.estimate(series.time).state

    states, seconds = timed(lambda: list(map(fit, series.measurements, series.noisy_feed)))
    return np.array(states), None, seconds


def baselines(train: DigesterSeries, series: DigesterSeries) -> dict[str, Run]:
    open_loop, seconds = timed(lambda: nominal_model(series))
    return {
        "do nothing": (do_nothing(train, series), None, 0.0),
        "nominal model, no sensors": (open_loop, None, seconds),
    }


def percent(*shares: float | None) -> list[str]:
    return ["" if share is None else f"{100 * share:.1f}" for share in shares]


def by_mode(scores: dict[str, Score]) -> list[list[str]]:
    return [[name, *percent(s.overall, *s.by_mode.values())] for name, s in scores.items()]


def alarm_accuracy(series: DigesterSeries, states: np.ndarray) -> float:
    """Balanced accuracy of the alarm FOS/TAC > 0.6."""
    truth, ours = (
        y[:, 48:, 5] > 0.6 * y[:, 48:, 6] for y in (series.outputs, PLANT.observe(states))
    )
    return (ours[truth].mean() + (~ours[~truth]).mean()) / 2


def main() -> None:
    use_one_thread()
    train, test = benchmark_split("train"), benchmark_split("test")
    runs = baselines(train, test)
    runs["PINN smoother"] = smooth(train, test, n_collocation=120)
    ukf = runs["`adm1-ukf`"] = stream("adm1-ukf", test)
    observer = runs["`adm1-observer`"] = stream("adm1-observer", test)
    omega = tsfast.pretrained("adm1-fusion").omega
    state, std, _ = fuse_ci_diagonal(*ukf[:2], *observer[:2], omega, system=PLANT)
    seconds = stream("adm1-fusion", test[:2])[2] * len(test) / 2
    runs["`adm1-fusion`"] = (state, std, seconds)
    scores = {name: score(test, states, std) for name, (states, std, _) in runs.items()}

    report = Report("Estimating the digester's state")
    report.text(
        "The 60 test series of the digester benchmark, 15 per mode, on which no setting was "
        "chosen. Figures are the median NRMSE over the 41 states in percent, averaged over series, "
        "without the first 48 hours. The smoother fits each series as one window (200 steps, 120 "
        "collocation times) and sees all its readings; the others are causal. The fusion is "
        "computed from the runs of its two parts and timed on two series of its own."
    )
    report.table(["Estimator", "overall", *MODES], by_mode(scores))
    report.text(
        "The same runs in detail. Transient rows are the two days after a change of feed. The pH "
        "is the one that the estimated states imply. The alarm is FOS/TAC > 0.6, scored by "
        "balanced accuracy."
    )
    header = ["Estimator", "transient", "steady", "acetate", "propionate", "2σ coverage", "alarm"]
    report.table(
        [*header, "pH RMS", "`S_cation` RMS, kmol/m³", "ms per sample"],
        [
            [
                name,
                *percent(s.transient, s.steady, s.by_state["S_ac"], s.by_state["S_pro"]),
                *percent(s.coverage, alarm_accuracy(test, runs[name][0])),
                f"{s.ph_rms:.3f}",
                f"{s.cation_rms:.0e}",
                f"{1e3 * runs[name][2] / test.states[..., 0].size:.2f}",
            ]
            for name, s in scores.items()
        ],
    )

    short = test.first_days(5)
    runs = baselines(train, short) | {"PINN smoother": smooth(train, short, n_collocation=30)}
    report.text("The smoother on the first five days alone (30 collocation times, all rows):")
    scores = {name: score(short, states, skip=0) for name, (states, *_) in runs.items()}
    report.table(["Estimator", "overall", *MODES], by_mode(scores))
    report.text(
        "PyADM1ODE_estimate publishes 15.6 % for its observer (32.6 % for doing nothing), 20.5 % "
        "for its UKF at about 10 s a step, and 22.0 % for its smoother on five days (25.1 % for "
        "doing nothing). Those are on its own series, which are not public, so they are a guide."
    )
    report.save()


if __name__ == "__main__":
    main()
