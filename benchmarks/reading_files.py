"""Time and memory of `read_record` and `create_dls`, from a thousand to ten million rows."""

import tracemalloc
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import h5py
import numpy as np
import pandas as pd
from common import Report, cpu_seconds, use_one_thread
from scipy.io import savemat

from tsfast import create_dls, read_record

BLOCK = 1000
REPEATS = {1000: 200, 1_000_000: 5, 10_000_000: 1}  # by the number of rows


def write_files(folder: Path, n_rows: int) -> dict[str, Path]:
    """The same log in each format: time at 1 ms, one input and two measurements."""
    block = np.random.default_rng(0).normal(size=(BLOCK, 3)).round(5)
    ends = [f".{k % 1000:03d},{u},{x},{v}\n" for k, (u, x, v) in enumerate(block.tolist())]
    files = {kind: folder / f"{kind}.csv" for kind in ("CSV", "German CSV", "CSV with dates")}
    with (
        open(files["CSV"], "w") as plain,
        open(files["German CSV"], "w", encoding="cp1252") as other,
        open(files["CSV with dates"], "w") as dated,
    ):
        plain.write("time,u,x,v\n")
        other.write("Prüfstand 4\n\nTime [s];U;X;V\n")
        dated.write("time,u,x,v\n")
        for second in range(n_rows // BLOCK):
            stamp = str(np.datetime64("2024-03-14T09:00:00") + second)
            dated.write(stamp + stamp.join(ends))
            text = str(second) + str(second).join(ends)
            plain.write(text)
            other.write(text.replace(",", ";").replace(".", ","))
    columns = dict(zip("uxv", np.tile(block.T, n_rows // BLOCK), strict=True))
    columns["time"] = np.arange(n_rows) / 1000
    with h5py.File(folder / "c.h5", "w") as file:
        file.update(columns)
    savemat(folder / "d.mat", columns)
    return files | {"HDF5": folder / "c.h5", "MATLAB": folder / "d.mat"}


def measure(work: Callable[[], object], n_rows: int) -> str:
    seconds = cpu_seconds(work, REPEATS[n_rows])
    if n_rows == BLOCK:
        return f"{1000 * seconds:.2f} ms"
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return f"{seconds:.2f} s, {peak / 1e6:.0f} MB"


def one_epoch(splits: dict) -> None:
    for _ in create_dls("u", ["x", "v"], splits, win_sz=1000, seed=0).train:
        pass


def main() -> None:
    use_one_thread()
    report = Report("Reading files")
    cells: dict[str, list[str]] = {}
    for n_rows in REPEATS:
        with TemporaryDirectory() as folder:
            files = write_files(Path(folder), n_rows)
            read = partial(read_record, u="u", y=["x", "v"])
            record = read(files["HDF5"])
            jobs = {f"`read_record`, {kind}": partial(read, path) for kind, path in files.items()}
            jobs["`pandas.read_csv` alone, CSV"] = partial(pd.read_csv, files["CSV"])
            jobs["`pandas.read_csv` alone, parsing the dates"] = partial(
                pd.read_csv, files["CSV with dates"], parse_dates=["time"]
            )
            splits = {"train": [record], "valid": [record[:10_000]]}
            if n_rows > BLOCK:
                jobs["`create_dls` and one epoch"] = partial(one_epoch, splits)
            for label, work in jobs.items():
                cells.setdefault(label, [] if n_rows == BLOCK else [""]).append(
                    measure(work, n_rows)
                )
    report.text(
        "A log of time, one input and two measurements; the record itself takes 24 MB for each "
        "million rows. The German file has a title, semicolons, decimal commas and code page 1252. "
        "The epoch is 300 batches of 64 windows of 1,000 rows, with a window starting at every "
        "row. Times are the least of 200, 5 and 1 calls after a first one. Memory is the peak "
        "that `tracemalloc` sees."
    )
    header = ["", "1,000 rows", "1 million rows", "10 million rows"]
    report.table(header, [[k, *v] for k, v in cells.items()])
    report.save()


if __name__ == "__main__":
    main()
