"""Fail if the built site has a broken link, unrendered or stray text, a picture with no alternative
text, a file from another host, or a public name that is not explained or cannot be searched for."""

import json
import re
import sys
from functools import cache
from html.parser import HTMLParser
from pathlib import Path
from urllib.parse import unquote, urlsplit

import reference

ANYWHERE = {
    "stray text": r"\d%\||it/s\]|\x1b\[|(?<![\w.:/])/(?:home|Users|root|work|tmp)/\w|\{\{<",
    "a notebook's own module": r"__main__\.\w+",
}
IN_PROSE = {
    "raw Markdown": r"\]\([^)\s]*\)|:::|\{[#.][\w-]+|\| *-{3,} *\||`",
    "raw LaTeX": r"\\[A-Za-z]{2,}|\$\$|\$\w[_^]",
}
REMOTE_STYLE = re.compile(r"""(?:@import\s*|url\(\s*)["']?((?:https?:)?//[^"')]+)""")
LOADED = ("src", "srcset", "poster", "data")  # attributes whose target is fetched with the page
VERBATIM = ("code", "pre", "script", "style", "annotation")


class Page(HTMLParser):
    def __init__(self, path: Path) -> None:
        super().__init__()
        self.links: list[str] = []
        self.anchors: set[str | None] = {""}
        self.faults: list[str] = []
        self.text: list[str] = []
        self.prose: list[str] = []
        self.verbatim = 0  # how many open elements hold code or the source of a formula
        self.feed(source := path.read_text("utf-8"))
        self.faults += [f"loads {url}" for url in REMOTE_STYLE.findall(source)]
        for patterns, text in (ANYWHERE, "".join(self.text)), (IN_PROSE, "".join(self.prose)):
            for fault, pattern in patterns.items():
                if match := re.search(pattern, text):
                    self.faults.append(f"{fault}: {text[match.start() :][:50]!r}")

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        given = {name: value for name, value in attrs if value}
        self.verbatim += tag in VERBATIM
        self.anchors.add(given.get("id"))
        self.links += [given[name] for name in ("href", "src") if name in given]
        loaded = [given[name] for name in LOADED + ("href",) * (tag == "link") if name in given]
        self.faults += [f"loads {url}" for url in loaded if urlsplit(url).netloc]
        if tag == "img" and not given.get("alt", "").strip():
            self.faults.append(f"no alternative text for {given.get('src', '')[:80]}")

    def handle_endtag(self, tag: str) -> None:
        self.verbatim -= tag in VERBATIM

    def handle_data(self, data: str) -> None:
        self.text.append(data)
        self.prose.append(" " if self.verbatim else data)


@cache
def resolved(folder: Path, link: str) -> Path:
    return (folder / unquote(link).lstrip("/")).resolve()


def leads_nowhere(link: str, path: Path, site: Path, pages: dict[Path, Page]) -> bool:
    url = urlsplit(link)
    if url.scheme or url.netloc:
        return False
    target = resolved(site if url.path[:1] == "/" else path.parent, url.path) if url.path else path
    lost_anchor = target in pages and unquote(url.fragment) not in pages[target].anchors
    return lost_anchor or not (target in pages or target.exists()) or target.suffix == ".ipynb"


def page_faults(site: Path, pages: dict[Path, Page]) -> list[str]:
    found = [] if pages else [f"{site} holds no pages"]
    for path, page in sorted(pages.items()):
        broken = [link for link in set(page.links) if leads_nowhere(link, path, site, pages)]
        faults = page.faults + [f"broken link {link}" for link in broken]
        found += [f"{path.relative_to(site)}: {fault}" for fault in faults]
    for path in site.rglob("*.css"):
        urls = REMOTE_STYLE.findall(path.read_text("utf-8"))
        found += [f"{path.relative_to(site)}: loads {url}" for url in urls]
    return found


def reference_faults(site: Path, pages: dict[Path, Page]) -> list[str]:
    index = json.loads((site / "search.json").read_text("utf-8"))
    indexed = {(item["title"], "/" + item["href"]) for item in index}
    return reference.gaps() + [
        f"{entry.name}: no entry that a search finds"
        for entry in reference.entries()
        if (entry.name, entry.link) not in indexed or leads_nowhere(entry.link, site, site, pages)
    ]


def read(site: Path) -> dict[Path, Page]:
    return {path: Page(path) for path in site.rglob("*.html")}


if __name__ == "__main__":
    site = Path(sys.argv[1]).resolve()
    pages = read(site)
    faults = page_faults(site, pages) + reference_faults(site, pages)
    sys.exit("\n".join(faults) or print("The site is clean."))
