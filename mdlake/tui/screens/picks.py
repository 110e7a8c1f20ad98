"""The Picks screen: the watchlist, and what became of past hits."""

from dataclasses import replace
from datetime import date
from functools import partial
from typing import ClassVar, cast

import polars as pl
from textual import on
from textual.app import ComposeResult

from mdlake.render.page import Drawing, prose
from mdlake.render.status import with_doubt_column
from mdlake.tui.session import Go, Keys, Session, key
from mdlake.tui.stocks import QUOTES, Pick, StockView, starred
from mdlake.tui.widgets.bars import Tabs
from mdlake.tui.widgets.chart import Chart
from mdlake.tui.widgets.dialogs import MUTED, Line
from mdlake.tui.widgets.grid import Grid

_WATCHLIST, _PAST_HITS, _BY_SCAN = "watchlist", "past hits", "by scan"
_NO_HITS = "No earlier hit is stored yet. Each refresh stores the hits of the saved scans."
_EMPTY = {
    _WATCHLIST: "The watchlist is empty. Press m on any instrument, or run `mdlake note SYMBOL TEXT`.",
    _PAST_HITS: _NO_HITS,
    _BY_SCAN: _NO_HITS,
}
_CAPTIONS = {
    _PAST_HITS: "The last 30 days' new hits, with returns from their close, dividends included.",
    _BY_SCAN: "The returns of the last 30 days' new hits. Enter lists a scan's hits.",
}
_LOOK = replace(
    QUOTES,
    key=("symbol", "scan", "date"),
    percent={*QUOTES.percent, "since", "return", "benchmark", "median", "mean", "excess"},
    shares={"rose"},
    meanings={
        "since": "the return from the close on which it was added",
        "benchmark": "the benchmark's return over the same days",
        "excess": "the mean return above the benchmark's",
    },
)
_NOTES_SHOWN = 2


class Picks(StockView):
    """This screen lists your watchlist with its notes, and the saved scans' recent hits with their returns
    since. A few weeks prove little about a scan: a study on the Scans screen covers all of its history.
    """

    NAME, AUTO_FOCUS = "picks", "#picks"
    BINDINGS: ClassVar[Keys] = [
        key("v", "turn", "Lists", "Next list: watchlist, past hits, past hits by scan"),
        key("n", "notes", "Notes", "Read all of this instrument's notes"),
    ]

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self.rows = Grid("picks", "", "Enter opens the chart, where n moves to the next row.", _LOOK)
        self.chart, self.caption, self.doubt = Chart("pick", "pane roomy"), Line(), Line()
        self.tabs: Tabs = Tabs(self.rows, list(_EMPTY), self._turned)
        self._scan: str | None = None  # the one whose past hits are listed, if not all
        self._listed: tuple[str, str | None] = "", None

    def panes(self) -> ComposeResult:
        yield from (self.rows, self.caption, self.chart, self.doubt)

    def picked(self) -> Pick | None:
        row = self.rows.current or {}
        return Pick(row["symbol"], scan=row.get("scan")) if "symbol" in row else None

    def load(self) -> None:
        tab, scan = self.tabs.chosen, self._scan

        def read() -> pl.DataFrame:
            if tab == _BY_SCAN:
                return self.session.digest().past_summary
            rows = self._watchlist() if tab == _WATCHLIST else self._past_hits(scan)
            return with_doubt_column(rows, self.session.doubts())

        def show(rows: pl.DataFrame) -> None:
            self.rows.show(rows, _EMPTY[tab], afresh=self._listed != (tab, scan))
            self._listed = tab, scan

        self.ask("picks", read, show, self.rows.tell)

    def _watchlist(self) -> pl.DataFrame:
        members = self.session.watchlist().select("symbol", added="first")
        quotes = self.session.digest().watchlist if members.height else pl.DataFrame()
        if quotes.is_empty():
            return pl.DataFrame(schema={"symbol": pl.String, "date": pl.Date})
        start = cast(date | None, members["added"].min()) or date.max
        bars = self.lake.bars(members["symbol"].to_list(), start=start)
        close = pl.col("close")
        since = (
            bars.select("symbol", "date", "close")
            .collect()
            .join(members, "symbol", maintain_order="left")
            .filter(pl.col("date") >= pl.col("added"))
            .group_by("symbol")
            .agg(since=close.last() / close.first() - 1)
        )
        notes = self.session.notes().group_by("symbol").agg(note=pl.last("text"))
        rows = (
            members.join(quotes, "symbol", "left").join(since, "symbol", "left").join(notes, "symbol", "left")
        )
        shown = "symbol close change relative_volume since added name note week month sector date".split()
        return rows.sort("added", "symbol", descending=[True, False], nulls_last=True).select(shown)

    def _past_hits(self, scan: str | None) -> pl.DataFrame:
        hits = self.session.digest().past_hits
        named = (hits.filter(scan=scan) if scan else hits).join(
            self.session.labels(), "symbol", "left", maintain_order="left"
        )
        shown = "symbol scan date return benchmark sessions close last name sector".split()
        return starred(named.select(shown), self.session.watched())

    def _turned(self) -> None:
        self._scan = None
        self.load()

    @on(Grid.Moved)
    def _follow(self) -> None:
        row = self.rows.current or {}
        symbol, tab = row.get("symbol"), self._listed[0]
        if tab == _BY_SCAN:
            self.show_recent_doubts(self.doubt)
        else:
            self.show_doubts(self.doubt, symbol)
        self.preview(self.chart, symbol, hit=row["date"] if tab == _PAST_HITS and row else None)
        self.ask(
            "notes", self.session.notes, lambda notes: self._caption(tab, notes.filter(symbol=symbol or ""))
        )

    def _caption(self, tab: str, notes: pl.DataFrame) -> None:
        if tab != _WATCHLIST:
            self.caption.say((_CAPTIONS.get(tab, "") if self.rows.current else "", MUTED))
            return
        newest = notes.tail(_NOTES_SHOWN).reverse().select("date", "text").rows()
        parts = [
            part
            for at, (day, text) in enumerate(newest)
            for part in (("\n" * bool(at) + f"{day}  ", MUTED), text)
        ]
        self.caption.say(
            *(parts or [("It has no note. Press m to write one." * bool(self.rows.current), MUTED)])
        )

    def on_resize(self) -> None:
        self.call_after_refresh(self._follow)

    @on(Grid.Opened)
    def _open(self, event: Grid.Opened) -> None:
        row, tab = event.row, self._listed[0]
        if tab == _BY_SCAN:
            self._scan = row["scan"]
            self.tabs.choose(_PAST_HITS)
            self.load()
        elif tab == _PAST_HITS:
            trail = self.rows.sheet.frame.filter(scan=row["scan"])["symbol"].unique(maintain_order=True)
            self.post_message(Go("instrument", row["symbol"], "1d", scan=row["scan"], trail=trail.to_list()))
        else:
            self.open_chart(self.rows, "the watchlist")

    def action_turn(self) -> None:
        self.tabs.turn()

    def action_notes(self) -> None:
        def read(symbol: str) -> Drawing:
            notes = self.lake.note(symbol).reverse().rows()
            return prose("\n".join(f"{day}  {text}" for _, day, text in notes) or "There is none yet.")

        if pick := self.require_pick():
            self.open_page(f"Notes on {pick.symbol}", partial(read, pick.symbol))
