"""Loaders of windows, and the download of public recordings from a server of our own."""

import hashlib
import os
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import h5py
import numpy as np
import pytest
import torch

from tsfast import Record, create_dls
from tsfast.tsdata import RecordingUnavailable, fetch_recording, load_or_skip, recordings


def ramp(n=200, offset=0, dt=0.1):
    return Record({"u": np.arange(n) + offset}, {"x": -np.arange(n) - offset}, dt)


def save(path, n=200, offset=0, dt=0.1):
    path.parent.mkdir(exist_ok=True)
    with h5py.File(path, "w") as file:
        file["u"], file["x"] = np.arange(n) + offset, -np.arange(n) - offset
        if dt:
            file.attrs["dt"] = dt


def test_a_folder_of_mixed_formats(tmp_path):
    save(tmp_path / "train/a.h5")
    save(tmp_path / "test/c.h5", n=37, offset=5000)
    (tmp_path / "Valid").mkdir()
    rows = [f"{k / 10},{k + 1000},{-k - 1000}" for k in range(120)]
    (tmp_path / "Valid/b.CSV").write_text("\n".join(["time,U,X", *rows]))
    for clutter in ["._a.h5", "~$a.xlsx", "notes.md", "README.txt"]:
        (tmp_path / "train" / clutter).write_text("not data")
    dls = create_dls(["u"], ["x"], tmp_path, win_sz=50, bs=8, n_batches_train=3)
    inputs, outputs = dls.training_rows()
    assert (dls.dt, inputs.max(), outputs.mean()) == (0.1, 199, -99.5)
    assert [u[:, 0, 0].tolist() for u, _ in dls.valid] == [[1000, 1050]]
    assert [y.shape for _, y in dls.test] == [(1, 37, 1)]
    for u, y in dls.train:
        assert u.shape == (8, 50, 1) and torch.equal(u, -y) and (u.diff(dim=1) == 1).all()


@pytest.mark.parametrize(
    "options, message",
    [
        ({"dt": 0.2}, "sample times differ.*a.h5.*b.h5"),
        ({"n": 20}, "b.h5 has 20 samples, shorter than the window"),
        ({"dt": None}, "b.h5: there is no time base"),
    ],
)
def test_a_file_that_does_not_fit_is_named(tmp_path, options, message):
    save(tmp_path / "train/a.h5")
    save(tmp_path / "valid/b.h5", **options)
    with pytest.raises(ValueError, match=message):
        create_dls("u", "x", tmp_path)


def test_resampling_joins_sample_times_and_none_is_needed(tmp_path):
    save(tmp_path / "train/a.h5")
    save(tmp_path / "valid/b.h5", dt=0.2)
    assert create_dls("u", "x", tmp_path, resample=0.1).valid.one_batch()[0][0, 1, 0] == 0.5
    for name in ["train/a.h5", "valid/b.h5"]:
        save(tmp_path / name, dt=None)
    assert create_dls("u", "x", tmp_path).dt is None


def test_draws_follow_the_seed_and_the_pass():
    def draw(seed, epoch):
        loader = create_dls("u", "x", {"train": ramp(), "valid": ramp()}, seed=seed).train
        loader.set_epoch(epoch)
        return next(iter(loader))[0]

    assert torch.equal(draw(1, 4), draw(1, 4))
    assert not torch.equal(draw(1, 4), draw(1, 5)) and not torch.equal(draw(1, 4), draw(2, 4))
    with torch.random.fork_rng():
        torch.manual_seed(0)
        first = draw(None, 0)
        torch.manual_seed(0)
        assert torch.equal(draw(None, 0), first)


def test_missing_values_and_float64_are_kept():
    run = Record(None, {"x": np.where(np.arange(200) % 2, np.nan, 1 + 1e-12)}, 1)
    dls = create_dls([], "x", {"train": [run], "valid": [run]}, dtype=torch.float64)
    u, y = dls.valid.one_batch()
    assert u.shape == (2, 100, 0) and y[0, 0, 0] == 1 + 1e-12 and y[0, 1, 0].isnan()
    with pytest.raises(ValueError, match="training split has no measurement of 'x'"):
        create_dls([], "x", {"train": run[1::2], "valid": run})


@pytest.fixture
def published(tmp_path, monkeypatch):
    """One made-up recording on a loopback server; gives the file that it serves."""
    file = tmp_path / "site/lab/rig/abc/data/run.csv"
    file.parent.mkdir(parents=True)
    file.write_bytes(b"x\n1\n")
    source = "lab/rig", "abc", "data", hashlib.sha256(file.read_bytes()).hexdigest()
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path / "site")
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setattr(recordings, "_HOST", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setattr(recordings, "_SOURCES", {"run.csv": source})
        monkeypatch.setenv("TSFAST_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.delenv("TSFAST_DATA", raising=False)
        yield file
        server.shutdown()


def test_a_recording_is_downloaded_once(published):
    assert fetch_recording("run.csv").read_bytes() == b"x\n1\n"
    published.unlink()
    assert fetch_recording("run.csv").read_bytes() == b"x\n1\n"


def test_a_changed_download_is_refused_and_not_kept(published, tmp_path):
    published.write_bytes(b"x\n2\n")
    with pytest.raises(ValueError, match="SHA256"):
        load_or_skip(lambda: fetch_recording("run.csv"))
    assert not list(tmp_path.glob("cache/**/*.csv"))


def test_a_recording_out_of_reach_is_skipped_with_the_reason(published, capsys):
    published.unlink()
    assert load_or_skip(lambda: fetch_recording("run.csv")) == {}
    assert "run.csv could not be downloaded" in capsys.readouterr().out


def test_tsfast_data_is_checked_and_nothing_is_fetched(published, tmp_path, monkeypatch):
    monkeypatch.setenv("TSFAST_DATA", str(tmp_path))
    with pytest.raises(RecordingUnavailable, match="TSFAST_DATA"):
        fetch_recording("run.csv")
    (tmp_path / "run.csv").write_bytes(b"x\n2\n")
    with pytest.raises(ValueError, match="differs from the published file"):
        fetch_recording("run.csv")
    (tmp_path / "run.csv").write_bytes(b"x\n1\n")
    assert fetch_recording("run.csv") == tmp_path / "run.csv"
    assert not (tmp_path / "cache").exists()


@pytest.mark.recordings
@pytest.mark.skipif(not os.environ.get("TSFAST_DATA"), reason="TSFAST_DATA is not set")
@pytest.mark.parametrize(
    "loader, lengths, dt",
    [
        (recordings.driven_pendulum, [4000], 0.005),
        (recordings.silverbox, [65062, 21688, 40475], 1 / 610.35),
        (recordings.cascaded_tanks, [1024, 1024], 4),
    ],
)
def test_the_public_recordings_have_their_published_shape(loader, lengths, dt):
    runs = [run for split in load_or_skip(loader).values() for run in split]
    if not runs:
        pytest.skip("the recording is not in TSFAST_DATA")
    assert [len(run) for run in runs] == lengths
    assert runs[0].dt == pytest.approx(dt, rel=1e-3)
