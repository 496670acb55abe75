"""Stored trajectories in the layouts of The Well and of PDEBench, and in others."""

import h5py
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tsfast.world import StoredTrajectories, fit_world_model

RUNS = np.random.default_rng(0).random((8, 5, 4, 12, 10), "f4")  # run, time, channel, x, y
LAST = np.moveaxis(RUNS, 2, -1)


def write(path, datasets, **attrs):
    path.parent.mkdir(exist_ok=True)
    with h5py.File(path, "w") as file:
        file.update(datasets)
        file.attrs.update(attrs)
    return path


def everything(env):
    """All runs in the order of the files, with their parameters."""
    states, params = np.empty((len(env.runs), env.n_frames, *env.layout.shape)), {}
    for split, rows in env.rows.items():
        frames = np.tile(np.arange(env.n_frames), (len(rows), 1))
        states[rows], own = env.play(np.arange(len(rows)), frames, None, split)
        for name, values in own.items():
            params.setdefault(name, np.empty((len(states), *values.shape[1:])))[rows] = values
    return states, params


def well(path, rows=slice(None), reynolds=100.0, times=None, text=str):
    runs = RUNS[rows]
    content = {
        "t0_fields": {"heat": (runs[:, :, 0], True, True), "wall": (runs[:, 0, 1], True, False)},
        "t1_fields": {"velocity": (np.moveaxis(runs[:, :, 2:], 2, -1), True, True)},
        "t2_fields": {},
        "scalars": {
            "reynolds": (reynolds, False, False),
            "gamma": (1.4, False, False),
            "lid": (runs[:, :, 0, 0, 0], True, True),
        },
    }
    times = 0.25 * np.arange(5) if times is None else times
    write(path, {"dimensions/time": times}, n_spatial_dims=2, n_trajectories=len(runs))
    with h5py.File(path, "a") as file:
        file["dimensions"].attrs["spatial_dims"] = [text("x"), text("y")]
        for group, fields in content.items():
            file.create_group(group).attrs["field_names"] = [*map(text, fields)]
            for name, (values, by_run, by_time) in fields.items():
                file[group][name] = values
                file[group][name].attrs.update(sample_varying=by_run, time_varying=by_time)
        for axis, kind in ("x", "PERIODIC"), ("y", "wall"):
            side = file.create_group(f"boundary_conditions/{axis}_{kind}")
            side.attrs.update(associated_dims=[text(axis)], bc_type=text(kind))
    return path


@pytest.mark.parametrize("text", [str, np.bytes_])
def test_a_folder_of_the_well(tmp_path, text):
    well(tmp_path / "a.hdf5", slice(5), 100.0, text=text)
    well(tmp_path / "b.hdf5", slice(5, 8), 400.0, text=text)
    env = StoredTrajectories(tmp_path)
    assert env.layout.channels == ("heat", "wall", "velocity_x", "velocity_y")
    assert (env.layout.periodic, env.layout.fixed, env.frame_dt) == ((True, False), ("wall",), 0.25)
    assert (env.layout.params, list(env.layout.inputs)) == ({"reynolds": (100, 400)}, ["lid"])
    states, params = everything(env)
    expected = RUNS.copy()
    expected[:, :, 1] = RUNS[:, :1, 1]
    assert_array_equal(states, expected)
    assert_array_equal(params["reynolds"], [100] * 5 + [400] * 3)
    assert_array_equal(params["lid"], RUNS[:, :, 0, 0, 0])


def test_the_wells_own_splits_train_a_model(tmp_path):
    for folder, rows in {"train": slice(4), "valid": slice(4, 6), "test": slice(6, 8)}.items():
        well(tmp_path / folder / "a.hdf5", rows)
    env = StoredTrajectories(tmp_path, ["t0_fields/heat", "velocity"])
    assert np.isin(env.sample(9, "test", seed=0)[0], RUNS[6:]).all()
    with pytest.warns(UserWarning, match="too few validation trajectories"):
        world = fit_world_model(env, 2, network={"widths": (4,)}, n_calibration=50, show_bar=False)
    out = world.predict(RUNS[0, 0, :3], 4, inputs=RUNS[0, :4, 0, 0, 0], fallback=False)
    assert out.state.shape == (3, 12, 10)


