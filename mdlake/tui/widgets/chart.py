"""A candlestick chart with a cursor, zoom and pan, and a plain figure that fills its pane."""

from collections.abc import Callable, Sequence
from datetime import date
from typing import ClassVar

import polars as pl
from rich.text import Text
from textual import events
from textual.content import Content
from textual.widget import Widget

from mdlake.model.schemas import OHLCV
from mdlake.model.text import printable
from mdlake.render.candles import axis_width, candles, whole_entries, zoomed_out
from mdlake.render.cells import compact, figure, price
from mdlake.tui.session import Keys, Row, key
from mdlake.tui.widgets.dialogs import titled

# If a candle has several marks, the one listed last is shown.
LETTERS = {
    "hit": "•",
    "dividend": "D",
    "gap": "G",
    "factor": "F",
    "split": "S",
    "note": "N",
    "buy": "▲",
    "sell": "▼",
}
# For each zoom level: screen columns per candle, and bars per candle.
_ZOOMS = [(3, 1), (2, 1), (1, 1), (1, 2), (1, 5), (1, 10), (1, 20), (1, 50), (1, 100)]
_NO_MARKS = pl.DataFrame(schema={"date": pl.Date, "kind": pl.String, "detail": pl.String})
_NONE_PLACED = _NO_MARKS.with_columns(candle=pl.lit(0))


class Figure(Widget):
    """A pane that is filled by a function of its width and height."""

    ALLOW_SELECT = False

    def __init__(self, id: str) -> None:
        super().__init__(id=id, classes="pane")
        self.show(None, "Loading…")

    def show(self, draw: Callable[[int, int], Text] | None, message: str = "") -> None:
        self._draw, self._message = draw, message
        self.refresh()

    def render(self) -> Text:
        return self._draw(*self.size) if self._draw else Text(printable(self._message), "dim")


