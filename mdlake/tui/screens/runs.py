"""The Runs screen."""

from functools import partial
from typing import ClassVar

import polars as pl
from textual import on
from textual.app import ComposeResult

from mdlake import Report
from mdlake.model.text import counted
from mdlake.tui.session import Go, Keys, Session, key
from mdlake.tui.view import View
from mdlake.tui.widgets.bars import Tabs
from mdlake.tui.widgets.dialogs import Line
from mdlake.tui.widgets.grid import Grid
from mdlake.tui.widgets.table import Look

_COUNTS = ["inserted", "updated", "unchanged", "quarantined", "skipped"]


class Runs(View):
    """This screen lists every run that wrote to the lake, newest first. Below are one run's details."""

    NAME, AUTO_FOCUS = "runs", "#runs"
    BINDINGS: ClassVar[Keys] = [
        key("v", "details", "View", "Next view of the run: symbols, checks, revisions, actions, alerts"),
        key("t", "retry", "Retry", "Refresh the symbols that failed in this run"),
        key("u", "undo", "Undo", "Undo this run, after asking"),
    ]

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self.runs = Grid(
            "runs",
            "Runs",
            "Enter moves to the run's details.",
            Look(("run",), hidden={"message"}, keeps_top=True),
        )
        self.details = Grid(
            "details",
            "",
            "Failures come first. Enter opens a failed symbol's gaps, or any other symbol's chart. "
            "Revisions show the values that the run replaced.",
            Look(("symbol", "timeframe", "date")),
        )
        self.note = Line()
        views = ["symbols", "checks", "revisions", "actions", "alerts"]
        self.tabs: Tabs = Tabs(self.details, views, self._follow)
        self._shown: object = None

    def panes(self) -> ComposeResult:
        yield from (self.runs, self.details, self.note)

    def prepare(self, go: Go) -> None:
        self.runs.seek(run=go.run)
        self.tabs.choose(go.tab or "symbols")
        (self.details if go.tab else self.runs).focus()

    def load(self) -> None:
        def read() -> pl.DataFrame:
            return self.lake.runs().join(self.lake.removals(), "run", "left", maintain_order="left")

        self.ask("runs", read, self._show, self.runs.tell)

    def _show(self, runs: pl.DataFrame) -> None:
        took = (pl.col("finished") - pl.col("started")).dt.total_milliseconds() / 1000
        rows = runs.reverse().select(
            pl.col("run", "command", "status"),
            pl.col("started").dt.convert_time_zone("UTC").dt.to_string("%Y-%m-%d %H:%MZ"),
            pl.col("requested").alias("symbols"),
            "failed",
            pl.col("inserted", "updated"),
            pl.col("removed").fill_null(0),
            pl.col("unchanged", "quarantined", "skipped"),
            took.round(1).alias("seconds"),
            "message",
        )
        self.runs.show(rows, "No run yet. Press r to refresh, or run `mdlake import FILE`.")

    @on(Grid.Moved, "#runs")
    def _follow(self) -> None:
        if not (row := self.runs.current):
            self.details.tell("")
            return
        read = partial(self._read, row["run"], self.tabs.chosen)
        self.ask("details", read, self._show_details, self.details.tell)

    def _read(self, run: int, tab: str) -> tuple[int, str, pl.DataFrame]:
        if tab == "revisions":
            columns = (
                "symbol, timeframe, date, ts, reason, open, high, low, close, volume, kind, value, written_by"
            )
            rows = self.lake.sql(f"select {columns} from revisions where run = {run:d} order by all")
        else:
            report = self.lake.report(run)
            rows = _symbols(report) if tab == "symbols" else getattr(report, tab)
        return run, tab, rows.select(column.name for column in rows if column.count())

    def _show_details(self, found: tuple[int, str, pl.DataFrame]) -> None:
        run, tab, rows = found
        self.details.show(rows, f"Run {run} has no {tab}.", afresh=self._shown != (run, tab))
        self._shown = run, tab

    @on(Grid.Moved)
    def _show_reason(self) -> None:
        """Show the selected row's reason in full, since a long one does not fit in its cell."""
        run, item = self.runs.current or {}, self.details.current or {}
        reason = item.get("reason") if item.get("status") == "failed" else item.get("message")
        self.note.say("\n".join(filter(None, [run.get("message"), reason and f"{item['symbol']}: {reason}"])))

    @on(Grid.Opened, "#runs")
    def _enter(self) -> None:
        self.details.focus()

    @on(Grid.Opened, "#details")
    def _open(self, event: Grid.Opened) -> None:
        row = event.row
        quarantined = "quarantined" in row.get("outcome", "") or self.tabs.chosen == "alerts"
        screen = "gaps" if row.get("status") == "failed" else "quarantine" if quarantined else "instrument"
        self.post_message(Go(screen, row["symbol"], row.get("timeframe"), row.get("date")))

    def action_details(self) -> None:
        self.tabs.turn()

    def action_retry(self) -> None:
        def retry(report: Report) -> None:
            # A file that could not be read has no instrument to retry.
            failed = report.items.filter(status="failed").drop_nulls("instrument_id")["symbol"].unique()
            if failed.is_empty():
                self.tell(f"No symbol failed in run {report.run}.")
            else:
                job = partial(self.lake.refresh, failed.to_list())
                self.start(f"Retry {counted(len(failed), 'symbol')}", job)

        if row := self.runs.current:
            self.ask("retry", partial(self.lake.report, row["run"]), retry)

    def action_undo(self) -> None:
        if row := self.runs.current:
            question = (
                f"This {row['command']} of {row['started']} inserted {counted(row['inserted'], 'row')}, "
                f"updated {row['updated']:,} and removed {row['removed']:,}. Undo its changes? "
                "You can undo the undo later."
            )
            self.start(f"Undo run {row['run']}", partial(self.lake.undo, row["run"]), question)


def _symbols(report: Report) -> pl.DataFrame:
    items = report.items.sort(pl.col("status") != "failed", pl.col("reason").is_null(), maintain_order=True)
    return items.select("symbol", "timeframe", "status", "cause", "reason", "source", *_COUNTS)
