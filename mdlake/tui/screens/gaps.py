"""The Gaps screen."""

from collections import defaultdict
from functools import partial
from typing import ClassVar, cast

import polars as pl
from textual import on
from textual.app import ComposeResult

from mdlake.render.charts import COVERED, Timeline
from mdlake.render.gaps import gap_edges
from mdlake.tui.session import NO_BARS, Go, Keys, Session, after, key
from mdlake.tui.view import View, timeframes_of
from mdlake.tui.widgets.dialogs import MUTED, Line, titled
from mdlake.tui.widgets.grid import Grid
from mdlake.tui.widgets.table import Look

# If several gaps share a column, the state listed last is shown.
_GLYPHS = {"too old": "t", "empty at the provider": "e", "quarantined": "q", "open": "?", "failed": "x"}
_LEGEND = f"{COVERED} stored  x failed  ? open  q quarantined  e empty at provider  t too old"


class Gaps(View):
    """This screen shows which bars are missing, and why. The map has a line for each instrument, and those
    with the newest gaps come first.
    """

    NAME, AUTO_FOCUS = "gaps", "#coverage"
    BINDINGS: ClassVar[Keys] = [
        key("f", "fill", "Fill", "Fetch this instrument's gaps again"),
        key("F", "fill_all", "Fill all", "Fetch every gap that is open or failed"),
        key("t", "map_timeframe", "Timeframe", "Show the next timeframe"),
    ]

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self.map = Grid("coverage", "Coverage", "Enter moves to the instrument's gaps.", Look(("symbol",)))
        self.gaps = Grid(
            "gaps",
            "Gaps",
            "Enter opens the chart at the gap, or the quarantined row.",
            Look(("symbol", "timeframe", "first"), hidden={"first_date"}),
        )
        self.legend, self.timeframe = Line(), "1d"
        self._series = self._missing = pl.DataFrame()
        self._wanted: str | None = None

    def panes(self) -> ComposeResult:
        yield from (self.map, self.legend, self.gaps)

    def prepare(self, go: Go) -> None:
        self.timeframe, self._wanted = go.timeframe or self.timeframe, go.symbol
        self.map.seek(symbol=go.symbol)

    def load(self) -> None:
        def read() -> tuple[pl.DataFrame, pl.DataFrame]:
            return self.coverage(), self.lake.gaps(state=list(_GLYPHS))

        self.ask("gaps", read, self._take, self.map.tell)

    def _take(self, found: tuple[pl.DataFrame, pl.DataFrame]) -> None:
        self._series, self._missing = found
        if self._timeframes and self.timeframe not in self._timeframes:
            self.timeframe = self._timeframes[-1]
        self._draw()
        if self._wanted and self._wanted != (self.map.current or {}).get("symbol"):
            self.tell(f"{self._wanted} has no {self.timeframe} bars at all. On Runs, t retries what failed.")
        self._wanted = None

    @property
    def _timeframes(self) -> list[str]:
        return timeframes_of(self._series)

    def on_resize(self) -> None:
        if self._series.width:
            self._draw()

    def _draw(self) -> None:
        series, missing = (rows.filter(timeframe=self.timeframe) for rows in (self._series, self._missing))
        if series.is_empty():
            self.map.tell(NO_BARS)
            return
        totals = missing.group_by("symbol").agg(missing=pl.sum("bars"), newest=pl.max("last_date"))
        rows = series.join(totals, "symbol", "left").sort(
            "newest", "symbol", descending=[True, False], nulls_last=True
        )
        first, last = rows.select(pl.min("first"), pl.max_horizontal("last", "newest").max()).row(0)
        taken = max(cast(int, rows["symbol"].str.len_chars().max()), 6) + 17
        timeline = Timeline(first, last, max(self.size.width - taken, 22))
        marks = defaultdict(list)
        ordered = missing.sort(pl.col("state").cast(pl.Enum(list(_GLYPHS))))
        for symbol, start, end, state in ordered.select("symbol", "first_date", "last_date", "state").rows():
            marks[symbol].append((start, end, _GLYPHS[state]))
        strips = [
            timeline.strip(start, end, marks[symbol])
            for symbol, start, end in rows["symbol", "first", "last"].rows()
        ]
        self.map.sheet.look = Look(("symbol",), drawn={timeline.ruler()})
        self.map.show(rows.select("symbol", "missing", pl.Series(timeline.ruler(), strips)))
        titled(self.map, f"Coverage of {self.timeframe} bars: {totals.height:,} of {rows.height:,} have gaps")
        self.legend.say((_LEGEND, MUTED))

    @on(Grid.Moved, "#coverage")
    def _follow(self) -> None:
        if not (row := self.map.current):
            self.gaps.tell("")
            return
        own = self._missing.filter(symbol=row["symbol"], timeframe=self.timeframe).reverse()
        titled(self.gaps, f"Gaps of {row['symbol']}")
        self.gaps.show(
            own.select("symbol", *gap_edges(own), "bars", "state", "cause", "first_date"),
            f"{row['symbol']} has no gap in its {self.timeframe} bars.",
        )

    @on(Grid.Opened, "#coverage")
    def _enter(self, event: Grid.Opened) -> None:
        if self.gaps.current:
            self.gaps.focus()
        else:
            self.post_message(Go("instrument", event.row["symbol"], self.timeframe))

    @on(Grid.Opened, "#gaps")
    def _open(self, event: Grid.Opened) -> None:
        screen = "quarantine" if event.row["state"] == "quarantined" else "instrument"
        self.post_message(Go(screen, event.row["symbol"], self.timeframe, event.row["first_date"]))

    def action_map_timeframe(self) -> None:
        if self._timeframes:
            self.timeframe = after(self._timeframes, self.timeframe)
            self._draw()

    def action_fill(self) -> None:
        if row := self.map.current:
            job = partial(self.lake.fill_gaps, row["symbol"], self.timeframe, again=True)
            self.start(f"Fill the gaps of {row['symbol']}", job)

    def action_fill_all(self) -> None:
        self.start("Fill all gaps", self.lake.fill_gaps)
