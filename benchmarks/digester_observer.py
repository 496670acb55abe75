"""The learned digester observer: missing readings, little training data, adaptation and cost."""

import resource
from collections.abc import Callable

import numpy as np
import torch
from common import Report, cpu_seconds, timed, use_one_thread

import tsfast
from tsfast.models import Scaler
from tsfast.observer import (
    Adm1Observer,
    DigesterSeries,
    LearnedObserver,
    MeasurementDataset,
    PinnData,
    Screen,
    SlidingWindowObserver,
    TorchObservationModel,
    benchmark_split,
    do_nothing,
    generate_benchmark,
    nominal_model,
    pretrain_observer,
    pretrain_observer_selfsup,
    score,
    stack_estimates,
)
from tsfast.observer.digester.benchmark import DT, MODES, SENSORS
from tsfast.observer.digester.scoring import Score
from tsfast.systems import System, adm1


def percent(share: float | None) -> str:
    return "" if share is None else f"{100 * share:.1f}"


def row(name: str, result: Score) -> list[str]:
    acids = [result.by_state[name] for name in ("S_ac", "S_pro")]
    shares = [result.overall, *result.by_mode.values(), *acids, result.coverage]
    return [name, *map(percent, shares), f"{result.ph_rms:.3f}"]


def shipped() -> LearnedObserver:
    return tsfast.pretrained("adm1-observer")


def trained_on_80_series() -> LearnedObserver:
    data = PinnData.build()
    network = Adm1Observer(data.params, data.x_ref, 10, 48, 1, 0.2, stride=12, seed=0)
    options = {"epochs": 200, "lr": 5e-3, "batch_size": 16, "burnin": 48, "weight_decay": 0.3}
    train, val = data.observer_dataset("train"), data.observer_dataset("val")
    pretrain_observer(network, train, val_dataset=val, noise_std=data.sensor_sigma / 2, **options)
    screen = Screen(dict(zip(SENSORS, data.sensor_sigma, strict=True)), data.plant.input_names)
    return LearnedObserver(
        network, Scaler(data.feat_mean, data.feat_std, torch.float64), screen, DT
    )


def accuracy(report: Report, test: DigesterSeries) -> None:
    rng, gappy = np.random.default_rng(0), test.measurements.copy()
    gappy[rng.random(gappy.shape) < 0.2] = np.nan
    for log in gappy:
        start = rng.integers(48, len(log) - 120)
        log[start : start + 120, SENSORS.index("pH")] = np.nan
    small, seconds = timed(trained_on_80_series)
    estimates = {
        "shipped": shipped().replay(test.measurements, test.noisy_feed),
        "shipped, with gaps": shipped().replay(gappy, test.noisy_feed),
        "80 series only": small.replay(test.measurements, test.noisy_feed),
        "model without sensors": [nominal_model(test)],
        "do nothing": [do_nothing(benchmark_split("train"), test)],
    }
    report.text(
        f"The {len(test)} test series; errors and coverage of the 2σ band in percent. *With gaps*, "
        "20 % of the readings are missing and pH is out for five days. *80 series only* is a small "
        f"`Adm1Observer` from `pretrain_observer` on the standard split ({seconds:.0f} s in all)."
    )
    header = ["Observer", "Median NRMSE", *MODES, "Acetate", "Propionate", "Coverage", "pH RMS"]
    report.table(header, [row(name, score(test, *values)) for name, values in estimates.items()])


def sensor_model(observer: LearnedObserver, believed: System) -> TorchObservationModel:
    noise = zip(SENSORS, observer.screen.sensor_noise(observer.feat_mean[:5]), strict=True)
    return TorchObservationModel.from_adm1(believed, noise, quasi_steady_gas=True)


def from_history(series: DigesterSeries, plant: System, believed: System) -> np.ndarray:
    observer, history = shipped(), generate_benchmark(8, 3, system=plant).first_days(20)
    model = sensor_model(observer, believed)
    logs = MeasurementDataset.from_real(
        history.measurements,
        history.noisy_feed,
        dt_hours=1,
        params=model.params,
        x_ref=observer.network.x_ref,
        channel_names=SENSORS,
        feat_mean=observer.feat_mean,
        feat_std=observer.feat_std,
    )
    losses = pretrain_observer_selfsup(observer.network, logs, model, epochs=60).history
    assert np.isfinite(list(losses.values())).all()
    return observer.replay(series.measurements, series.noisy_feed)[0]


def online(series: DigesterSeries, plant: System, believed: System) -> np.ndarray:
    runs = []
    for y, u in zip(series.measurements, series.noisy_feed, strict=True):
        fresh = shipped()
        sliding = SlidingWindowObserver(fresh, sensor_model(fresh, believed), finetune_every=24)
        runs.append(stack_estimates(sliding.run(y, u))[0])
    return np.array(runs)


def unadapted(series: DigesterSeries, plant: System, believed: System) -> np.ndarray:
    return shipped().replay(series.measurements, series.noisy_feed)[0]


def adaptation(report: Report) -> None:
    rows = []
    methods: list[Callable[..., np.ndarray]] = [unadapted, from_history, online]
    for real, believed in [("balanced",) * 2, ("balanced", "pyadm1ode"), ("pyadm1ode",) * 2]:
        series = generate_benchmark(8, 4, system=adm1(real)).first_days(20)
        scores = [score(series, adapt(series, adm1(real), adm1(believed))) for adapt in methods]
        rows.append([real, believed, *(f"{100 * s.overall:.2f}" for s in scores)])
    report.text(
        "Adaptation of the shipped observer, which was trained on the `pyadm1ode` variant: median "
        "NRMSE in percent on the first 20 days of 8 fresh series. *Sim-to-real* is "
        "`pretrain_observer_selfsup` on 8 other logs of 20 days. *Online* is "
        "`SlidingWindowObserver`, fine-tuning daily on the stream itself."
    )
    report.table(["Plant", "`obs_model`", "As shipped", "Sim-to-real", "Online"], rows)


def cost(report: Report, series: DigesterSeries) -> None:
    observer, log = shipped(), list(zip(series.measurements[0], series.noisy_feed[0], strict=True))

    def stream(n_steps: int) -> None:
        for k in range(n_steps):
            estimate = observer.step(*log[k % len(log)])
        assert np.isfinite(estimate.state).all()

    def peak_megabytes() -> float:
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024

    best, before = cpu_seconds(lambda: stream(len(log))) / len(log), peak_megabytes()
    mean = timed(lambda: stream(10**6))[1] / 10**6
    report.text(
        f"One `step`, screening included, takes {1e3 * best:.2f} ms (the best of five series), and "
        f"{1e3 * mean:.2f} ms on average over a million steps. Over those the process's peak "
        f"memory grows by {peak_megabytes() - before:.1f} MB; the observer keeps "
        f"{observer.memory.size} numbers between steps."
    )


if __name__ == "__main__":
    use_one_thread()
    report = Report("The learned digester observer")
    cost(report, benchmark_split("test", 1))  # first, before anything else raises the peak memory
    accuracy(report, benchmark_split("test"))
    adaptation(report)
    report.save()
