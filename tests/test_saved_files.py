"""Files of earlier formats give the numbers that the release which wrote them gave.

Each `v*-numbers.npz` holds what `numbers` returned under the release of that format.
The first also holds the digester's log.
"""

from pathlib import Path

import numpy as np
import pytest
import torch

import tsfast
from tsfast.observer import stack_estimates

SAVED = Path(__file__).parents[1] / "test_data" / "saved"
FILES = sorted(path for path in SAVED.glob("v*/*.safetensors") if path.stem != "checkpoint")
WAVE = np.sin(np.arange(40) / 3)


@pytest.fixture(scope="module")
def recorded():
    return {path.name[:2]: dict(np.load(path)) for path in SAVED.glob("v*-numbers.npz")}


def estimates(estimator, given):
    if len(estimator.state_names) == 41:
        y, u = given["y"][:, : len(estimator.sensor_names)].copy(), given["u"]
        if len(estimator.input_names) == 1:  # three sensors and the total feed
            y, u = given["y"][:, [0, 1, 3]], u.sum(1) / 2
    else:
        y, u = 0.5 * WAVE[:, None], WAVE
    y[5:8, 0] = np.nan
    run = estimator.run(y, u)
    states, stds = stack_estimates(run)
    # The sliding observer's std was 0 in version 1, which was a fault.
    return [[e.t for e in run], states] + [stds] * (not hasattr(estimator, "obs_model"))


def jumps(world, states):
    params = {name: np.mean(ends) for name, ends in world.layout.params.items()}
    outs = [world.predict(states, h, params, fallback=False) for h in (5, 16)]
    coarse = (..., *[slice(None, None, 16)] * len(world.layout.grid))
    thresholds = [world.gate.threshold(horizon) for horizon in (1, 5, 16)]
    solved = world.env.advance(states, 2, params)[coarse]
    return [*(out.state[coarse] for out in outs), [out.score for out in outs], thresholds, solved]


def numbers(name, model, given):
    if name in ("system", "surrogate"):
        return [model.simulate([1, 0], WAVE, **({"dt": 0.1} if name == "system" else {}))]
    if name == "digester":
        x = model.simulate(given["x0"], given["u"], 1 / 24)
        return [x, model.observe(x)]
    if name.endswith("rollout"):
        return [model([1, 0], np.c_[WAVE, WAVE, np.full(40, 0.3)])]
    if name == "rnn":
        return [model.simulate(0.1 * WAVE)]
    if name == "pirnn":
        return [model.forecast(0.1 * WAVE, [[0.1 * k, 0.5] for k in range(4)])]
    if name.endswith("network"):
        features = torch.tensor(WAVE, dtype=torch.float32)[None, :, None]
        return [model(features.expand(1, 40, model.n_features)).detach()[0]]
    return (
        estimates(model, given) if hasattr(model, "run") else jumps(model, given[f"{name} start"])
    )


def assert_close(got, expected, share):
    "Within `share` of each channel's size."
    expected = np.asarray(expected)
    size = abs(expected).max(0) + 1e-3 * share * abs(expected).max()
    assert np.shape(got) == expected.shape
    assert (abs(np.asarray(got) - expected) / size).max() <= share


@pytest.mark.filterwarnings("ignore:.*extrapolating")
@pytest.mark.parametrize("path", FILES, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_an_older_file_gives_the_same_numbers(path, recorded, tmp_path):
    given, expected = recorded["v1"], recorded[path.parent.name[:2]]
    model = tsfast.load(path)
    tsfast.save(model, tmp_path / "again.safetensors")
    got = numbers(path.stem, model, given)
    for k, values in enumerate(got):
        assert_close(values, expected[f"{path.stem} {k}"], 1e-4)
    assert f"{path.stem} {len(got)}" not in expected

    again = numbers(path.stem, tsfast.load(tmp_path / "again.safetensors"), given)
    for first, second in zip(got, again, strict=True):
        np.testing.assert_array_equal(first, second)


def test_no_recorded_file_has_gone_missing(recorded):
    expected = {(v, key[:-2]) for v, keys in recorded.items() for key in keys if key.endswith(" 0")}
    assert {(path.parent.name[:2], path.stem) for path in FILES} == expected
