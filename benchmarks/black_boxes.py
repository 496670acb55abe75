"""`fit_model` on two public recordings and a made-up stage, beside ARX and jax-sysid."""

import multiprocessing
import resource
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
from common import Report, run_peer, timed, use_one_thread
from numba import njit
from numpy.lib.stride_tricks import sliding_window_view
from scipy import linalg, signal

from tsfast import Record, fit_model
from tsfast.tsdata import silverbox, wiener_hammerstein

WARMUP, PERIOD, NOISE, FINER = 50, 4096, 0.02, 4
PEER_EPOCHS = 400


class Case(NamedTuple):
    train: list[Record]
    tests: list[Record]
    skip: int  # the test rows that are not scored
    percent: bool = False  # one mean error in % of each output's spread; or else mV for each test

    def errors(self, predictions: Any) -> np.ndarray:
        pairs = zip(predictions, self.tests, strict=True)
        rms = np.array([np.sqrt(np.mean((y - t.y)[self.skip :] ** 2, axis=0)) for y, t in pairs])
        spread = np.array([test.y.std(axis=0) for test in self.tests])
        return np.array([100 * np.mean(rms / spread)]) if self.percent else 1e3 * rms[:, 0]


@njit
def stage_run(A: Any, B: Any, C: Any, strain: Any, drive: np.ndarray) -> np.ndarray:
    """Each actuator has four play operators on its drive, and Dahl friction on its strain."""
    x, y = np.zeros(len(A)), np.empty((len(drive), 3))
    play, friction, last = np.zeros((3, 4)), np.zeros(3), np.zeros(3)
    widths = 0.3 * np.arange(1, 5) ** 1.5
    for t in range(len(drive)):
        volts, now = drive[t].reshape(3, 1), strain @ x
        play = np.minimum(np.maximum(play, volts - widths), volts + widths)
        friction += (2 * np.sign(now - last) - friction) * (1 - np.exp(-np.abs(now - last) / 2))
        y[t], last = C @ x, now
        x = A @ x + B @ (drive[t] + 0.04 * (play.sum(axis=1) - friction))
    return y


def stage(n_records: int, seed: int = 10) -> list[Record]:
    """Two periods in steady state of a new multisine each, at three amplitudes by turns."""
    rng = np.random.default_rng(seed)
    w, damping = 2 * np.pi * np.sort(rng.uniform(0.06, 0.42, 12)), rng.uniform(0.004, 0.025, 12)
    shapes = rng.normal(size=(12, 3)) * rng.uniform(0.15, 1, (12, 1))
    rates, C, strain = np.zeros((27, 27)), np.zeros((3, 24)), np.zeros((3, 24))
    modes = ([[0, a], [-a, -2 * z * a]] for a, z in zip(w, damping, strict=True))
    rates[:24, :24], rates[1:24:2, 24:] = linalg.block_diag(*modes), shapes * w[:, None]
    C[:, ::2] = rng.normal(size=(3, 12)) * w[0] / w
    strain[:, ::2] = 0.7 * shapes.T / np.sum(shapes**2, axis=0)[:, None]
    A, B = (part.copy() for part in np.split(linalg.expm(rates / FINER)[:24], [24], axis=1))
    runs = []
    for k in range(n_records):
        lines = np.exp(2j * np.pi * rng.random((int(0.46 * PERIOD), 3)))
        u = np.tile(np.fft.irfft(np.pad(lines, [(1, 0), (0, 0)]), PERIOD, axis=0), (3, 1))
        u *= (0.5, 1, 1.5)[k % 3] / u.std()
        late = np.roll(np.repeat(u, FINER, axis=0), 5, axis=0)
        y = stage_run(
            A, B, C, strain, np.ascontiguousarray(signal.lfilter([0.4], [1, -0.6], late, 0))
        )
        runs.append((u[PERIOD:], y[FINER * PERIOD :: FINER]))
    spread, records = runs[1][1].std(axis=0), []
    for u, y in runs:
        white, slow = rng.normal(size=(2, *y.shape))
        noise = 0.8 * white + 0.6 * signal.lfilter([0.436], [1, -0.9], slow, axis=0)
        measured = 1e-6 * (y / spread + [3, -1, 0.2] + NOISE * noise)
        records.append(Record(0.5 + 0.1 * u, measured, 1 / 6400))
    return records


def row(name: str, errors: Any, size: str = "", seconds: float | None = None) -> list[str]:
    """`errors` is [test], or [seed, test] for the range over the seeds."""
    cells = [
        " to ".join(
            dict.fromkeys(f"{value:#.3g}".rstrip(".") for value in (column.min(), column.max()))
        )
        for column in np.atleast_2d(errors).T
    ]
    return [name, *cells, size, "" if seconds is None else f"{seconds:.{seconds < 10:d}f} s"]


def ours(case: Case, name: str, seeds: Any = (None,), **options: Any) -> list[str]:
    runs = [timed(lambda s=s: fit_model(case.train, s, show_bar=False, **options)) for s in seeds]
    errors = [case.errors([fit.predict(t, WARMUP) for t in case.tests]) for fit, _ in runs]
    size = "; ".join(f"{fit.order}, {fit.n_units}" for fit, _ in runs)
    return row(name, errors, size, max(seconds for _, seconds in runs))


