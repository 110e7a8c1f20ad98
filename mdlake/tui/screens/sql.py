"""The SQL screen."""

import threading
import time
from functools import partial
from pathlib import Path
from typing import ClassVar

import polars as pl
from textual import on
from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Horizontal, Vertical

from mdlake import Cursor
from mdlake.model.text import counted, printable
from mdlake.render.page import Drawing, table_of
from mdlake.tui.session import Keys, Session, key, with_doubts
from mdlake.tui.view import View
from mdlake.tui.widgets.bars import Tabs
from mdlake.tui.widgets.dialogs import titled
from mdlake.tui.widgets.editors import Editor
from mdlake.tui.widgets.grid import Grid
from mdlake.tui.widgets.table import Look

# A result with at most this many rows is fetched completely, and can be sorted and filtered on screen.
_SMALL = 20_000
_NAMES_DELAY = 0.1  # reading the names must not hold up the first drawing
_COLUMNS = "select table_name, list(column_name) from duckdb_columns() where not internal group by all"
_FUNCTIONS = "select distinct function_name || '(' from duckdb_functions() where function_name ~ '[a-z]\\w*'"
_EMPTY = {
    "views": "",
    "queries": "Put .sql files in a folder named queries, here or in the lake.",
    "history": "No query has been run yet.",
}


