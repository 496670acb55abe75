"""The code cells of the original example 12b, run unchanged where that page is at hand."""

import re
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

from tsfast.models import seeded

ROOT = Path(__file__).resolve().parents[1]
PAGE = ROOT.parent / "shared" / "background" / "example_12b.txt"


def code_cells(page):
    """The page shows each cell after its prompt, and then once more as a single line."""
    for block in re.split(r"^In\s\[\d+\]:\n", page, flags=re.MULTILINE)[1:]:
        lines = block.splitlines()
        code = ("\n".join(lines[:k]) for k in range(len(lines)))
        yield next(
            c for c, line in zip(code, lines, strict=True) if c.split() == line.split() != []
        )


@pytest.mark.recordings
@pytest.mark.skipif(not PAGE.exists(), reason="the original page is not beside this checkout")
def test_the_cells_run_unchanged_and_reach_their_figures(monkeypatch):
    monkeypatch.chdir(ROOT)
    cells, names = list(code_cells(PAGE.read_text(encoding="utf-8"))), {}
    assert len(cells) == 11
    with seeded(0):  # the cells seed the global generator
        for cell in cells:
            exec(cell, names)
    plt.close("all")
    (_, *ddpinn), (_, *pirnn) = names["rows"]
    assert ddpinn[0] <= 0.00366 and ddpinn[1] <= 0.00636
    assert max(pirnn) <= 0.008
    assert names["pirnn_learn"].validate()[1]["fun_rmse"] <= 0.01