class Chart(Widget, can_focus=True):
    help = (
        "Rising candles are hollow. Zoomed out, a bar runs from its low to its high, with a tick at its "
        "close. The top and bottom lines describe the bar at the cursor."
    )
    ALLOW_SELECT = False
    BINDINGS: ClassVar[Keys] = [
        key("left,h", "move(-1)", "Earlier candle", show=False),
        key("right,l", "move(1)", "Later candle", show=False),
        key("pageup,shift+left,H", "pan(-1)", "Pan to earlier bars", show=False),
        key("pagedown,shift+right,L", "pan(1)", "Pan to later bars", show=False),
        key("g,home", "first", "Oldest bar", show=False),
        key("G,end", "last", "Newest bar", show=False),
        key("plus,equals_sign,up,k", "zoom(-1)", "In", "Zoom in"),
        key("minus,down,j", "zoom(1)", "Out", "Zoom out"),
    ]

    def __init__(self, id: str, classes: str = "pane") -> None:
        super().__init__(id=id, classes=classes)
        self.bars, self.message, self.logarithmic = pl.DataFrame(), "", False
        self.marks: pl.DataFrame | None = None
        self.overlays: Sequence[str] = ()
        self.panes: Sequence[Sequence[str]] = ()
        self._zoom, self._axis = 2, 0
        self._cursor = self._edge = 0  # in candles before the newest; the edge is the last one shown

    def show(
        self,
        title: str,
        bars: pl.DataFrame,
        message: str = "",
        *,
        overlays: Sequence[str] = (),
        panes: Sequence[Sequence[str]] = (),
        keep_place: bool = False,
    ) -> None:
        """Show bars, or `message` if there are none. `overlays` and `panes` name columns of theirs."""
        titled(self, title)
        self.bars, self.message, self.overlays, self.panes = bars, message, overlays, panes
        self._axis = axis_width(bars) if bars.height else 0
        if not keep_place:
            self._cursor, self._edge, self.marks = 0, 0, None
        self.action_move(0)

    def mark(self, marks: pl.DataFrame = _NO_MARKS) -> None:
        """Mark the `date, kind, detail` of events under the candles. With none, only keep their row free."""
        self.marks = marks
        self.action_move(0)

    def go_to(self, day: date) -> None:
        if self.bars.height:
            self._cursor = int((self.bars["date"] > day).sum()) // _ZOOMS[self._zoom][1]
            self._edge = self._cursor - self._room // 4
            self.action_move(0)

    @property
    def _room(self) -> int:
        """Count the candles that fit beside the widest price labels."""
        return max((self.size.width - self._axis) // _ZOOMS[self._zoom][0], 1)

    @property
    def _count(self) -> int:
        return -(-self.bars.height // _ZOOMS[self._zoom][1])

    def render(self) -> Text:
        if self.bars.is_empty() or self.size.height < 5:
            return Text(printable(self.message if self.bars.is_empty() else "No room for a chart."), "dim")
        self._clamp()
        shown, (width, height) = self._candles(), self.size
        at = shown.height - 1 - (self._cursor - self._edge)
        marks, times = self._placed(shown), shown["ts" if "ts" in shown else "date"]
        letters = {times[candle]: LETTERS[kind] for candle, kind in marks.select("candle", "kind").rows()}
        drawn = candles(
            shown.with_columns(date=times),
            width,
            height - 1,
            overlays=self.overlays,
            panes=self.panes,
            marks=None if self.marks is None else letters,
            log=self.logarithmic,
            axis=self._axis,
            stride=_ZOOMS[self._zoom][0],
            cursor=at if self._cursor else None,
        )
        *rows, legend = drawn.split()
        each = _ZOOMS[self._zoom][1]
        legend.append(
            "".join(f"  {LETTERS[kind]} {kind}" for kind in LETTERS if kind in marks["kind"]), "dim"
        )
        footer = Text.assemble((f"{each} bars per candle  " * (each > 1), "bold"), legend)
        footer = whole_entries(footer, width)
        return Text("\n").join([self._readout(shown.row(at, named=True)), *rows, footer])

    def _span(self) -> tuple[int, int]:
        """Return the range of the bars that are in view."""
        each = _ZOOMS[self._zoom][1]
        end = self.bars.height - self._edge * each
        return max(end - self._room * each, 0), end

    def _candles(self) -> pl.DataFrame:
        """Merge the bars in view into candles. `bar` is the row number of each candle's last bar."""
        return zoomed_out(self.bars.with_row_index("bar")[slice(*self._span())], _ZOOMS[self._zoom][1])

    def _placed(self, shown: pl.DataFrame) -> pl.DataFrame:
        """Put each mark on the first bar on or after its day, or on the intraday bar that covers its time."""
        if self.marks is None or self.marks.is_empty():
            return _NONE_PLACED
        marks, (start, end) = self.marks.filter(pl.col("date") >= self.bars["date"][0]), self._span()
        bar = self.bars["date"].search_sorted(marks["date"]).cast(pl.Int64)
        if "ts" in self.bars and "ts" in marks:
            opened = self.bars["ts"].dt.epoch().search_sorted(marks["ts"].dt.epoch(), "right")
            timed = marks["ts"].is_not_null() & (bar < self.bars.height)
            bar = (opened.cast(pl.Int64) - 1).zip_with(timed, bar)
        marks = marks.with_columns(candle=shown["bar"].cast(pl.Int64).search_sorted(bar))
        return marks.filter((bar >= start) & (bar < end)).sort(pl.col("kind").cast(pl.Enum(list(LETTERS))))

    def _marks_at_cursor(self) -> str:
        if self.marks is None or self.marks.is_empty() or self.bars.is_empty():
            return ""
        shown = self._candles()
        here = self._placed(shown).filter(candle=shown.height - 1 - (self._cursor - self._edge))
        found = here.select("kind", "detail").unique(maintain_order=True).reverse().rows()
        return " ".join(
            printable(" · ".join(f"{LETTERS[kind]} {kind} {text}" for kind, text in found)).split()
        )

    def _readout(self, bar: Row) -> Text:
        line = Text(f"{bar['ts']:%Y-%m-%d %H:%M %Z}" if "ts" in bar else str(bar["date"]))
        line.stylize("bold")
        for name in OHLCV:
            if (number := bar[name]) is not None:
                shown = (
                    price(number)
                    if name != "volume"
                    else compact(number, 4)
                    if number >= 1e6
                    else figure(number)
                )
                value = Text.assemble((f"  {name[0].upper()} ", "dim"), shown)
                if len(line) + len(value) <= self.size.width:
                    line.append(value)
        return line

    def _clamp(self) -> None:
        self._cursor = max(min(self._cursor, self._count - 1), 0)
        edge = min(max(self._edge, self._cursor - self._room + 1), self._cursor, self._count - self._room)
        self._edge = max(edge, 0)

    def action_move(self, steps: int) -> None:
        self._cursor -= steps
        self._clamp()
        self.border_subtitle = Content.styled(self._marks_at_cursor(), "$warning")
        self.refresh()

    def action_pan(self, pages: float) -> None:
        steps = round(pages * self._room / 2)
        self._edge -= steps
        self.action_move(steps)

    def action_first(self) -> None:
        self.action_move(-self._count)

    def action_last(self) -> None:
        self.action_move(self._count)

    def action_zoom(self, step: int) -> None:
        if 0 <= self._zoom + step < len(_ZOOMS) and (step < 0 or self._count > self._room):
            before, after = _ZOOMS[self._zoom][1], _ZOOMS[self._zoom + step][1]
            self._cursor, self._edge = self._cursor * before // after, self._edge * before // after
            self._zoom += step
            self.action_move(0)

    def on_click(self, event: events.Click) -> None:
        if spot := event.get_content_offset(self):
            shown = min(self._room, self._count)
            self._cursor = self._edge + max(shown - 1 - spot.x // _ZOOMS[self._zoom][0], 0)
            self.action_move(0)

    def on_mouse_scroll_up(self) -> None:
        self.action_pan(-0.2)

    def on_mouse_scroll_down(self) -> None:
        self.action_pan(0.2)