def arx(case: Case) -> list[str]:
    """Least squares on the last `WARMUP` samples of every channel, then a free run."""
    m, stacked = case.train[0].u.shape[1], [np.c_[run.u, run.y] for run in case.train]
    mean, spread = np.vstack(stacked).mean(axis=0), np.vstack(stacked).std(axis=0)

    def fit() -> np.ndarray:
        size = (WARMUP + 1) * len(mean)
        scaled = (((z - mean) / spread).ravel() for z in stacked)
        rows = np.vstack([sliding_window_view(z, size)[:: len(mean)] for z in scaled])
        past, now = np.split(rows, [size - len(mean) + m], axis=1)
        return np.linalg.solve(past.T @ past, past.T @ now)

    (weights, seconds), predictions = timed(fit), []
    for test in case.tests:
        z = (np.c_[test.u, test.y] - mean) / spread
        for t in range(WARMUP, len(z)):
            z[t, m:] = z[t - WARMUP : t + 1].ravel()[: len(weights)] @ weights
        predictions.append((mean + spread * z)[:, m:])
    return row(f"ARX with {WARMUP} lags", case.errors(predictions), "", seconds)


def peer(case: Case, order: int, units: int) -> list[str]:
    arrays: dict[str, Any] = {
        f"{prefix}{kind}_{k}": getattr(record, kind)
        for prefix, records in [("", case.train), ("test", case.tests)]
        for k, record in enumerate(records)
        for kind in "uy"
    }
    with TemporaryDirectory() as folder:
        np.savez(file := Path(folder) / "data.npz", **arrays)
        found = run_peer("black_boxes.py", file, order, units, PEER_EPOCHS)
    errors = case.errors(np.array(y) for y in found["predictions"])
    return row("jax-sysid", errors, f"{order}, 2 × {units}", found["seconds"])


def compared(case: Case, peer_order: int | None = None) -> list[list[str]]:
    rows = [ours(case, "`fit_model`")]
    if peer_order:
        rows += [ours(case, "with `seed=1`", (1,)), ours(case, "with `steps=100`", steps=100)]
    rows += [ours(case, "with `linear=True`", linear=True)]
    rows += [peer(case, peer_order, 8), arx(case)] if peer_order else [arx(case)]
    mean = np.vstack([run.y for run in case.train]).mean(axis=0)
    return [*rows, row("The training mean", case.errors([mean] * len(case.tests)))]


def _long_fit(n_records: int) -> list[str]:
    use_one_thread()
    records = stage(n_records + 3)
    case = Case(records[:-3], records[-3:], WARMUP, percent=True)
    with warnings.catch_warnings(action="ignore"):
        cells = ours(case, f"{sum(map(len, case.train)):,}")
    return [*cells, f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9:.2f} GB"]


def long_fit(n_records: int) -> list[str]:
    """In a process of its own, so that the peak of memory is this fit's."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_long_fit, n_records).result()


def main() -> None:
    use_one_thread()
    warnings.simplefilter("ignore")  # the fits' cautions about their residuals
    long = long_fit(123)
    box, circuit, runs = silverbox(), wiener_hammerstein(), stage(9)
    fit_model(box["train"][0][:2000], linear=True)  # loads the compiled sweeps
    report, tail = Report("Black boxes"), ["States, units", "Time to fit"]
    report.text(
        "Free runs over test records that took no part in fitting or in choosing a model. The "
        f"first {WARMUP} test samples set the initial state. `fit_model` has its default settings; "
        "these were chosen on made-up plants and on the two training records. "
        "Its first call on a machine compiles for about 4 s more. jax-sysid 1.0.1 has the residual "
        "network of its README, started from its own linear model and given a suitable order. "
        f"The linear model gets {PEER_EPOCHS // 5} steps of Adam and {PEER_EPOCHS // 2} "
        f"evaluations of L-BFGS, the network {PEER_EPOCHS // 5} and {2 * PEER_EPOCHS}, from one "
        "seed; longer runs would lower its error. Published figures are from arXiv 2405.10779."
    )
    report.text(
        "**Silverbox.** 65,062 rows. The arrow grows beyond their amplitudes, where the units "
        "level off and the plant's cubic spring does not. Those swings, a twentieth of the arrow, "
        "hold over half of its squared error; on the rest the error is as on the multisine. "
        "The two test errors had been seen when the patient descent of the search was added; it "
        "was chosen on the training record, with its largest swings hidden."
    )
    rows = compared(Case(box["train"], box["test"], WARMUP), 4)
    published = row("Published: the best", [0.36, 0.26])
    report.table(["RMSE (mV)", "Multisine", "Arrow", *tail], [*rows, published])
    report.text("**Wiener-Hammerstein.** 100,000 rows. The first 1,000 test rows are not scored.")
    rows = compared(Case(circuit["train"] + circuit["valid"], circuit["test"], 1000), 6)
    report.table(["RMSE (mV)", "Test record", *tail], [*rows, row("Published: the best", [0.241])])
    case = Case(runs[:6], runs[6:], WARMUP, percent=True)
    report.text(
        "**A made-up stage** with three inputs and outputs near 1 µm, given in metres: twelve "
        "modes with 0.4 to 2.5 % of damping, amplifier lags, a delay of 1.25 samples, hysteresis "
        "in the drive and in the structure, offsets and coloured noise. Six records of 8,192 rows "
        "each hold two periods of a multisine in steady state, at three amplitudes; the tests are "
        "three other multisines. The error is the RMSE in % of each output's spread, averaged."
    )
    floor = case.errors([test.y + 1e-6 * NOISE for test in case.tests])
    rows = compared(case)
    report.table(["Error (%)", "Test records", *tail], [*rows, row("The noise alone", floor)])
    report.text("**A long log** of that stage. The memory is the whole process's.")
    report.table(["Rows", "Error (%)", *tail, "Peak memory"], [long])
    report.save()


if __name__ == "__main__":
    main()
