"""`fit_filter`: what it gains on other logs, its files, and bad input."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sympy import sin, tanh

import tsfast
from tsfast import Record, fit_filter
from tsfast.observer import ExtendedKalmanFilter, UnscentedKalmanFilter


def swing(friction=0.0):
    return tsfast.System(
        lambda x, u, p: {
            "q": x.w,
            "w": u.push - p.g * sin(x.q) - 0.3 * x.w - friction * tanh(5 * x.w),
        },
        {"q": (-2, 2), "w": (-6, 6)},
        {"push": (-3, 3)},
        {"g": 9.8},
        lambda x, u, p: {"angle": x.q},
    )


MODEL, PLANT = swing(), swing(friction=0.4)


def logged(seed, n=800, every=1, uneven=False):
    """A record with a reference for the rate at `every` row or at none, and the true states."""
    rng = np.random.default_rng(seed)
    u, t = rng.uniform(-3, 3, n // 40).repeat(40), 0.02 * np.arange(n)
    t = t + uneven * rng.uniform(0, 0.015, n)
    x = PLANT.simulate([rng.uniform(-1, 1), 0], u, t=t)
    known = {"w": np.where(np.arange(n) % every, np.nan, x[:, 1])} if every else None
    times = {"t": t} if uneven else {"dt": 0.02}
    return Record({"push": u}, {"angle": rng.normal(x[:, 0], 0.02)}, x=known, **times), x


def rate_figures(kf, **kind):
    """The RMSE of the rate on three other logs, its mean 2σ, and the worst log's coverage."""
    errors, bands = [], []
    for run, x in (logged(seed, **kind) for seed in (11, 12, 13)):
        kf.reset()
        found = kf.run(run)
        errors.append((found.state - x)[50:, 1])
        bands.append(2 * found.std[50:, 1])
    return np.std(errors), np.mean(bands), (np.abs(errors) <= bands).mean(1).min()


@pytest.mark.parametrize(
    "kind", [{}, {"every": 40}, {"every": None}, {"uneven": True}], ids=lambda kind: str(kind)
)
def test_it_beats_the_default_on_other_logs_and_its_bands_hold(kind):
    kf = fit_filter(MODEL, logged(0, **kind)[0], show_bar=False)
    error, band, coverage = rate_figures(kf, **kind)
    assert (
        error < 0.8 * rate_figures(UnscentedKalmanFilter(MODEL, 0.02, {"angle": 0.02}), **kind)[0]
    )
    assert coverage > 0.85 and band < 6 * error
    assert ("no record has reference states" in str(kf.report)) == (kind == {"every": None})


def test_a_tuned_filter_is_fresh_and_the_same_after_loading(tmp_path):
    runs, other = [logged(seed, 200)[0] for seed in (0, 1)], logged(2, 200)[0]
    kf = fit_filter(MODEL, runs, extended=True, steps=20, track={"g": (8, 12)}, show_bar=False)
    assert type(kf) is ExtendedKalmanFilter and kf.n_steps == 0 and list(kf.params) == ["g"]
    tsfast.save(kf, tmp_path / "tuned.safetensors")
    loaded = tsfast.load(tmp_path / "tuned.safetensors")
    assert str(loaded.report) == str(kf.report) and loaded.allowance == kf.allowance
    ours, theirs = loaded.run(other), kf.run(other)
    assert_allclose([ours.state, ours.std], [theirs.state, theirs.std], 1e-9)


def changed(**parts):
    run = logged(0, 80)[0]
    given = {"u": {"push": run.u[:, 0]}, "y": {"angle": run.y[:, 0]}, "dt": 0.02}
    return Record(**given | parts)


@pytest.mark.parametrize(
    ("given", "error", "message"),
    [
        ({"system": "swing"}, TypeError, "system must be a System"),
        ({"records": []}, TypeError, "records must be a Record"),
        ({"records": np.zeros((80, 1))}, TypeError, "records must be a Record"),
        ({"records": changed()[:5]}, ValueError, "at least 10 rows"),
        ({"records": changed(y={"angle": np.full(80, np.nan)})}, ValueError, "no measurements"),
        ({"records": changed(y={"speed": np.ones(80)})}, ValueError, "speed"),
        ({"records": changed(u={"torque": np.ones(80)})}, ValueError, "push"),
        ({"records": changed(x={"rate": np.ones(80)})}, ValueError, "rate"),
        ({"records": changed(x={"w": np.full(80, -999)})}, ValueError, "'w' is -999 at sample 0"),
        ({"noise_std": {"angle": 0}}, ValueError, "positive"),
        ({"steps": 0}, ValueError, "steps"),
        ({"patience": 3}, TypeError, "patience"),
    ],
)
def test_bad_input_is_named(given, error, message):
    with pytest.raises(error, match=message):
        fit_filter(**{"system": MODEL, "records": changed(), "show_bar": False} | given)


def test_bands_keep_the_doubt_about_a_constant_that_no_reading_shows():
    """The hidden tank holds `inflow / drain`, but passes on the same flow whatever that is."""
    system = tsfast.System(
        lambda x, u, p: {
            "hidden": u.feed - p.drain * x.hidden,
            "seen": p.drain * x.hidden - x.seen / 5,
        },
        {"hidden": (0, 1), "seen": (0, 12)},
        {"feed": (0, 2)},
        {"drain": 4.0},
        lambda x, u, p: {"gauge": x.seen, "mass": 100 * x.hidden},
    )
    rng = np.random.default_rng(0)
    u = rng.uniform(1, 2, 12).repeat(50)
    x = system.simulate([0.5, 7], u, 1, params={"drain": 3.2})
    run = Record({"feed": u}, {"gauge": rng.normal(x[:, 1], 0.2)}, 1)
    kf = fit_filter(system, run[:300], show_bar=False)
    found, ahead = kf.run(run[300:500]), kf.forecast(u[499:])
    assert (abs(found.state - x[300:500]) < 2 * found.std).mean(0).min() > 0.85
    low, high = ahead.output_interval()
    assert ((low[:, 1] < 100 * x[499:, 0]) & (100 * x[499:, 0] < high[:, 1])).mean() > 0.85
