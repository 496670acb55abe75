"""The layout: rows, no import circles, plants in their folders, and a lazy but typed front door."""

import ast
import inspect
import re
import subprocess
import sys
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest

import tsfast

PACKAGE = Path(tsfast.__file__).parent
ROWS = [
    ("arrays", "parallel", "storage", "guard", "report", "bar"),
    ("engine", "tsdata"),
    ("systems", "models"),
    ("training",),
    ("pinn", "observer", "world"),
    ("export", "catalog"),
    ("demo",),
]
ROW_OF = {name: row for row, names in enumerate(ROWS) for name in names}
PLANTS = (
    "systems.digester",
    "systems.mechanics",
    "systems.fields",
    "observer.digester",
    "world.envs",
)
# Front doors hand the plants on, the catalog rebuilds them, and the demo shows them.
MAY_KNOW_PLANTS = re.compile(r"(systems|observer|world|demo|catalog(\..*)?)$")
PATHS = {
    ".".join(path.relative_to(PACKAGE).with_suffix("").parts).removesuffix(".__init__"): path
    for path in PACKAGE.rglob("*.py")
    if path.parent != PACKAGE or not path.name.startswith("_")
}


def imported_names(module):
    "(module, name) for each import from the package, also those inside functions."
    package = ".".join(PATHS[module].relative_to(PACKAGE.parent).parts[:-1])
    for node in ast.walk(ast.parse(PATHS[module].read_text("utf-8"))):
        if isinstance(node, ast.Import):
            pairs = [(alias.name, "") for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            source = resolve_name("." * node.level + (node.module or ""), package)
            pairs = [(source, alias.name) for alias in node.names]
        else:
            continue
        for source, name in pairs:
            if source.split(".")[0] == "tsfast":
                whole = f"{source}.{name}".removeprefix("tsfast.")
                yield (whole if whole in PATHS else source.removeprefix("tsfast.")), name


IMPORTS = {module: set(imported_names(module)) for module in PATHS}


def test_packages_import_only_from_lower_rows():
    pairs = {(a.split(".")[0], b.split(".")[0]) for a in IMPORTS for b, _ in IMPORTS[a]}
    assert len(pairs) > 30
    for own, other in pairs:
        assert ROW_OF[other] < ROW_OF[own] or own == other or ROW_OF[other] == 0, (own, other)


def test_there_is_no_import_circle():
    graph = {module: {other for other, _ in names} for module, names in IMPORTS.items()}
    assert len(list(TopologicalSorter(graph).static_order())) == len(PATHS)


def test_general_code_knows_no_plant():
    handed_on = {
        (module, name)
        for module in ("systems", "observer", "world")
        for source, name in IMPORTS[module]
        if source.startswith(PLANTS)
    }
    assert {("systems", "adm1"), ("world", "Ball3D")} <= handed_on
    for module, names in IMPORTS.items():
        if not (module.startswith(PLANTS) or MAY_KNOW_PLANTS.match(module)):
            assert not names & handed_on, module
            assert not [source for source, _ in names if source.startswith(PLANTS)], module
            text = PATHS[module].read_text("utf-8")
            assert not re.findall(r"(?i)digester|adm1|ball3d|ballnet|euler2d|oregonator", text), (
                module
            )


def test_importing_the_package_loads_nothing_heavy():
    program = """import sys, tsfast
assert not {"numba", "pandas", "matplotlib", "torch", "sympy"} & set(sys.modules)
tsfast.System, tsfast.fit_surrogate, tsfast.load
assert not {"pandas", "matplotlib"} & set(sys.modules)"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_a_checker_sees_the_names_that_a_program_gets():
    tree = ast.parse((PACKAGE / "__init__.py").read_text("utf-8"))
    (typed,) = [node.body for node in tree.body if isinstance(node, ast.If)]
    seen = {}
    exec(compile(ast.Module(typed, []), "typed", "exec"), {"__package__": "tsfast"}, seen)
    assert seen == {name: getattr(tsfast, name) for name in dir(tsfast)}


@pytest.mark.parametrize("name", [name for name in dir(tsfast) if name.startswith("fit_")])
def test_the_fit_functions_share_one_vocabulary(name):
    defaults = {"hold": "zoh", "vary": None, "seed": None, "device": None}
    defaults |= {"checkpoint": None, "show_bar": True}
    arguments = inspect.signature(getattr(tsfast, name)).parameters
    shared = [argument for argument in arguments if argument in defaults]
    assert shared and shared == [argument for argument in defaults if argument in arguments]
    assert all(arguments[argument].default == defaults[argument] for argument in shared)


def test_the_sidebar_lists_every_page():
    nbs = Path(__file__).parents[1] / "nbs"
    listed = {word for word in (nbs / "sidebar.yml").read_text().split() if word.endswith(".ipynb")}
    pages = {path.relative_to(nbs).as_posix() for path in nbs.rglob("*.ipynb")}
    assert listed == {page for page in pages if ".ipynb_checkpoints" not in page}
