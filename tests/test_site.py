"""The site's reference and its check, on the package and on small pages. Neither needs Quarto."""

import inspect
import sys
from pathlib import Path

import pytest

import tsfast

sys.path.append(str(Path(__file__).parents[1] / ".ci"))
import check_site  # noqa: E402
import reference  # noqa: E402


def faults(folder, body):
    (folder / "index.html").write_text(f"<html><body>{body}</body></html>", "utf-8")
    return check_site.page_faults(folder, check_site.read(folder))


@pytest.mark.parametrize(
    ("body", "fault"),
    [
        ('[<a href="#"><code>save</code></a>](catalog/index.ipynb)', "raw Markdown"),
        ("<pre>def f(system: <span>__main__</span>.System)</pre>", "own module"),
        (r'<span class="math display">$$\cfrac{1}{x}$$</span>', "raw LaTeX"),
        ('<img src="index.html" alt=" ">', "no alternative text"),
        ('<script src="https://example.invalid/a.js"></script>', "loads"),
        ('<link rel="stylesheet" href="//example.invalid/a.css">', "loads"),
        ('<style>@import"https://example.invalid/font";</style>', "loads"),
        ('<a href="index.html#nowhere">x</a>', "broken link"),
        ('<a href="missing.html">x</a>', "broken link"),
        ("<pre> 40%|####</pre>", "stray text"),
    ],
)
def test_the_check_finds(tmp_path, body, fault):
    (found,) = faults(tmp_path, body)
    assert fault in found


def test_code_formulas_and_links_to_other_hosts_pass(tmp_path):
    body = r"""<code>steps[0](x)</code> <math><annotation>\frac{1}{x}</annotation></math>
        <a id="top" href="https://example.invalid">a paper</a> <a href="/index.html#top">up</a>"""
    assert faults(tmp_path, body) == []


def test_an_entry_has_a_row_for_each_argument():
    entries = {entry.name: entry for entry in reference.entries()}
    rows = reference.shown(entries["fit_observer"]).splitlines()
    for name, parameter in inspect.signature(tsfast.fit_observer).parameters.items():
        (row,) = (row for row in rows if row.startswith(f"| `{name}`"))
        assert (
            "required" if parameter.default is parameter.empty else repr(parameter.default)
        ) in row
    assert {"UnscentedKalmanFilter.replay", "ParameterFit.predict"} <= entries.keys()
    assert "UnscentedKalmanFilter.checked_sample" not in entries


def test_a_name_is_linked_once():
    page = Path("nbs/which_tool.ipynb")
    kept = "[keep it with `save`](limits.ipynb)\n```\n`save`\n```\n## `save`\nits `rmse`"
    assert reference.linked(kept, page) == kept
    for text in "`save`", "[`save`](catalog/index.ipynb)":
        assert reference.linked(text, page) == "[`save`](/catalog/index.html#api-save)"
