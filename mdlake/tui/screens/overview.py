"""The Overview screen."""

from dataclasses import replace
from typing import Any

import polars as pl
from textual import on
from textual.app import ComposeResult
from textual.containers import Container

from mdlake import Status
from mdlake.render.page import table_of
from mdlake.render.status import (
    TOPICS,
    Finding,
    doubt_sentences,
    findings,
    symbols_in_doubt,
    verdict,
    with_doubt_column,
)
from mdlake.tui.session import Go, Session
from mdlake.tui.stocks import QUOTES, Pick, StockView
from mdlake.tui.widgets.chart import Chart
from mdlake.tui.widgets.dialogs import Line, PageDialog, badge, titled
from mdlake.tui.widgets.grid import Grid
from mdlake.tui.widgets.table import Look

# The colour and the next step for each exit code.
_VERDICTS = {
    0: ("$success", ""),
    1: ("$warning", " Press r to refresh now."),
    3: ("$error", " See the rows marked !!"),
}
_RUN_TABS = {"failed": "symbols", "alerts": "alerts", "splits": "actions", "revisions": "revisions"}


class Overview(StockView):
    """This screen says whether last night's data can be trusted, and lists the new hits of your saved scans.
    Press Enter or double-click on a row to see its details.
    """

    NAME, AUTO_FOCUS = "overview", "#checks"

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self.verdict, self.chart = Line(), Chart("glance")
        self.checks = Grid(
            "checks",
            "Last night",
            "!! marks a reason not to trust the lake. A note is older, or needs no action. "
            "Space shows a long finding in full.",
            Look(("topic",), hidden={"name"}, header=False),
        )
        self.markets = Grid(
            "markets",
            "Markets",
            "`complete` is the last day that all series have, apart from those far behind."
            " `current` counts the series that are up to date.",
            Look(("market", "timeframe")),
        )
        self.hits = Grid(
            "news",
            "New scan hits",
            "Hits that were not hits on the previous day.",
            replace(QUOTES, key=("scan", "symbol")),
        )
        self._status: Status | None = None

    def panes(self) -> ComposeResult:
        yield self.verdict
        yield Container(self.checks, self.markets, self.hits, self.chart, id="board")

    def picked(self) -> Pick | None:
        row = self.hits.current
        return Pick(row["symbol"], scan=row["scan"]) if row else None

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return self.hits.has_focus or action not in ("watch", "unwatch", "browser")

    def on_mount(self) -> None:
        # Bars can become overdue without any commit, so an open window must check again.
        self.set_interval(60, self.load)

    def load(self) -> None:
        self.ask("status", self.lake.status, self._show, self._cannot_tell)

    def _cannot_tell(self, message: str) -> None:
        self.verdict.say(badge("CANNOT TELL", "$error"))
        self.checks.tell(message)
        self.markets.tell("")
        self.hits.tell("")

    def _show(self, status: Status) -> None:
        self._status = status
        word, reason = verdict(status)
        tone, step = _VERDICTS[status.exit_code]
        self.verdict.say(badge(word, tone), f" {reason[0].upper()}{reason[1:]}{step}")
        rows = [
            (_state(status, name, found), TOPICS[name], _summary(status, name, found), name)
            for name, found in findings(status).items()
        ]
        self.checks.show(pl.DataFrame(rows, ["state", "topic", "finding", "name"], orient="row"))
        markets = status.markets.select(
            "market",
            "timeframe",
            "complete",
            pl.format("{}/{}", "current", "series").alias("current"),
            "due",
            "bars",
            pl.col("first").alias("since"),
        )
        self.markets.show(markets, "No instruments yet. `mdlake add SYMBOL` adds one.")
        self.ask("hits", self._read_hits, self._show_hits, self.hits.tell)

    def _read_hits(self) -> pl.DataFrame:
        hits = self.session.shared(self.lake.saved_hits)
        return hits.join(self.session.labels(), "symbol", "left", maintain_order="left")

    def _show_hits(self, hits: pl.DataFrame) -> None:
        new = hits.filter("new").select("symbol", "scan", *["name"] * bool(hits["name"].count()), "date")
        new = with_doubt_column(new, self._status.doubts) if self._status else new
        titled(self.hits, f"New scan hits: {new.height:,} of {hits.height:,}")
        self.hits.show(new, "No saved scan has a new hit.")

    def on_resize(self) -> None:
        self.call_after_refresh(self._follow)

    @on(Grid.Moved, "#news")
    def _follow(self) -> None:
        self.preview(self.chart, (self.hits.current or {}).get("symbol"))

    @on(Grid.Opened, "#news")
    def _open_hit(self, event: Grid.Opened) -> None:
        symbol, scan = event.row["symbol"], event.row["scan"]
        trail = self.hits.sheet.frame.filter(scan=scan)["symbol"].to_list()
        self.post_message(Go("instrument", symbol, "1d", scan=scan, trail=trail))

    @on(Grid.Opened, "#markets")
    def _open_market(self, event: Grid.Opened) -> None:
        self.post_message(Go("gaps", timeframe=event.row["timeframe"]))

    @on(Grid.Opened, "#checks")
    def _open_check(self, event: Grid.Opened) -> None:
        if self._status is None:
            return
        name = event.row["name"]
        first = _leading(self._status, name)
        if name in ("gaps", "quarantine"):
            self.post_message(Go(name))
        elif name == "doubts":
            texts = doubt_sentences(self._status.doubts)
            self.app.push_screen(
                PageDialog.of("Prices in doubt", "\n".join(texts) or "No prices are in doubt.")
            )
        elif name == "clock":
            self.app.push_screen(PageDialog.of("The clock is wrong", first["message"]))
        elif name == "incidents":
            self.post_message(Go("live"))
        elif name == "scheduler":
            jobs = table_of(self._status.jobs)
            self.app.push_screen(PageDialog("The scheduler's jobs, which `mdlake schedule` runs", jobs))
        elif name in ("lists", "tolerated"):
            self.app.push_screen(PageDialog(TOPICS[name], table_of(self._status.frames[name])))
        elif name == "stale" and first and not first["fetched"]:
            overdue = table_of(self._status.stale.select("symbol", "timeframe", "last", "due"))
            self.app.push_screen(
                PageDialog("Stale: import newer bars, or fetch them with `mdlake add SYMBOL`", overdue)
            )
        elif name == "stale":
            self.post_message(Go("gaps", first.get("symbol"), first.get("timeframe")))
        else:
            self.post_message(Go("runs", run=first.get("run"), tab=_RUN_TABS.get(name)))


def _summary(status: Status, name: str, found: list[Finding]) -> str:
    if name == "doubts" and found[1:]:
        return f"{symbols_in_doubt(status.doubts)}. Enter gives the causes."
    return "; ".join(each.text for each in found) or "none"


def _leading(status: Status, name: str) -> dict[str, Any]:
    """Return the most important row: a serious one if there is any, from the latest run."""
    rows = status.frames[name]
    ranked = rows.sort([by for by in ("serious", "run") if by in rows], descending=True, maintain_order=True)
    return ranked.row(0, named=True) if rows.height else {}


def _state(status: Status, name: str, found: list[Finding]) -> str:
    if name in status.troubles:
        return "!!"
    first = _leading(status, name)
    return "ok" if not found or first.get("status") == "done" or first.get("state") == "running" else "note"
