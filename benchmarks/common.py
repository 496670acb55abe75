"""What every benchmark shares: one thread, CPU-time clocks, the peers' environment and a report."""

import json
import os
import platform
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

HERE = Path(__file__).resolve().parent
PEER_PYTHON = HERE.parent / ".venv-peers" / "bin" / "python"


def use_one_thread() -> None:
    """Hold torch, the BLAS libraries and any child process to one thread."""
    import torch

    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")
    torch.set_num_threads(1)
    threadpool_limits(1)


def cpu_seconds(work: Callable[[], object], repeats: int = 5) -> float:
    """The least CPU time of `repeats` calls, after one call to warm up."""
    work()
    return min(timed(work)[1] for _ in range(repeats))


def timed(work: Callable[[], Any]) -> tuple[Any, float]:
    """The result of one call, and its CPU time."""
    start = time.process_time()
    result = work()
    return result, time.process_time() - start


def run_peer(script: str, *args: object) -> Any:
    """Run `peers/<script>` in the peers' environment and parse the JSON on its last line."""
    command = [str(PEER_PYTHON), "-I", str(HERE / "peers" / script), *map(str, args)]
    done = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True)
    return json.loads(done.stdout.splitlines()[-1])


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    return names[0] if names else platform.processor()


class Report:
    """One section of the docs' benchmark page, kept in `results/<script name>.md`."""

    def __init__(self, title: str) -> None:
        self.name = Path(sys.argv[0]).stem
        self.blocks = [f"### {title}"]

    def text(self, paragraph: str) -> None:
        self.blocks.append(paragraph)
        print(paragraph, end="\n\n", flush=True)

    def table(self, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
        lines = [header, ["---"] * len(header), *rows]
        self.text("\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines))

    def save(self) -> None:
        self.text(
            f"Command: `make bench BENCH={self.name}`. "
            f"Hardware: one thread of an {_processor()} ({platform.machine()}); times are CPU time."
        )
        (HERE / "results" / f"{self.name}.md").write_text("\n\n".join(self.blocks) + "\n", "utf-8")
