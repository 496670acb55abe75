"""The site's reference, read from the signatures, comments and docstrings of the package.

nbdev runs `Entries` on each notebook. As a script, this lists what lacks a docstring or a comment,
or adds the entries to the search index of a built site.
"""

import argparse
import ast
import html
import inspect
import io
import json
import re
import sys
import tokenize
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache, cached_property
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

from fastcore.nbio import mk_cell
from nbdev.process import Processor
from nbdev.processors import rm_export

import tsfast
from tsfast._modidx import d as module_index

PACKAGES = "systems tsdata pinn observer world export catalog training models".split()
RETURNED = ["tsfast.report.Report", "tsfast.observer.filters.kalman.KalmanFilter"]  # by functions
UNLISTED = ("to_saved", "from_saved")
Definition = ast.FunctionDef | ast.ClassDef


class Argument(NamedTuple):
    name: str
    type: str = ""
    meaning: str = ""
    default: str = ""  # empty if there is none


class Source(NamedTuple):
    "A function or class as it is written, with the comments of its file by line."

    node: Definition
    comments: dict[int, tokenize.TokenInfo]

    def comment(self, part: ast.arg | ast.stmt | ast.expr) -> str:
        "The comment after `part`, and those on the lines above it."
        first = part.lineno
        while first - 1 in self.comments and self.comments[first - 1].line.lstrip()[0] == "#":
            first -= 1
        lines = self.comments.keys() & range(first, part.end_lineno + 1)
        texts = (self.comments[line].string for line in sorted(lines))
        return " ".join(re.sub(r"#\s*(noqa|type:).*|^#\s*", "", text) for text in texts).strip()

    def arguments(self) -> Iterator[Argument]:
        "The fields of a class, or the arguments of a function and its result."
        node = self.node
        if isinstance(node, ast.ClassDef):
            for part in (part for part in node.body if isinstance(part, ast.AnnAssign)):
                default = re.sub(r"^field\(default_factory=(\w+).*", r"\1()", _text(part.value))
                yield Argument(part.target.id, _text(part.annotation), self.comment(part), default)
            return
        given = node.args
        defaults = dict(zip(given.args[::-1], given.defaults[::-1], strict=False))
        defaults |= zip(given.kwonlyargs, given.kw_defaults, strict=True)
        parts = [part for part in ast.iter_child_nodes(given) if isinstance(part, ast.arg)]
        on_line = Counter(part.lineno for part in [node, *parts])
        for part in parts:
            meaning = self.comment(part) if on_line[part.lineno] == 1 else ""
            yield Argument(part.arg, _text(part.annotation), meaning, _text(defaults.get(part)))
        if node.returns:
            yield Argument("return", _text(node.returns), self.comment(node.returns))


def _text(expression: ast.expr | None) -> str:
    text = ast.unparse(expression).strip("'") if expression else ""
    return "" if text == "Any" else text


@cache
def _module(name: str) -> tuple[ast.Module, dict[int, tokenize.TokenInfo]]:
    text = inspect.getsource(sys.modules[name])
    tokens = tokenize.generate_tokens(io.StringIO(text).readline)
    return ast.parse(text), {t.start[0]: t for t in tokens if t.type == tokenize.COMMENT}


def _source(defined: Any, member: str | None = None) -> Source | None:
    "The source of a function or class of the package, or of a method that the class defines."
    if not defined.__module__.startswith("tsfast"):
        return None
    node, comments = _module(defined.__module__)
    for name in filter(None, [defined.__name__, member]):
        named = [n for n in node.body if isinstance(n, Definition) and n.name == name]
        named = [n for n in named if "overload" not in map(ast.unparse, n.decorator_list)]
        if not named:
            return None
        node = named[0]
    return Source(node, comments)


