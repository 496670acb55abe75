"The engine: compiled kernels, and the solver against closed forms and SciPy."

import importlib
import sys

import numba
import pytest

from tsfast.engine.native import load_native


@pytest.fixture
def fresh_import(tmp_path, monkeypatch):
    "Writes the modules of a small package, and imports `outer` as a new process would."
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (tmp_path / "kit").mkdir()

    def load(**sources):
        for name, source in sources.items():
            (tmp_path / "kit" / f"{name}.py").write_text(
                f"from tsfast.parallel import kernel\n{source}\n"
            )
        importlib.invalidate_caches()
        for name in [name for name in sys.modules if name.split(".")[0] == "kit"]:
            del sys.modules[name]
        return importlib.import_module("kit.outer").outer

    return load


def test_a_cached_kernel_follows_what_it_takes_from_other_modules(fresh_import):
    sources = {
        "inner": "@kernel\ndef inner(): return 1",
        "middle": "from . import inner\n@kernel\ndef middle(): return inner.inner()",
        "numbers": "K = 100",
        "outer": "from .middle import middle\nfrom .numbers import K\n"
        "@kernel\ndef outer(): return K + middle()",
    }
    assert fresh_import(**sources)() == 101
    again = fresh_import()
    assert again() == 101 and again.stats.cache_hits
    assert fresh_import(inner="@kernel\ndef inner(): return 20")() == 120
    assert fresh_import(numbers="K = 3000")() == 3020


def test_kernels_need_no_cache_folder(fresh_import, tmp_path, monkeypatch):
    blocked = tmp_path / "kit" / "__pycache__"
    blocked.write_text("a file where the folder should be")
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    for variable in ("XDG_CACHE_HOME", "HOME"):
        monkeypatch.setenv(variable, str(blocked))
    assert fresh_import(outer="@kernel\ndef outer(): return 1")() == 1


def test_code_that_does_not_link_is_refused():
    with pytest.raises(RuntimeError, match="could not link"):
        load_native("define void @another_function() { ret void }")
