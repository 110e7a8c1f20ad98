"""The base of every screen: its bars, reading the lake in the background, and export."""

import asyncio
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from datetime import date
from functools import partial
from pathlib import Path
from threading import Lock
from typing import ClassVar, TypeVar

import polars as pl
from textual import events
from textual.app import ComposeResult
from textual.screen import Screen

from mdlake import Report
from mdlake.model.drawable import Drawable
from mdlake.model.text import counted, printable
from mdlake.model.timeframes import Timeframe
from mdlake.render.explanation import draw_explanation
from mdlake.render.page import Drawing, Page, prose
from mdlake.render.status import doubt_sentences
from mdlake.tui.session import FAILURES, Answer, Go, Job, Scope, Session, error_text, with_doubts
from mdlake.tui.widgets.bars import JobBar, KeyBar, TabBar, Tabs
from mdlake.tui.widgets.dialogs import Confirm, Line, PageDialog, Prompt, ResultDialog, badge
from mdlake.tui.widgets.editors import ExpressionPrompt
from mdlake.tui.widgets.grid import Grid

Result = TypeVar("Result", bound=Drawable)


class View(Screen[None]):
    """A screen. The docstring of a subclass is shown as its F1 help."""

    NAME: ClassVar[str]
    ALLOW_IN_MAXIMIZED_VIEW = "Bar"
    tabs: Tabs | None = None

    def __init__(self, session: Session) -> None:
        super().__init__()
        self.session, self.lake = session, session.lake
        self.tab_bar, self.job_bar = TabBar(self.NAME, self.lake.path.name), JobBar()
        self._loaded: object = None
        self._locks: dict[str, Lock] = defaultdict(Lock)
        self._latest: dict[str, object] = {}

    def panes(self) -> ComposeResult:
        raise NotImplementedError

    def load(self) -> None:
        """Read everything that the screen shows, and keep the user's place."""
        raise NotImplementedError

    def prepare(self, go: Go) -> None:
        """Set up the next `load` to show what `go` asks for."""

    def compose(self) -> ComposeResult:
        yield self.tab_bar
        yield from self.panes()
        yield self.job_bar
        yield KeyBar()

    def visit(self, go: Go | None = None) -> None:
        """Reload if the screen must show something else, or if the lake has changed since the last load."""
        if go and go != Go(go.screen):
            self.prepare(go)
        elif self._loaded == self.session.version:
            return
        self._loaded = self.session.version
        self.load()
        self.ask("day", lambda: self.coverage()["last"].max(), self._show_day, lambda _: self._show_day("?"))

    def coverage(self) -> pl.DataFrame:
        """Return the lake's stored series, which are read once for each version of the lake."""
        return self.session.shared(self.lake.coverage)

    def ask(
        self,
        topic: str,
        work: Callable[[], Answer],
        then: Callable[[Answer], object],
        failed: Callable[[str], object] | None = None,
        pause: float = 0,
    ) -> None:
        """Run `work` in a thread, and pass its result to `then`. A later call on that topic cancels it."""
        self._latest[topic], lock = work, self._locks[topic]

        def unless_outdated() -> list[Answer]:
            with lock:  # so that holding a key down does not queue up work
                return [work()] if self._latest[topic] is work else []

        async def answer() -> None:
            await asyncio.sleep(pause)
            try:
                for found in await asyncio.to_thread(unless_outdated):
                    then(found)
            except FAILURES as error:
                (failed or self.show_error)(error_text(error))

        self.run_worker(answer, group=topic, exclusive=True)  # type: ignore[arg-type]

    def start(self, title: str, work: Callable[[], Report], question: str | None = None) -> None:
        """Start a job that writes to the lake. With a `question`, the user must agree first."""
        if question:
            Confirm(title, question).open(self.app, lambda _: self.start(title, work))
        else:
            self.post_message(Job(title, work))

    def show_error(self, message: str) -> None:
        self.app.push_screen(PageDialog.of("That did not work", message))

    def tell(self, message: str) -> None:
        self.notify(printable(message), markup=False)

    def changed(self, message: str) -> None:
        """Say what the user's key has changed in the lake, and show the change at once."""
        self.tell(message)
        self.session.version = self.lake.version()
        self.visit()

    def open_page(self, title: str, work: Callable[[], Drawing], page: PageDialog | None = None) -> None:
        """Open a page at once, and fill it when the work is done. Doubts about its prices come first."""

        def show(found: tuple[Drawing, list[str]]) -> None:
            drawing, notice = found

            def draw(sheet: Page) -> None:
                for line in notice:
                    sheet.paragraph(line.strip(), "yellow", "  " if line.startswith(" ") else "! ")
                if notice:
                    sheet.print()
                drawing(sheet)

            dialog.reader.show(draw)

        dialog = page or PageDialog(title)
        dialog.reader.show(prose("Working…"))
        self.app.push_screen(dialog)
        self.ask(
            "page",
            partial(with_doubts, self.lake, work),
            show,
            lambda message: dialog.reader.show(prose(message)),
        )

    def open_result(
        self, title: str, work: Callable[[], Result], draw: Callable[[Page, Result], None]
    ) -> None:
        """Open a page for a result that the browser can show too."""
        results: list[Result] = []

        def drawing() -> Drawing:
            results.append(work())
            return lambda page: draw(page, results[0])

        def browse() -> None:
            if results:
                self.open_in_browser(lambda: results[0])

        self.open_page(title, drawing, ResultDialog(title, browse))

    def open_in_browser(self, work: Callable[[], Drawable]) -> None:
        self.ask("browser", lambda: work().write_html(open=True), lambda path: self.tell(f"Opened {path}."))

    def explain(self, scan: str, symbol: str, day: date | None, scope: Scope) -> None:
        def work() -> Drawing:
            result = self.lake.explain(scan, symbol, day, scope.timeframe, scope.universe)
            return partial(draw_explanation, result=result)

        self.open_page(f"Explain {symbol}", work)

    def prompt_expressions(
        self,
        title: str,
        question: str,
        value: str,
        check: Callable[[str], object],
        then: Callable[[str], object],
    ) -> None:
        """Ask for expressions, with completion, until `check` accepts them."""

        def offer(meanings: dict[str, str]) -> None:
            ExpressionPrompt(title, question, value, meanings, check).open(self.app, then)

        self.ask("prompt", partial(self.session.shared, self.lake.vocabulary), offer)

    def show_doubts(self, line: Line, symbol: str | None) -> None:
        """Say why an instrument's prices are in doubt, or nothing if they are not."""

        def show(doubts: pl.DataFrame) -> None:
            texts = doubt_sentences(doubts.filter(symbol=symbol or ""))
            if texts:
                more = f" Overview lists {len(texts) - 1:,} more." if texts[1:] else ""
                line.say(badge("IN DOUBT", "$warning"), f" {texts[0]}{more}")
            else:
                line.say()

        self.ask("doubts", self.session.doubts, show, line.say)

    def on_click(self, event: events.Click) -> None:
        if self.tabs:
            self.tabs.click(event)

    def on_grid_exported(self, event: Grid.Exported) -> None:
        sheet = event.grid.sheet

        def write(path: str) -> None:
            self.ask(
                f"export {path}",
                lambda: self.lake.export(sheet.everything(), Path(path).expanduser().absolute()),
                lambda rows: self.tell(f"Wrote {counted(rows, 'row')} to {path}."),
            )

        def named(path: str) -> None:
            with suppress(OSError, RuntimeError):  # the export says what is wrong with such a name
                if Path(path).expanduser().is_file():
                    Confirm("Export", f"{path} exists. Replace it?").open(self.app, lambda _: write(path))
                    return
            if path:
                write(path)

        question = (
            "Enter a file name that ends in .csv, .tsv, .parquet, .json or .xlsx, or .txt for a watchlist."
        )
        Prompt("Export", question, f"{event.grid.id}.csv").open(self.app, named)

    def _show_day(self, day: object) -> None:
        self.tab_bar.day = str(day or "")
        self.tab_bar.refresh()


def timeframes_of(coverage: pl.DataFrame) -> list[str]:
    """List the timeframes that have bars, shortest first."""
    stored = set(coverage.get_column("timeframe", default=[]))
    return [each.value for each in Timeframe if each.value in stored]