@dataclass
class Entry:
    "A public function, class or method."

    name: str  # as in `System.simulate`
    package: str  # where users import it from
    module: str  # whose page shows it
    value: Any
    sources: list[Source]  # its own, then those that it overrides
    doc: str
    defined: str = ""  # the full name of the definition, which is a base's if it is inherited
    members: list["Entry"] = field(default_factory=list)
    attributes: dict[str, str] = field(default_factory=dict)

    @property
    def link(self) -> str:
        return _link(self.module, self.name)

    @property
    def cited(self) -> str:
        return f"[`{self.name}`]({self.link})"

    @property
    def summary(self) -> str:
        return " ".join(self.doc.partition("\n\n")[0].split())

    def written(self, name: str) -> Argument:
        "An argument as the source has it. An override inherits the meaning."
        found = [
            part for source in self.sources for part in source.arguments() if part.name == name
        ]
        meaning = next((part.meaning for part in found if part.meaning), "")
        return found[0]._replace(meaning=meaning) if found else Argument(name)

    @cached_property
    def signature(self) -> inspect.Signature:
        if not self.sources:  # a class that is built as its foreign base is
            return inspect.Signature()
        given = inspect.signature(self.value).parameters.values()
        bare = [p.replace(annotation=p.empty, default=self._default(p)) for p in given]
        return inspect.Signature([p for p in bare if p.name != "self"])

    def _default(self, parameter: inspect.Parameter) -> Any:
        "The value where it reads well, and else the expression."
        if parameter.default is parameter.empty:
            return parameter.empty
        text = repr(parameter.default)
        return _Text(self.written(parameter.name).default if "<" in text or text[60:] else text)

    @property
    def arguments(self) -> Iterator[Argument]:
        for name, parameter in self.signature.parameters.items():
            starred, _, default = str(parameter).partition("=")
            yield self.written(name)._replace(name=starred, default=default)


class _Text(str):
    __repr__ = str.__str__


def _link(module: str, name: str) -> str:
    folder = Path(tsfast.__file__).parents[1] / module.replace(".", "/")
    page = module.removeprefix("tsfast.").replace(".", "/") + "/index" * folder.is_dir()
    return f"/{page}.html#api-{name}"


def _docstring(sources: list[Source]) -> str:
    return next(filter(None, (ast.get_docstring(source.node) for source in sources)), "")


def _entry(value: Any, package: str) -> Entry:
    own, name, module = _source(value), value.__name__, value.__module__
    entry = Entry(name, package, module, value, [own], _docstring([own]), f"{module}.{name}")
    if not inspect.isclass(value):
        return entry
    bases = {base: source for base in value.__mro__ if (source := _source(base))}
    entry.sources = [
        _source(base, "__init__") or source
        for base, source in bases.items()
        if "__init__" in vars(base) or hasattr(base, "_fields")
    ]
    for part in own.arguments():
        if part.meaning and part.name[0] != "_" and part.name not in entry.signature.parameters:
            entry.attributes[part.name] = part.meaning
    for member in dict.fromkeys(member for base in bases for member in vars(base)):
        defined = {base: source for base in bases if (source := _source(base, member))}
        sources = list(defined.values())
        hidden = member in UNLISTED or (member[0] == "_" and member != "__call__")
        if hidden or not sources or (doc := _docstring(sources)).startswith("Internal"):
            continue
        if not callable(method := getattr(value, member)):
            entry.attributes[member] = doc
            continue
        base = next(iter(defined))
        where = f"{base.__module__}.{base.__name__}.{member}"
        entry.members.append(
            Entry(f"{name}.{member}", package, module, method, sources, doc, where)
        )
    return entry


@cache
def public() -> list[Entry]:
    "The functions and classes at the top of the package and in the `__all__` of its packages."
    packages = [import_module(f"tsfast.{name}") for name in PACKAGES]
    homes = {"tsfast": list(tsfast._HOMES)} | {p.__name__: p.__all__ for p in packages}
    homes |= {module: [name] for module, _, name in (path.rpartition(".") for path in RETURNED)}
    found: dict[Any, Entry] = {}
    for package, names in homes.items():
        for value in (getattr(import_module(package), name) for name in names):
            if (inspect.isclass(value) or inspect.isroutine(value)) and value not in found:
                found[value] = _entry(value, package)
    return list(found.values())


def entries() -> list[Entry]:
    return [*public(), *(member for entry in public() for member in entry.members)]


def gaps() -> list[str]:
    "What is public and not explained."
    found = set()
    for entry in entries():
        if not entry.doc:
            found.add(f"{entry.defined}: no docstring")
        if bare := [argument.name for argument in entry.arguments if not argument.meaning]:
            found.add(f"{entry.defined}: no comment on {', '.join(bare)}")
        if bare := [name for name, text in entry.attributes.items() if not text]:
            found.add(f"{entry.defined}: no docstring for {', '.join(bare)}")
    return sorted(found)


