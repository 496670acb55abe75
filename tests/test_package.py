import ast
import subprocess
import sys
from importlib.util import resolve_name
from pathlib import Path

import tsfast

PACKAGE = Path(tsfast.__file__).parent
ROWS = [
    ("arrays", "parallel"),
    ("tsdata", "storage", "engine"),
    ("systems", "models"),
    ("training",),
    ("pinn", "observer", "world"),
    ("export", "catalog"),
    ("demo",),
]
ROW_OF = {name: row for row, names in enumerate(ROWS) for name in names}


def imported_parts(path):
    package = ".".join(path.relative_to(PACKAGE.parent).parts[:-1])
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        names = []
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            names = [f"{module}.{alias.name}" for alias in node.names]
        yield from (name.split(".")[1] for name in names if name.startswith("tsfast."))


def test_packages_import_only_from_lower_rows():
    checked = 0
    for path in PACKAGE.rglob("*.py"):
        own = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        if not own.startswith("_"):
            for other in set(imported_parts(path)) - {own}:
                assert ROW_OF[other] < ROW_OF[own], f"{path.name} in {own} imports {other}"
                checked += 1
    assert checked > 50


def test_importing_the_package_loads_nothing_heavy():
    program = """import sys, tsfast
assert not {"numba", "pandas", "matplotlib", "torch", "sympy"} & set(sys.modules)
tsfast.System, tsfast.fit_surrogate, tsfast.load
assert not {"pandas", "matplotlib"} & set(sys.modules)"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_every_name_of_the_front_door_exists():
    assert all(getattr(tsfast, name) for name in dir(tsfast))


def test_the_sidebar_lists_every_page():
    nbs = Path(__file__).parents[1] / "nbs"
    listed = {word for word in (nbs / "sidebar.yml").read_text().split() if word.endswith(".ipynb")}
    pages = {path.relative_to(nbs).as_posix() for path in nbs.rglob("*.ipynb")}
    assert listed == {page for page in pages if ".ipynb_checkpoints" not in page}
