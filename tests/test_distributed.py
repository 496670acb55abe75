"""Two CPU processes under torchrun, on the loopback interface only."""

import os
import socket
import subprocess
import sys

import distributed_script as script
import pytest
import torch
from torch.testing import assert_close

from tsfast.storage import read_saved

pytestmark = pytest.mark.skipif(
    sys.platform == "win32" or not torch.distributed.is_available(),
    reason="needs torch.distributed and POSIX signals",
)


def torchrun(folder, mode):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    command += ["--master-addr=127.0.0.1", "--local-addr=127.0.0.1", f"--master-port={port}"]
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    env = os.environ | {"GLOO_SOCKET_IFNAME": loopback, "OMP_NUM_THREADS": "1"}
    command += [script.__file__, str(folder), mode]
    return subprocess.run(command, env=env, capture_output=True, text=True, timeout=600)


def results(folder, mode):
    return [read_saved(folder / f"{mode}-{rank}.safetensors")[1].parts for rank in (0, 1)]


def assert_same(a, b):
    assert_close(a.tensors, b.tensors, rtol=0, atol=0, equal_nan=True)
    assert a.config.get("history") == b.config.get("history")
    for name in a.parts:
        assert_same(a.parts[name], b.parts[name])


def test_two_ranks_act_as_one_process_and_survive_a_kill(tmp_path):
    """One test, so that each of the three launches is paid for once."""
    run = torchrun(tmp_path, "whole")
    assert run.returncode == 0, run.stderr
    first, second = results(tmp_path, "whole")
    assert run.stdout.count("Trained") == 1, "one rank prints"
    for name in first:
        assert_same(first[name], second[name])

    seen = [set(rank["seen"].config["batches"]) for rank in (first, second)]
    assert len(seen[0] - seen[1]) == len(seen[1] - seen[0]) == 4 * 5, "each rank draws its own"

    batches = script.fixed_batches()
    pairs = zip(batches[::2], batches[1::2], strict=True)
    joined = [tuple(map(torch.cat, zip(*pair, strict=True))) for pair in pairs]
    alone = script.regression(joined, show_bar=False)
    alone.fit(60, 0.03, patience=3)
    assert len(alone.history) < 60, "the fit stops early"
    assert_close(first["fixed"].config["history"], list(alone.history), rtol=1e-9, atol=0)
    assert_close(first["fixed"].tensors, dict(alone.model.state_dict()), rtol=0, atol=1e-10)

    assert torchrun(tmp_path, "killed").returncode != 0
    run = torchrun(tmp_path, "resumed")
    assert run.returncode == 0, run.stderr
    for rank, checked in zip(results(tmp_path, "resumed"), (4, 0), strict=True):
        assert_same(rank["fresh"], first["fresh"])
        # Only two epochs were left, and rank 0 repeats the last validation first.
        assert len(rank["seen"].config["batches"]) == checked + 2 * (5 + 4)