GAS = {name: RUNS[:, :, k] for k, name in enumerate(["density", "pressure", "Vx", "Vy"])}
GROUPS = {f"{k:04}/data": run for k, run in enumerate(LAST)}
GROUPS |= {f"{k:04}/grid/t": 0.5 * np.arange(5) for k in range(8)}
TIMES = {"x-coordinate": np.arange(12), "t-coordinate": 0.5 * np.arange(6)}


@pytest.mark.parametrize(
    "datasets, expected",
    [
        ({"tensor": RUNS[:, :, 0, :, 0]} | TIMES, RUNS[:, :, :1, :, 0]),
        (GAS | TIMES, RUNS),
        ({k: v[..., 0] for k, v in GAS.items() if k != "Vy"} | TIMES, RUNS[:, :, :3, :, 0]),
        (GROUPS, RUNS),
    ],
)
def test_the_forms_of_pdebench(tmp_path, datasets, expected):
    env = StoredTrajectories(write(tmp_path / "runs.hdf5", datasets, Nu=0.1))
    assert_array_equal(everything(env)[0], expected)
    assert (env.frame_dt, env.layout.params) == (0.5, {})


def test_an_attribute_that_differs_between_files_is_a_parameter(tmp_path):
    for nu in (0.1, 0.4):
        write(tmp_path / f"nu{nu}.hdf5", {"tensor": RUNS[:, :, 0, :, 0]}, Nu=nu)
    assert_array_equal(everything(StoredTrajectories(tmp_path))[1]["Nu"], [0.1] * 8 + [0.4] * 8)


@pytest.mark.parametrize(
    "values, axes, expected",
    [
        (RUNS[:, :, 0], "run time x y", RUNS[:, :, :1]),
        (LAST, "run, time, x, y, channel", RUNS),
        (LAST[:, :, :, 0].swapaxes(0, 1), "time run x channel", RUNS[..., 0]),
    ],
)
def test_other_axes_must_be_named(tmp_path, values, axes, expected):
    path = write(tmp_path / "runs.h5", {"states": values})
    with pytest.raises(ValueError, match="not certain.*axes="):
        StoredTrajectories(path)
    assert_array_equal(everything(StoredTrajectories(path, axes=axes))[0], expected)


def test_several_datasets_of_your_own(tmp_path):
    path = write(tmp_path / "runs.h5", GAS | {"nu": np.arange(8), "push": RUNS[:, :, 0, 0, 0]})
    env = StoredTrajectories(path, ["Vx", "Vy"], ["nu", "push"], axes="run time x y")
    assert_array_equal(everything(env)[0], RUNS[:, :, 2:])
    assert [*env.layout.channels, *env.layout.params, *env.layout.inputs] == "Vx Vy nu push".split()


def test_files_that_do_not_fit_are_named(tmp_path):
    with pytest.raises(ValueError, match="no .h5 or .hdf5 file"):
        StoredTrajectories(tmp_path)
    with pytest.raises(ValueError, match="lie 1 to 4 apart"):
        StoredTrajectories(well(tmp_path / "a.hdf5", times=[0, 1, 2, 4, 8]))
    with pytest.raises(ValueError, match="do not agree"):
        StoredTrajectories(write(tmp_path / "b.hdf5", GAS | TIMES | {"Vy": RUNS[:, :3, 0]}))
    write(tmp_path / "b.hdf5", GAS | TIMES)
    with pytest.raises(ValueError, match="differ in their channels: a.hdf5 has"):
        StoredTrajectories(tmp_path)
    with pytest.raises(ValueError, match="lacks a part of The Well's layout"):
        StoredTrajectories(write(tmp_path / "b.hdf5", GAS, n_spatial_dims=2))
