"""What the screens that list instruments share: the preview, the watchlist key and the browser key."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import date
from functools import partial
from typing import ClassVar

import polars as pl

from mdlake.render.status import symbols_in_doubt
from mdlake.tui.expressions import short_heading
from mdlake.tui.indicators import Indicators
from mdlake.tui.session import WATCHLIST, Go, Keys, key
from mdlake.tui.view import View
from mdlake.tui.widgets.chart import Chart
from mdlake.tui.widgets.dialogs import Line, Prompt
from mdlake.tui.widgets.grid import Grid
from mdlake.tui.widgets.table import Look

STAR = "★"
# The longer names of GICS and of Yahoo. Cut short, several of them would look alike.
_SHORT_SECTORS = {
    "Basic Materials": "Materials",
    "Communication Services": "Comms",
    "Consumer Cyclical": "Cyclical",
    "Consumer Defensive": "Defensive",
    "Consumer Discretionary": "Cons disc",
    "Consumer Staples": "Staples",
    "Financial Services": "Finance",
    "Financials": "Finance",
    "Health Care": "Health",
    "Healthcare": "Health",
    "Industrials": "Industry",
    "Information Technology": "Tech",
    "Real Estate": "Real est",
    "Technology": "Tech",
}
QUOTES = Look(
    ("symbol",),
    hidden={"market"},
    percent={"change", "week", "month"},
    shares={"above_50"},
    drawn={STAR},
    rounded=True,
    abbreviations={"sector": _SHORT_SECTORS},
    widest={"name": 20, "sector": 16, "note": 36},
)
_AVERAGES = Indicators().overlays
_PREVIEW_BARS = 750


@dataclass(frozen=True)
class Pick:
    """The instrument at the cursor."""

    symbol: str
    timeframe: str = "1d"
    scan: str | None = None  # the scan that found it
    adjusted: bool = True


class StockView(View):
    BINDINGS: ClassVar[Keys] = [
        key("m", "watch", "Watch", "Put it on the watchlist, with a dated note"),
        key("B", "browser", "Browser", "Open its full chart in the browser"),
        key("M", "unwatch", "Unwatch", "Take it off the watchlist, and keep its notes", show=False),
    ]

    def picked(self) -> Pick | None:
        raise NotImplementedError

    def preview(
        self,
        chart: Chart,
        symbol: str | None,
        end: date | None = None,
        timeframe: str = "1d",
        hit: date | None = None,
    ) -> None:
        """Chart an instrument with its averages, if the window has room. The day of a `hit` is marked."""
        if not (symbol and chart.display):
            self.ask("preview", pl.DataFrame, partial(chart.show, ""))
            return

        def read() -> pl.DataFrame:
            found = self.lake.show(
                symbol, timeframe, bars=_PREVIEW_BARS, end=end, overlays=_AVERAGES, details=False
            )
            return found.candles.hstack(found.overlays.rename(short_heading))

        title, names = f"{symbol} · {timeframe} · adjusted", [short_heading(each) for each in _AVERAGES]

        def show(bars: pl.DataFrame) -> None:
            chart.show(title, bars, overlays=names)
            if hit:
                chart.mark(pl.DataFrame({"date": [hit], "kind": "hit", "detail": ""}))

        self.ask("preview", read, show, partial(chart.show, title, pl.DataFrame()))

    def show_recent_doubts(self, line: Line) -> None:
        """Name the instruments in doubt, for figures that sum up many and so cannot mark them."""

        def show(doubts: pl.DataFrame) -> None:
            text = f"In doubt: the prices of {symbols_in_doubt(doubts)}. Overview says why."
            line.say((text * bool(doubts.height), "$warning"))

        self.ask(line.id or "doubts", lambda: self.session.digest().doubts, show, line.say)

    def open_chart(self, grid: Grid, source: str) -> None:
        """Open the instrument at a table's cursor, so that the next key steps through that table."""
        if row := grid.current:
            self.post_message(
                Go("instrument", row["symbol"], "1d", trail=grid.values("symbol"), source=source)
            )

    def action_watch(self) -> None:
        if not (pick := self.require_pick()):
            return

        def write(text: str) -> None:
            work = partial(self.lake.note, pick.symbol, text)
            self.ask(
                f"note {pick.symbol}", work, lambda _: self.changed(f"{pick.symbol} is on the watchlist.")
            )

        question = "Write a note, which gets today's date, or leave it empty."
        Prompt(f"Watch {pick.symbol}", question, f"Hit of {pick.scan}" if pick.scan else "").open(
            self.app, write
        )

    def action_unwatch(self) -> None:
        if not (pick := self.require_pick()):
            return

        def remove() -> str:
            if pick.symbol not in self.session.watched():
                return f"{pick.symbol} is not on the watchlist."
            self.lake.remove_members(WATCHLIST, pick.symbol)
            return f"{pick.symbol} is off the watchlist. Its notes are kept."

        self.ask(f"note {pick.symbol}", remove, self.changed)

    def action_browser(self) -> None:
        if not (pick := self.require_pick()):
            return
        drawn = self.session.indicators
        show = partial(self.lake.show, pick.symbol, pick.timeframe, adjusted=pick.adjusted)
        self.open_in_browser(lambda: show(overlays=drawn.overlays, panes=drawn.in_panes))

    def require_pick(self) -> Pick | None:
        if not (pick := self.picked()):
            self.tell("Move the cursor to an instrument first.")
        return pick


def starred(rows: pl.DataFrame, watched: Collection[str]) -> pl.DataFrame:
    """Add a column after `symbol` that marks the instruments on the watchlist, if any is."""
    stars = pl.Series(STAR, [STAR * (symbol in watched) for symbol in rows["symbol"]], pl.String)
    return rows.clone().insert_column(rows.columns.index("symbol") + 1, stars) if STAR in stars else rows