class Sql(View):
    """This screen runs SQL on one commit of the lake. A large result is fetched as you scroll. A query runs
    again only when you ask.
    """

    NAME, AUTO_FOCUS = "sql", "#sidebar"
    BINDINGS: ClassVar[Keys] = [
        Binding(
            "ctrl+r,ctrl+j,ctrl+enter,f5", "run", "Run", tooltip="Run the query", id="run", priority=True
        ),
        Binding("ctrl+c", "cancel", "Cancel", tooltip="Cancel the query", id="cancel", priority=True),
        key("i", "edit", "Edit", "Edit the query"),
        key("v", "shelf", "Lists", "Next list: views, queries, history"),
        key("c", "columns", "Columns", "Show the columns of the chosen view"),
    ]

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self.sidebar = Grid(
            "sidebar",
            "",
            "Enter runs a view, or copies a query into the editor. Ctrl-Z there restores your text.",
            Look(("name",), hidden={"source"}, header=False),
        )
        self.results = Grid("results", "Result", "G fetches all the remaining rows.", Look(plain=True))
        self.results.message = "Press Enter on a view, or i to write a query and Ctrl-R to run it."
        self.editor = Editor()
        self.tabs: Tabs = Tabs(self.sidebar, list(_EMPTY), self._list)
        self.cursor: Cursor | None = None
        self._fetching, self._version, self._listed = False, session.version, ""

    def panes(self) -> ComposeResult:
        yield Vertical(Horizontal(self.sidebar, self.editor, id="query"), self.results)

    def load(self) -> None:
        self._list()
        self.ask("names", self._names, self._learn, self.tell, pause=_NAMES_DELAY)
        if self.results.current and self._version != self.session.version:
            titled(self.results, "Result, from before the lake last changed")

    def _names(self) -> tuple[dict[str, list[str]], list[str]]:
        """Read each view's columns, and DuckDB's functions, for the editor to complete."""
        listed = self.lake.sql(_COLUMNS).rows()
        columns = dict(sorted(listed, key=lambda each: (_daily_first(each[0]), each[0])))
        return columns, self.editor.functions or self.lake.sql(_FUNCTIONS).to_series().to_list()

    def _learn(self, names: tuple[dict[str, list[str]], list[str]]) -> None:
        self.editor.columns, self.editor.functions = names

    def on_unmount(self) -> None:
        if self.cursor:
            self.cursor.close()

    def _list(self) -> None:
        tab = self.tabs.chosen

        def read() -> pl.DataFrame:
            if tab == "views":
                rows = [(name, name) for name in sorted(self.lake.views(), key=_daily_first)]
            elif tab == "queries":
                rows = [(path.stem, str(path)) for path in self.lake.saved_queries()]
            else:
                rows = [(" ".join(query.split())[:200], query) for query in self.lake.query_history()]
            return pl.DataFrame(rows, {"name": pl.String, "source": pl.String}, orient="row")

        def show(rows: pl.DataFrame) -> None:
            self.sidebar.show(rows, _EMPTY[tab], afresh=tab != self._listed)
            self._listed = tab

        self.ask("sidebar", read, show, self.sidebar.tell)

    @on(Grid.Opened, "#sidebar")
    def _take(self, event: Grid.Opened) -> None:
        def edit(text: str) -> None:
            self.editor.put(text.strip())
            self.editor.focus()

        source = event.row["source"]
        if self._listed == "views":
            self.editor.put(f"from {source}")
            self.action_run()
        elif self._listed == "queries":
            self.ask("file", partial(Path(source).read_text, "utf-8-sig"), edit)
        else:
            edit(source)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        exporting = any(worker.node is self and worker.group.startswith("export") for worker in self.workers)
        return self._fetching or exporting or action != "cancel"

    def action_run(self) -> None:
        if not (query := (self.editor.selected_text or self.editor.text).strip()):
            return
        began, self._version = time.monotonic(), self.session.version

        def start() -> Cursor:
            self.lake.remember_query(query)
            cursor, notice = with_doubts(self.lake, partial(self.lake.cursor, query))
            if notice:
                self.notify(printable("\n".join(notice)), severity="warning", markup=False)
            return cursor

        def first_rows(cursor: Cursor) -> Cursor | pl.DataFrame:
            cursor.fetch(_SMALL + 1)
            return cursor.rows().collect() if cursor.complete else cursor

        def fetch(cursor: Cursor) -> None:
            self.cursor = cursor
            self._busy(True)
            self.ask("query", partial(first_rows, cursor), show, self._failed)

        def show(rows: Cursor | pl.DataFrame) -> None:
            self._busy(False)
            titled(self.results, f"Result, in {time.monotonic() - began:.2f} s")
            self.results.show(rows, "No rows.", afresh=True)
            self._list()

        self.results.tell("Running… Ctrl-C cancels.")
        titled(self.results, "Result")
        self.workers.cancel_group(self, "more")
        if old := self.cursor:
            self.cursor = None
            threading.Thread(target=old.close).start()
        self.ask("query", start, fetch, self._failed)

    def on_grid_needs_rows(self, event: Grid.NeedsRows) -> None:
        if not (cursor := self.cursor) or self.results.sheet.source is not cursor:
            return
        if self._fetching and event.rows is not None:
            return

        def more(_: None) -> None:
            self._busy(False)
            if event.rows is None:
                titled(self.results, f"Result, {counted(cursor.fetched, 'row')}")
            self.results.move_to(
                cursor.fetched if event.rows is None else self.results.at, follow=event.rows is None
            )

        self._busy(True)
        if event.rows is None:
            titled(self.results, "Fetching to the end… Ctrl-C cancels.")
        self.ask("more", partial(cursor.fetch, event.rows), more, self._failed)

    def _failed(self, message: str) -> None:
        self._busy(False)
        titled(self.results, "No result")
        self.results.tell(message)

    def _busy(self, fetching: bool) -> None:
        self._fetching = fetching
        self.refresh_bindings()

    def action_cancel(self) -> None:
        if self.cursor:
            self.cursor.cancel()

    def action_edit(self) -> None:
        self.editor.focus()

    def action_leave_editor(self) -> None:
        (self.results if self.results.current else self.sidebar).focus()

    def action_shelf(self) -> None:
        self.tabs.turn()
        self.sidebar.focus()

    def action_columns(self) -> None:
        def describe(view: str) -> Drawing:
            columns = self.lake.sql(f"describe {view}")
            return table_of(columns.select(column="column_name", type="column_type"))

        if self._listed == "views" and (row := self.sidebar.current):
            self.open_page(row["name"], partial(describe, row["name"]))


def _daily_first(view: str) -> int:
    """Sort daily views first, then the catalog and the ledger, and then the views of other timeframes."""
    return 0 if view.endswith("_1d") else 2 if view[-2].isdigit() else 1
