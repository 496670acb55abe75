"""Every estimator on the 60 test series of the digester benchmark, beside both baselines."""

import numpy as np
from common import Report, timed, use_one_thread

import tsfast
from tsfast.observer import DigesterSeries, benchmark_split, do_nothing, nominal_model, score
from tsfast.observer.digester.benchmark import MODES
from tsfast.observer.estimates import stack_estimates
from tsfast.systems import adm1

PLANT = adm1("pyadm1ode")
ACETATE = PLANT.state_names.index("S_ac")
Run = tuple[np.ndarray, np.ndarray | None, float]  # states, their std, and CPU seconds


def estimate(name: str, series: DigesterSeries, smooth: bool = False) -> Run:
    """A shipped estimator on each series from a fresh start, one `step` a row."""
    estimator = tsfast.pretrained(name)

    def run(y: np.ndarray, u: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        estimator.reset()
        return stack_estimates(estimator.smooth(y, u) if smooth else [*map(estimator.step, y, u)])

    run(series.measurements[0, :5], series.noisy_feed[0, :5])  # compiles
    runs, seconds = timed(lambda: list(map(run, series.measurements, series.noisy_feed)))
    states, stds = np.array(runs).swapaxes(0, 1)
    return states, stds, seconds


def percent(*shares: float | None) -> list[str]:
    return ["" if share is None else f"{100 * share:.1f}" for share in shares]


def acetate_coverage(series: DigesterSeries, states: np.ndarray, std: np.ndarray) -> float:
    return (np.abs(states - series.states) <= 2 * std)[:, 48:, ACETATE].mean()


def alarm_accuracy(series: DigesterSeries, states: np.ndarray) -> float:
    """Balanced accuracy of the alarm FOS/TAC > 0.6."""
    truth, ours = (
        y[:, 48:, 5] > 0.6 * y[:, 48:, 6] for y in (series.outputs, PLANT.observe(states))
    )
    return (ours[truth].mean() + (~ours[~truth]).mean()) / 2


def main() -> None:
    use_one_thread()
    test = benchmark_split("test")
    open_loop, seconds = timed(lambda: nominal_model(test))
    runs: dict[str, Run] = {
        "do nothing": (do_nothing(benchmark_split("train"), test), None, 0.0),
        "nominal model, no sensors": (open_loop, None, seconds),
        **{f"`{k}`": estimate(k, test) for k in ("adm1-ukf", "adm1-observer", "adm1-fusion")},
        "`adm1-ukf`, `smooth`": estimate("adm1-ukf", test, smooth=True),
    }
    overview, details = [], []
    for name, (states, std, seconds) in runs.items():
        s = score(test, states, std)
        overview.append([name, *percent(s.overall, *s.by_mode.values(), s.transient, s.steady)])
        covered = s.coverage, None if std is None else acetate_coverage(test, states, std)
        shares = s.by_state["S_ac"], s.by_state["S_pro"], *covered, alarm_accuracy(test, states)
        micros = 1e6 * seconds / states[..., 0].size
        details.append(
            [name, *percent(*shares), f"{s.ph_rms:.3f}", f"{s.cation_rms:.0e}", f"{micros:.0f}"]
        )

    report = Report("Estimating the digester's state")
    report.text(
        "The 60 test series of the digester benchmark, 15 per mode, on which no setting was "
        "chosen. Figures are the median NRMSE over the 41 states in percent, averaged over series, "
        "without the first 48 hours. Transient rows are the two days after a change of feed. "
        "`smooth` sees the whole series; the others are causal."
    )
    report.table(["Estimator", "overall", *MODES, "transient", "steady"], overview)
    report.text(
        "The same runs in detail. The acids have their NRMSE. The alarm is FOS/TAC > 0.6, scored "
        "by balanced accuracy. The pH is the one that the estimated states imply. A causal "
        "estimator's time is the mean over all its calls of `step`."
    )
    header = ["Estimator", "acetate", "propionate", "2σ coverage", "of acetate", "alarm", "pH RMS"]
    report.table([*header, "`S_cation` RMS, kmol/m³", "µs per sample"], details)
    report.text(
        "PyADM1ODE_estimate publishes 15.6 % for its observer (32.6 % for doing nothing), 20.5 % "
        "for its UKF at about 10 s a step, and 22.0 % for its smoother on five days (25.1 % for "
        "doing nothing). Those are on its own series, which are not public, so they are a guide."
    )
    report.save()


if __name__ == "__main__":
    main()
