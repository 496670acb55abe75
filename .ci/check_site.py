"""Fail if the built site has a broken link, progress-bar debris or a path of some machine."""

import re
import sys
from html.parser import HTMLParser
from pathlib import Path
from urllib.parse import unquote, urlsplit

DEBRIS = re.compile(r"\d%\||it/s\]|\x1b\[|(?<![\w.:/])/(?:home|Users|root|work|tmp)/\w|\{\{<")


class Page(HTMLParser):
    def __init__(self, path: Path) -> None:
        super().__init__()
        self.links: list[str] = []
        self.anchors: set[str | None] = {""}
        self.text = ""
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self.anchors.add(dict(attrs).get("id"))
        self.links += [value for name, value in attrs if name in ("href", "src") and value]

    def handle_data(self, data: str) -> None:
        self.text += data


def faults(site: Path) -> list[str]:
    pages = {path: Page(path) for path in site.rglob("*.html")}
    found = [] if pages else [f"{site} holds no pages"]
    for path, page in pages.items():
        name = path.relative_to(site)
        found += [f"{name}: stray text {match!r}" for match in DEBRIS.findall(page.text)]
        for link in map(urlsplit, page.links):
            if link.scheme or link.netloc:
                continue
            base = site if link.path.startswith("/") else path.parent
            target = (base / unquote(link.path).lstrip("/")).resolve() if link.path else path
            lost_anchor = target in pages and unquote(link.fragment) not in pages[target].anchors
            if not target.exists() or lost_anchor or target.suffix == ".ipynb":
                found.append(f"{name}: broken link {link.geturl()}")
    return found


if __name__ == "__main__":
    sys.exit("\n".join(faults(Path(sys.argv[1]).resolve())) or print("The site is clean."))
