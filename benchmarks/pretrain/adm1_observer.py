"""Train the shipped digester observer, tsfast/data/adm1-observer.safetensors."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch

import tsfast
from tsfast.observer.digester.benchmark import (
    DT,
    FEED_NOISE,
    NOISE_STD,
    RELATIVE,
    SENSORS,
    SPLITS,
    DigesterSeries,
    generate_benchmark,
)
from tsfast.observer.learned.network import ObserverNetwork
from tsfast.observer.learned.observer import LearnedObserver
from tsfast.observer.learned.supervised import (
    Batch,
    Faults,
    ObserverLearner,
    Sequences,
    calibrate,
    set_scales,
)
from tsfast.observer.screening import Screen, plausible
from tsfast.systems.digester.constants import KINETIC_NAMES
from tsfast.systems.digester.model import adm1, operating_point
from tsfast.training import FreshBatches, Loaders, flat_cos

PLANT = adm1("pyadm1ode")
ACIDS = [PLANT.state_names.index(name) for name in ("S_pro", "S_ac")]
PART = 200  # series simulated at a time
Runs = tuple[np.ndarray, np.ndarray]  # noise-free sensors and feeds, and the true states


def benchmark_runs(series: DigesterSeries) -> Runs:
    return np.concatenate([series.outputs[..., : len(SENSORS)], series.feed], -1), series.states


def rough_runs(series: DigesterSeries, rng: np.random.Generator) -> Runs:
    """The same plants for 120 more days of untidy feeding: steps, daily changes and pauses.

    Without these the network would know only the first 60 days after a start-up, and smooth ramps.
    A run ends in NaN where the digester has soured beyond a FOS/TAC of 2.5.
    """
    n, hours = len(series), np.arange(120 * 24)[:, None]
    feed = np.concatenate([series.feed[rng.permutation(n), 1:] for _ in range(2)], 1)
    feed *= rng.uniform(0.5, 1.1, (n, 1, 1))
    for period, most in ((24, 0.25), (1, 0.15)):
        spread = most * rng.uniform(-0.5, 1, (n, 1, 1)).clip(min=0)
        feed *= rng.lognormal(0, spread, (n, len(hours) // period, 5)).repeat(period, 1)
    for _ in range(2):
        since = hours - rng.uniform(0, 2 * len(hours), (n, 1, 1))
        feed *= (since < 0) | (since > rng.uniform(1, 96, (n, 1, 1)))
    kinetics = series.kinetic_factors * [PLANT.params[name] for name in KINETIC_NAMES]
    params = dict(zip(KINETIC_NAMES, kinetics.T, strict=True))
    x = PLANT.simulate(series.states[:, -1], feed, DT, params=params, rtol=1e-3, on_failure="nan")
    y = PLANT.observe(x)
    healthy = (y[..., 5:6] < 2.5 * y[..., 6:7]) & (y[..., :1] > 0)
    over = np.where(np.logical_and.accumulate(healthy, 1), 0, np.nan)
    return np.concatenate([y[..., : len(SENSORS)], feed], -1) + over, x + over


def simulate(split: str, n: int, n_rough: int) -> Iterator[tuple[Runs, Runs]]:
    """`n` series of the benchmark in parts, with `n_rough` of each part carried on."""
    seed = SPLITS[split][0]
    for start in range(0, n, PART):
        series = generate_benchmark(min(PART, n - start), seed, start=start)
        rng = np.random.default_rng([seed, start, 1])
        yield benchmark_runs(series), rough_runs(series[:n_rough], rng)


def collect(network: ObserverNetwork, split: str, n: int, n_rough: int) -> list[Sequences]:
    """The benchmark runs and the rough ones, with features in physical units."""
    parts = [[Sequences(network, *runs) for runs in part] for part in simulate(split, n, n_rough)]
    return [Sequences.join(kind) for kind in zip(*parts, strict=True)]


class AcidLearner(ObserverLearner):
    """Adds the relative RMS error of propionate and acetate, the states an operator watches."""

    def state_loss(self, code: torch.Tensor, batch: Batch) -> torch.Tensor:
        truth = batch.states[..., ACIDS]
        estimate = self.model.scaler.inverse(code)[..., ACIDS].clamp(max=4).exp()
        error = (estimate - truth.nan_to_num()) * truth.isfinite()
        relative = error.norm(dim=1) / (truth.nan_to_num().norm(dim=1) + 1e-3)
        return super().state_loss(code, batch) + 0.4 * (relative / 3).asinh().mean()


def blank_network() -> ObserverNetwork:
    return ObserverNetwork(PLANT, operating_point(PLANT), 10, 128, stride=12, width=192, seed=0)


def train(
    network: ObserverNetwork,
    training: list[Sequences],
    held_out: list[Sequences],
    steps: int,
    lr: float = 4e-3,
    weight_decay: float = 0.02,
) -> LearnedObserver:
    """Train on benchmark runs and, in one batch of four, on windows of the rough ones."""
    sample = training[0].features[:400].flatten(0, 1)
    mean, std = sample.mean(0), sample.std(0)
    for data in (*training, *held_out):
        data.features.sub_(mean).div_(std)
    relative = torch.tensor([NOISE_STD[s] * (s in RELATIVE) for s in SENSORS] + [FEED_NOISE] * 5)
    absolute = torch.tensor([NOISE_STD[s] * (s not in RELATIVE) for s in SENSORS] + [0.0] * 5)
    faults = Faults(len(SENSORS), absolute / std, relative, -mean / std)

    def draw(generator: torch.Generator) -> Batch:
        rough = torch.rand((), generator=generator) < 0.25
        data, size = (training[1], 16) if rough else (training[0], 24)
        index = torch.randint(len(data), (size,), generator=generator)
        return data.batch(index, generator, faults, n_rows=64, window=2600, jumps=0.1 * rough)

    def whole(data: Sequences, **options: int) -> Batch:
        index, generator = torch.arange(min(len(data), 400)), torch.Generator().manual_seed(0)
        return data.batch(index, generator, faults, **options)

    set_scales(network, whole(training[0], n_rows=256))
    dls = Loaders(FreshBatches(draw, steps // 10, seed=0), [whole(held_out[0], n_rows=128)])
    learner = AcidLearner(network, dls, len(SENSORS), weight_decay, seed=0)
    learner.fit(10, lr, schedule=flat_cos(0.3, warmup=0.02))
    calibrate(network, *map(whole, held_out))

    noise = (faults.absolute * std + relative * mean)[: len(SENSORS)].tolist()
    limits = plausible(PLANT.inputs, keep_zero=True)
    screen = Screen(dict(zip(SENSORS, noise, strict=True)), PLANT.input_names, input_limits=limits)
    return LearnedObserver(network, mean, std, screen, DT)


if __name__ == "__main__":
    network = blank_network()
    data = collect(network, "train", 4800, 40), collect(network, "val", 100, 50)
    observer = train(network, *data, steps=12_000)
    tsfast.save(observer, Path(tsfast.__file__).parent / "data" / "adm1-observer.safetensors")
