"""One web page, with its styles, its script, its figures' data and Plotly inside it."""

import base64
import gzip
import os
import re
import webbrowser
import zlib
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from uuid import uuid4

import msgspec
from platformdirs import user_cache_path

from mdlake.model.arguments import as_path
from mdlake.model.drawable import Source
from mdlake.model.errors import MdlakeError, UsageError
from mdlake.render.html.elements import Content, Html, markup, sentence, tag
from mdlake.render.html.figures import Figure
from mdlake.store.manifest import with_retries, write_file
from mdlake.store.store import owned_by_a_lake

REPORTS = "reports"
# The browser itself refuses any request, whatever a name or a note in the page may say.
_POLICY = "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data: blob:"
_NO_SCRIPT = (
    "This viewer runs no scripts, so the charts are left out. Open the file in a browser to see them."
)


class Document:
    """A page that is being filled. `name` is its file's name, unless the user gives a path."""

    def __init__(self, source: Source) -> None:
        self.source, self.title, self.name = source, "", ""
        self.in_doubt = set(source.doubt.in_doubt if source.doubt else ())
        self._parts: list[str] = []
        self.figures: list[Figure] = []

    def begin(self, name: str, title: str, *details: Content) -> None:
        """Write the heading. Below it comes the notice of doubt, if the result has one."""
        self.name, self.title = re.sub(r"[^\w.=-]+", "_", name)[:100], title
        self.add(tag("header", tag("h1", title), (tag("p", each) for each in details if each)))
        if self.source.doubt:
            lines = self.source.doubt.message.splitlines()
            self.add(tag("aside.doubt", (tag("p", sentence(line.strip())) for line in lines)))

    def add(self, *content: Content) -> None:
        self._parts.append(markup(content))

    def keep(self, figure: Figure) -> int:
        """Store a figure's data, and return the number by which an element's `data-figure` refers to it."""
        self.figures.append(figure)
        return len(self.figures) - 1

    def plot(self, figure: Figure, height: int = 280) -> Html:
        """Make the place where a figure is drawn, once it is scrolled into view."""
        return tag("div.plot", data_figure=self.keep(figure), style=f"height:{height}px")

    def symbol(self, symbol: str, figure: int | None = None) -> list[Html]:
        """Show a symbol, which opens its chart if it has one, and say if its prices are in doubt."""
        named = tag("b", symbol) if figure is None else tag("button.symbol", symbol, data_open=figure)
        return [named, tag("span.flag.doubt", "in doubt")] if symbol in self.in_doubt else [named]

    def text(self) -> str:
        body = [tag("main", Html("".join(self._parts)))]
        if self.figures:
            body = [
                tag("noscript", tag("style", Html(".plot{display:none}")), tag("p.note", _NO_SCRIPT)),
                *body,
                tag("script", _packed(msgspec.json.encode(self.figures)), type="text/plain", id="figures"),
                tag("script", _plotly(), type="text/plain", id="plotly"),
            ]
        return (
            '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
            f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
            '<meta name="viewport" content="width=device-width, initial-scale=1">'
            '<link rel="icon" href="data:,">'
            f"{tag('title', self.title)}<style>{_asset('page.css')}</style></head>"
            f"<body>{''.join(body)}<script>{_asset('page.js')}</script></body></html>\n"
        )

    def in_notebook(self) -> str:
        """Put the page in a frame, so that its styles and the notebook's stay apart."""
        return tag("iframe", srcdoc=self.text(), title=self.title, style="width:100%;height:720px;border:0")

    def save(self, path: str | os.PathLike[str] | None) -> Path:
        """Write the page to `path`, or by default into the lake's reports."""
        target = self.source.snapshot.root / REPORTS / f"{self.name}.html" if path is None else as_path(path)
        try:
            if owned_by_a_lake(target):
                raise UsageError(
                    f"{path} is among a lake's own files, so it was left alone. Name another file."
                )
            if path is None:
                target.parent.mkdir(exist_ok=True)
            elif not target.parent.is_dir() or (target.exists() and not target.is_file()):
                raise UsageError(f"A page cannot be written to {path}. Name a file in a folder that exists.")
            _replace(target, self.text().encode(errors="replace"))
        except OSError as error:
            raise MdlakeError(f"{target} could not be written: {error.strerror or error}.") from None
        return target


def open_in_browser(path: Path) -> None:
    try:
        browser = webbrowser.get()
    except webbrowser.Error:
        browser = None
    # A text browser would take over the terminal, and could not draw the charts.
    in_terminal = getattr(browser, "name", "") in ("www-browser", "links", "elinks", "lynx", "w3m")
    if browser is None or in_terminal or not browser.open(path.as_uri()):
        raise UsageError(f"No browser could be started here. The page is {path}.")


@cache
def _asset(name: str) -> str:
    return Path(__file__).with_name(name).read_text(encoding="utf-8")


@cache
def _plotly() -> Html:
    """Read the script from Plotly's package, without importing it. The user's cache keeps it packed."""
    if not (package := find_spec("plotly")) or not package.origin:
        raise MdlakeError("Charts need the package plotly. Install it with `pip install plotly`.")
    script = Path(package.origin).with_name("package_data").joinpath("plotly.min.js").read_bytes()
    kept = user_cache_path("mdlake") / f"plotly-{zlib.crc32(script):x}.txt"
    with suppress(OSError):
        return Html(kept.read_text(encoding="ascii"))
    packed = _packed(script, 6)
    with suppress(OSError):
        kept.parent.mkdir(parents=True, exist_ok=True)
        _replace(kept, packed.encode())
    return packed


def _replace(target: Path, content: bytes) -> None:
    """Write a file in one step, so that a reader never sees half of it."""
    draft = target.with_name(f".{uuid4().hex}.draft")
    try:
        write_file(draft, content)
        with_retries(lambda: draft.replace(target))
    finally:
        draft.unlink(missing_ok=True)


def _packed(content: bytes, level: int = 2) -> Html:
    """Compress what the page's script unpacks. That halves its size, and hides any markup in it."""
    return Html(base64.b64encode(gzip.compress(content, level, mtime=0)).decode())
