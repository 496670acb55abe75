"""The learned digester observer: its cost, its accuracy, plants that are wrong, and adaptation."""

import resource
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from common import Report, cpu_seconds, timed, use_one_thread

import tsfast
from tsfast.models import Scaler
from tsfast.observer import (
    Adm1Observer,
    DigesterSeries,
    LearnedObserver,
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
from tsfast.observer.digester.benchmark import DT, MODES, SENSORS, add_noise
from tsfast.systems import System, adm1
from tsfast.systems.digester.constants import STATE_NAMES
from tsfast.systems.digester.plans import scaled_params


def percent(share: float | None) -> str:
    return "" if share is None else f"{100 * share:.1f}"


def row(name: str, series: DigesterSeries, states: np.ndarray, stds: Any = None) -> list[str]:
    result, k = score(series, states, stds), STATE_NAMES.index("S_ac")
    acids = [result.by_state[name] for name in ("S_ac", "S_pro")]
    held = None if stds is None else (abs(states - series.states) <= 2 * stds)[:, 48:, k].mean()
    shares = [result.overall, *result.by_mode.values(), *acids, result.coverage, held]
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
    header = ["Observer", "Median NRMSE", *MODES, "Acetate", "Propionate", "Coverage"]
    rows = [row(name, test, *values) for name, values in estimates.items()]
    report.table([*header, "of acetate", "pH RMS"], rows)


def run_again(series: DigesterSeries, factors: np.ndarray) -> DigesterSeries:
    """The same starts and feeds, with these factors on the rate constants and the strengths."""
    plant, start = adm1("pyadm1ode"), series.states[:, 0]
    x = plant.simulate(start, series.feed, DT, params=scaled_params(plant, factors), rtol=1e-4)
    y, u = add_noise(outputs := plant.observe(x), series.feed, np.random.default_rng(0))
    return replace(series, states=x, outputs=outputs, measurements=y, noisy_feed=u)


def wrong_plants(series: DigesterSeries) -> Iterator[tuple[str, DigesterSeries]]:
    y, kinetics, rng = series.measurements, series.kinetic_factors, np.random.default_rng(0)
    ramp = np.clip((series.time - 8) / 17, 0, 1)[:, None]
    drifts = {
        "pH drifts by -0.3": [0, 0, 0, -0.3, 0],
        "pH drifts by +0.3": [0, 0, 0, 0.3, 0],
        "`Q_gas` drifts by +15 %": y * [0.15, 0, 0, 0, 0],
        "`TS` drifts by +1.5": [0, 0, 0, 0, 1.5],
    }
    yield "none", series
    for name, drift in drifts.items():
        yield name, replace(series, measurements=y + ramp * drift)
    weaker = np.pad(kinetics, [(0, 0), (0, 5)], constant_values=0.85)
    yield "substrates 15 % weaker", run_again(series, weaker)
    off = rng.choice([-1, 1], kinetics.shape) * rng.uniform(0.2, 0.5, kinetics.shape)
    yield "each rate constant 20 to 50 % off", run_again(series, 1 + off)
    yield "the `balanced` variant", generate_benchmark(len(series), 2, system=adm1("balanced"))


def honesty(report: Report, test: DigesterSeries) -> None:
    observer, rows, late = shipped(), [], slice(14 * 24, None)
    for fault, series in wrong_plants(test):
        runs = []
        for y, u in zip(series.measurements, series.noisy_feed, strict=True):
            observer.reset()
            runs.append(observer.run(y, u)[late])
        states, stds = (np.array(part) for part in zip(*map(stack_estimates, runs), strict=True))
        inside = abs(states - series.states[:, late]) <= 2 * stds
        flagged = np.array([run.flagged() for run in runs])
        either = (inside | flagged[..., None]).mean((1, 2))
        named = np.mean([run.codes[:, :-1] > 0 for run in runs], (0, 1))
        culprit = f"`{observer.feature_names[named.argmax()]}`" if named.max() > 0.05 else ""
        shares = [inside.mean(), flagged.mean(), either.mean(), either.min()]
        rows.append([fault, *map(percent, shares), culprit])
    report.text(
        f"The shipped observer on {len(test)} series of a plant that is not as declared, in "
        "percent, from day 14 on. A drift grows from day 8 to day 25 and then stays."
    )
    header = ["Fault", "Inside 2σ", "Flagged", "Either", "in the worst series", "Most named"]
    report.table(header, rows)


def records(series: DigesterSeries, gains: Any) -> list[tsfast.Record]:
    logs = zip(series.noisy_feed, series.measurements * gains, strict=True)
    return [tsfast.Record(u, y, DT) for u, y in logs]


def adapted_errors(plant: System, gains: Any) -> list[float]:
    history = records(generate_benchmark(4, 3, system=plant).first_days(20), gains)
    later, tuned = generate_benchmark(4, 4, system=plant).first_days(15), shipped()
    noise = zip(SENSORS, tuned.screen.sensor_noise(tuned.feat_mean[:5]), strict=True)
    model = TorchObservationModel.from_adm1(plant, noise, quasi_steady_gas=True)
    pretrain_observer_selfsup(tuned, history, model, epochs=60)
    logs = later.measurements * gains, later.noisy_feed
    estimates = [own.replay(*logs)[0] for own in (shipped(), shipped().adapt(history), tuned)]
    online = [
        SlidingWindowObserver(shipped(), model, finetune_every=24).run(log).state
        for log in records(later, gains)
    ]
    return [score(later, states).overall for states in (*estimates, online)]


def adaptation(report: Report) -> None:
    cases = {
        "as in training": (adm1("pyadm1ode"), 1),
        "pH reads 2 % low": (adm1("pyadm1ode"), [1, 1, 1, 0.98, 1]),
        "the `balanced` variant": (adm1("balanced"), 1),
    }
    report.text(
        "Adaptation of the shipped observer: median NRMSE in percent on the first 15 days of 4 "
        "fresh series. `adapt` and *sim-to-real* (`pretrain_observer_selfsup`) learn from 4 other "
        "logs of 20 days. *Online* is `SlidingWindowObserver`, fine-tuning daily on the stream "
        "itself. The last two are given the plant's true variant; `adapt` is not."
    )
    rows = [[name, *map(percent, adapted_errors(*case))] for name, case in cases.items()]
    report.table(["Plant", "As shipped", "`adapt`", "Sim-to-real", "Online"], rows)


def cost(report: Report, series: DigesterSeries) -> None:
    observer, y, u = shipped(), series.measurements[0], series.noisy_feed[0]
    rng, faulty = np.random.default_rng(0), y.copy()
    wild = rng.choice([np.nan, np.inf, -999, 0, 1e300], y.shape)
    faulty[500:600, 3] = y[500, 3]
    faulty = np.where(rng.random(y.shape) < 0.02, wild, faulty)

    def stream(readings: np.ndarray, n_steps: int) -> None:
        log = list(zip(readings, u, strict=True))
        for k in range(n_steps):
            estimate = observer.step(*log[k % len(log)])
        assert np.isfinite([*estimate.state, *estimate.std, *observer.memory]).all()

    def peak_megabytes() -> float:
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024

    step = cpu_seconds(lambda: stream(y, len(y))) / len(y)
    in_log = cpu_seconds(lambda: observer.replay(y[None], u[None])) / len(y)
    before = peak_megabytes()
    mean = timed(lambda: stream(faulty, 10**6))[1] / 10**6
    report.text(
        f"One `step`, screening included, takes {1e6 * step:.0f} µs, and a row of a log "
        f"{1e6 * in_log:.1f} µs (the best of five series). A million steps with lost, absurd and "
        f"stuck readings take {1e6 * mean:.0f} µs each, leave the memory finite, and raise the "
        f"process's peak memory by {peak_megabytes() - before:.1f} MB."
    )


if __name__ == "__main__":
    use_one_thread()
    report = Report("The learned digester observer")
    cost(report, benchmark_split("test", 1))  # first, before anything else raises the peak memory
    accuracy(report, test := benchmark_split("test"))
    honesty(report, test[:20])
    adaptation(report)
    report.save()