# Markdown


def _table(header: list[str], rows: list[list[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    cells = ((" ".join(_without_bars(cell).split()) for cell in line) for line in lines)
    return "\n".join("| " + " | ".join(line) + " |" for line in cells) if rows else ""


def _without_bars(text: str) -> str:
    return re.sub(r"(`.*?`|\$.*?\$)|\|", lambda match: match[1] or r"\|", text)


def _code(text: str, style: str = "") -> str:
    return text and f"`{text}`" + (style and f"{{.{style}}}")


def _prose(text: str) -> str:
    "A comment as Markdown in which shapes, products and angle brackets stay as they are."
    return re.sub(
        r"(`.*?`|\$.*?\$|\[[^]]*\]\(\S*\))|[][*<@^~]", lambda m: m[1] or "\\" + m[0], text
    )


def _box(name: str, call: str, *blocks: str, style: str = "entry") -> str:
    head = f"::: {{.{style}}}\n### {_code(name)} {{#api-{name}}}\n\n```python\n{call}\n```"
    return "\n\n".join([head, *filter(None, blocks), ":::"])


def shown(entry: Entry) -> str:
    rows = [
        [
            f"{_code(name, 'name')} {_code(kind, 'type')}",
            _prose(meaning),
            _code(default, "default") or ("" if name[0] == "*" else "required"),
        ]
        for name, kind, meaning, default in entry.arguments
    ]
    _, kind, meaning, _ = entry.written("return")
    returns = ": ".join(filter(None, [_code(kind) * (kind != "None"), _prose(meaning)]))
    methods = [f"[`{m.name.partition('.')[2]}`]({m.link})" for m in entry.members]
    attributes = [[_code(name, "name"), _prose(text)] for name, text in entry.attributes.items()]
    return _box(
        entry.name,
        f"{entry.package}." * ("." not in entry.name) + f"{entry.name}{entry.signature}",
        _prose(entry.doc),
        _table(["Argument", "Meaning, shape or unit", "Default"], rows),
        returns and f"**Returns** {returns}",
        _table(["Attribute", "Meaning"], attributes),
        f"**Methods** {', '.join(methods)}" * bool(methods),
    )


def shown_internal(node: Definition, cell: str) -> str:
    "A definition that users do not import: its head as it is written, and its docstring."

    def head(node: Definition) -> str:
        return "\n".join(cell.splitlines()[node.lineno - 1 : node.body[0].lineno - 1])

    parts = [head(node)]
    for part in node.body if isinstance(node, ast.ClassDef) else []:
        if isinstance(part, ast.AnnAssign):
            parts += cell.splitlines()[part.lineno - 1 : part.end_lineno]
        elif isinstance(part, ast.FunctionDef) and part.name == "__init__":
            parts.append(head(part))
    doc = _prose(ast.get_docstring(node) or "")
    return _box(node.name, "\n".join(parts), doc, style="entry .internal")


def overview() -> str:
    "Every public name, by the package that it is imported from."
    blocks = []
    for package in ["tsfast", *(f"tsfast.{name}" for name in PACKAGES)]:
        names = tsfast._HOMES if package == "tsfast" else import_module(package).__all__
        values = [getattr(import_module(package), name) for name in names]
        listed = [entry for value in values for entry in public() if entry.value is value]
        rows = [[entry.cited, _prose(entry.summary)] for entry in listed]
        blocks += [f"## `{package}`", _table(["Name", "What it is"], rows)]
    return "\n\n".join(blocks)


# Links


@cache
def _targets() -> dict[str, str]:
    "Where a name in backticks leads. A plain word such as `rmse` may mean anything, so has none."
    defined = [
        (module, name)
        for module, symbols in module_index["syms"].items()
        for name in (symbol.removeprefix(f"{module}.") for symbol in symbols)
        if re.fullmatch(r"[A-Z][a-z]+[A-Z]\w+|[a-z]+_\w+", name)
    ]
    count = Counter(name for _, name in defined)
    count.update(argument.name for entry in entries() for argument in entry.arguments)
    targets = {name: _link(module, name) for module, name in defined if count[name] == 1}
    for entry in entries():
        targets[f"{entry.package}.{entry.name}"] = entry.link
        if entry.package == "tsfast" or not entry.name.isalpha() or not entry.name.islower():
            targets[entry.name] = entry.link
    return targets


_LINKABLE = re.compile(
    r"^```.*?^```|^#[^\n]*"  # code and headings stay as they are
    r"|\[(?P<text>(?:`[^`\n]*`|[^][`\n])*)\]\((?P<page>[^)\s]*)\)"
    r"|`(?P<code>[^`\n]+)`(?P<styled>\{)?",
    re.M | re.S,
)


def linked(text: str, page: Path) -> str:
    "Names in backticks become links, and a written link to a name's page goes on to its entry."

    def replace(match: re.Match[str]) -> str:
        name = (match["code"] or match["text"] or "").strip("`").removesuffix("()")
        target = _targets().get(name)
        if not target or match["styled"]:
            return match[0]
        if match["code"]:
            return f"[{match[0]}]({target})"
        written = (page.parent / match["page"]).resolve().with_suffix(".html").as_posix()
        same = "#" not in match["page"] and written.endswith(target.partition("#")[0])
        return f"[{match['text']}]({target})" if same else match[0]

    return _LINKABLE.sub(replace, text)


class Entries(Processor):
    "Puts an entry in the place of each exported definition, and the methods at the page's end."

    def begin(self) -> None:
        cells = self.nb.cells
        name = next(filter(None, (c.directives_.get("default_exp") for c in cells)), "")
        module = f"tsfast.{name}".removesuffix(".__init__")
        here = {entry.name: entry for entry in public() if entry.module == module}
        self.nb.cells = [new for cell in cells for new in (cell, *self._shown(cell, here))]
        ends = [
            "\n\n".join([f"## Methods of `{entry.name}`", *map(shown, entry.members)])
            for entry in here.values()
            if entry.members
        ]
        self.nb.cells += [mk_cell(text, "markdown") for text in ends]
        if here:
            names = ", ".join(entry.cited for entry in here.values())
            self.nb.cells.insert(1, mk_cell(f"**Reference:** {names}", "markdown"))

    def _shown(self, cell: Any, here: dict[str, Entry]) -> Iterator[Any]:
        if "export" in cell.directives_:
            source = cell.source
            for node in ast.parse(source).body:
                if isinstance(node, Definition) and node.name[0] != "_":
                    entry = here.get(node.name)
                    text = shown(entry) if entry else shown_internal(node, source)
                    yield mk_cell(text, "markdown")

    def cell(self, cell: Any) -> None:
        if cell.cell_type == "markdown":
            text = re.sub("<!-- every public name -->", lambda _: overview(), cell.source)
            cell.source = linked(text, Path(self.nb.path_))
        for data in (output.get("data", {}) for output in cell.get("outputs", [])):
            if "text/html" in data:  # for which Quarto would load two scripts from another host
                data["text/markdown"] = f"```{{=html}}\n{''.join(data.pop('text/html'))}\n```"
        rm_export(cell)


def add_to_search(site: Path) -> None:
    "Quarto indexes whole sections. An exact title or section ranks first, so each entry gets both."
    path = site / "search.json"
    front = [entry for entry in public() if entry.package == "tsfast"]
    usual = {entry.name for entry in front} | {entry.written("return").type for entry in front}
    found = [
        {
            "objectID": entry.link[1:],
            "href": entry.link[1:],
            "title": entry.name,
            "section": entry.name.partition(".")[2] or f"{entry.package}.{entry.name}",
            "text": html.escape(entry.summary.replace("`", "")),
            "crumbs": ["Reference", entry.package],
        }
        for entry in sorted(entries(), key=lambda entry: entry.name.split(".")[0] not in usual)
    ]
    for item in json.loads(path.read_text("utf-8")):
        # With no anchor, the top of a page would be put before the better hits in it.
        found.append(item | {"href": item["href"] + "#" * ("#" not in item["href"])})
    path.write_text(json.dumps(found), "utf-8")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prefix", nargs="?", default="", help="list the gaps of this module only")
    parser.add_argument("--search", type=Path, metavar="SITE", help="add to this site's index")
    options = parser.parse_args()
    if options.search:
        add_to_search(options.search)
    else:
        sys.exit("\n".join(gap for gap in gaps() if gap.startswith(options.prefix)) or None)
