"""A price chart in the terminal: candles, overlays, volume and panes, as Rich text."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import date
from itertools import cycle

import polars as pl
from rich.text import Text

from mdlake.model.schemas import OHLCV
from mdlake.model.text import printable
from mdlake.prices.resample import aggregate_bars
from mdlake.render.canvas import (
    DOTS_ACROSS,
    DOTS_UP,
    DOWN,
    EIGHTHS,
    FAINT,
    PENS,
    UP,
    Canvas,
    Pen,
    Scale,
    known,
    stacked,
    time_axis,
    time_label,
)
from mdlake.render.cells import compact, price, rounded

_FRAME_ROWS = 3  # the time axis and the legend
_FEWEST_PRICE_ROWS, _FEWEST_PANE_ROWS = 6, 3
_CLOSES = Pen("bold", (1,))


def candles(
    bars: pl.DataFrame,
    width: int,
    height: int,
    *,
    overlays: Sequence[str] = (),
    panes: Sequence[str | Sequence[str]] = (),
    marks: Mapping[date, str] | None = None,
    volume: bool = True,
    log: bool = False,
    stride: int | None = None,
    cursor: int | None = None,
    axis: int | None = None,
) -> Text:
    """Draw the newest bars that fit, one in every `stride` columns, on a scale that fits their prices.

    With a stride of 1, a bar is a line from its low to its high with a tick at its close. With more, it is
    a candle, which is hollow if it rose. Bars that have no open are joined by a line through their closes.

    `bars` has `date` or `ts`, the prices, `volume`, and the columns named in `overlays` and `panes`. A list
    of names shares one pane. `marks` puts a letter under the first bar on or after a day. `cursor` is the
    position, among the bars shown, of one to draw a vertical line through and to read the lines at.
    `axis` fixes the width of the value axis.
    """
    if bars.is_empty():
        return stacked([Text("Nothing to draw.", FAINT)], width)
    axis = axis or axis_width(bars.tail(width))
    columns = max(width - axis, 1)
    stride = stride or (2 if 2 * bars.height <= columns else 1)
    shown = bars.tail(max(columns // stride, 1))
    letters = _letters(bars["date"], marks or {}, shown.height)
    groups = [[each] if isinstance(each, str) else list(each) for each in panes]
    rows = max(height - _FRAME_ROWS - (marks is not None), 1)
    traded = volume and bool(shown["volume"].fill_null(0).sum())
    price_rows, volume_rows, pane_rows, fitting = _share_rows(rows, traded, len(groups))

    chart = _Chart(shown, columns, axis, stride, cursor)
    drawn, legend = chart.prices(price_rows, overlays, log)
    if fitting < len(groups):
        legend = Text.assemble((f"No room for {len(groups) - fitting} of the panes  ", "yellow"), legend)
    if marks is not None:
        notes = Canvas(columns, 1)
        for at, letter in letters.items():
            notes.put(at * stride, 0, letter, "bold")
        drawn += notes.with_axis({})
    drawn += chart.volumes(volume_rows)
    for names in groups[:fitting]:
        drawn += chart.pane(pane_rows, names)
    times = shown["ts" if "ts" in shown.columns else "date"]
    labels = [label for each in times for label in [time_label(each)] * stride]
    legend = whole_entries(legend, width)
    return stacked([*drawn, *time_axis(labels[: len(labels) - stride + 1], columns), legend][:height], width)


def with_lines(bars: pl.DataFrame, lines: Iterable[pl.Series]) -> tuple[pl.DataFrame, list[str]]:
    """Add columns to draw, and return their names. One that is taken, such as `volume`, gains a space."""
    names: list[str] = []
    for line in lines:
        name = line.name
        while name in bars.columns:
            name += " "
        bars, names = bars.hstack([line.alias(name)]), [*names, name]
    return bars, names


def whole_entries(legend: Text, width: int) -> Text:
    """Cut a legend to `width` between two entries, because part of a number reads as another number."""
    if len(legend.plain.rstrip()) <= width:
        return legend
    return legend[: max(legend.plain.rfind("  ", 0, width), 0)].append(" …")


def axis_width(bars: pl.DataFrame) -> int:
    """Count the columns that the value axis needs, for prices that use all of their digits."""
    ends = bars.select(pl.min("close"), top=pl.max("close")).row(0)
    return 1 + max([6, *(len(price(each * 1.0123457)) for each in ends if known(each))])


def zoomed_out(bars: pl.DataFrame, size: int) -> pl.DataFrame:
    """Merge every `size` bars into one, counting back from the newest. Each is dated by its last bar."""
    if size == 1:
        return bars
    candle = ((pl.len() - 1 - pl.int_range(pl.len())) // size).alias("candle")
    return bars.group_by(candle, maintain_order=True).agg(*aggregate_bars(), pl.exclude(OHLCV).last())


def _share_rows(rows: int, volume: bool, panes: int) -> tuple[int, int, int, int]:
    """Return the rows for the prices, the volume and each pane, and how many panes there is room for."""
    pane_rows = max(rows // (panes + 4), _FEWEST_PANE_ROWS)
    panes = max(min(panes, (rows - _FEWEST_PRICE_ROWS) // pane_rows), 0)
    rows -= panes * pane_rows
    volume_rows = min(rows // 7, 4) if volume else 0
    return rows - volume_rows, volume_rows, pane_rows, panes


class _Chart:
    """The parts of a chart, which share their columns and their cursor."""

    def __init__(self, bars: pl.DataFrame, columns: int, axis: int, stride: int, cursor: int | None) -> None:
        self.bars, self.columns, self.axis, self.stride, self.cursor = bars, columns, axis, stride, cursor
        # The column of dots on which each bar's high and low lie.
        self.middles = [at * stride * DOTS_ACROSS + stride - 1 for at in range(bars.height)]
        self.prices_of_bars = bars.select("open", "high", "low", "close").rows()
        self.styles = [
            "" if not (known(first) and known(last)) else UP if last >= first else DOWN
            for first, _, _, last in self.prices_of_bars
        ]

    def prices(self, rows: int, overlays: Sequence[str], log: bool) -> tuple[list[Text], Text]:
        """Draw the candles over their overlays, and return them with their legend."""
        canvas, scale = self._canvas(rows), Scale.over(*self.prices_of_bars, log=log)
        legend = Text.assemble(("log scale  " * scale.log, "bold"))
        if log and not scale.log:
            legend.append("No log scale at or below zero  ", "yellow")
        legend.append(self._lines(canvas, scale, overlays))
        if not all(self.styles):
            closes = [
                None if style else bar[3] for bar, style in zip(self.prices_of_bars, self.styles, strict=True)
            ]
            canvas.plot(self.middles, closes, scale, _CLOSES)
            legend.append(f"{_CLOSES.sample} close  ")
        for middle, bar, style in zip(self.middles, self.prices_of_bars, self.styles, strict=True):
            heights = [scale.step(each, DOTS_UP * rows) if known(each) else None for each in bar]
            if style or (heights[1] is not None and heights[2] is not None):
                canvas.dots(_candle(middle, self.stride - 1, heights, style == UP), style)
        ticks, marked = scale.ticks(rows, None), None
        if known(close := self._value("close")):
            ticks[marked := scale.step(close, rows)] = price(close)
        return self._with_axis(canvas, ticks, marked), legend

    def volumes(self, rows: int) -> list[Text]:
        canvas, volumes = self._canvas(rows), self.bars["volume"].fill_null(0).to_list()
        busiest = max(volumes)
        for at, (volume, style) in enumerate(zip(volumes, self.styles, strict=True) if rows else ()):
            eighths = max(round(volume / busiest * 8 * rows), volume > 0)
            for row in range(-(-eighths // 8)):
                for column in range(max(self.stride - 1, 1)):
                    canvas.put(
                        at * self.stride + column, row, EIGHTHS[min(eighths - 8 * row, 8)], f"dim {style}"
                    )
        return canvas.with_axis({rows - 1: compact(busiest)})

    def pane(self, rows: int, names: Sequence[str]) -> list[Text]:
        """Draw lines on a scale of their own, under a rule that names them."""
        canvas, scale = self._canvas(rows - 1), Scale.over(*(self.bars[name] for name in names))
        if scale.low < 0 < scale.high:
            canvas.plot([0, DOTS_ACROSS * self.columns], [0, 0], scale, Pen(FAINT, (1, 0, 0, 0)))
        title = Text.assemble(("── ", FAINT), self._lines(canvas, scale, names))
        title = whole_entries(title, self.columns)
        title.truncate(self.columns)
        title.append("─" * (self.columns - title.cell_len) + "┤", FAINT)
        ends = {0: rounded(scale.low), rows - 2: rounded(scale.high)}
        return [title, *self._with_axis(canvas, ends)]

    def _lines(self, canvas: Canvas, scale: Scale, names: Sequence[str]) -> Text:
        """Draw columns as lines, the first on top, and return a legend with their values at the cursor."""
        pens, legend = list(zip(names, cycle(PENS))), Text()
        for name, pen in reversed(pens):
            canvas.plot(self.middles, self.bars[name].to_list(), scale, pen)
        for name, pen in pens:
            legend.append(f"{pen.sample} {printable(name).rstrip()} ", pen.style)
            if known(value := self._value(name)):
                # An overlay that is off the scale is not drawn, so say which way it lies.
                legend.append(rounded(value) + "↑" * (value > scale.high) + "↓" * (value < scale.low) + " ")
            legend.append(" ")
        return legend

    def _value(self, name: str) -> float | None:
        value: float | None = self.bars[name][-1 if self.cursor is None else self.cursor]
        return value

    def _canvas(self, rows: int) -> Canvas:
        canvas = Canvas(self.columns, rows)
        if self.cursor is not None:
            for row in range(rows):
                canvas.put(self.middles[self.cursor] // DOTS_ACROSS, row, "┊", FAINT)
        return canvas

    def _with_axis(self, canvas: Canvas, ticks: dict[int, str], marked: int | None = None) -> list[Text]:
        """Leave out a label that would be cut short, because part of a number reads as another number."""
        return canvas.with_axis({row: text * (len(text) < self.axis) for row, text in ticks.items()}, marked)


def _candle(middle: int, half: int, heights: Sequence[int | None], hollow: bool) -> list[tuple[int, int]]:
    """List the dots of a candle that reaches `half` dots to each side. `heights` are in OHLC order."""
    first, _, _, last = heights
    reached = [each for each in heights if each is not None]
    wick = range(min(reached), max(reached) + 1)
    if not half or first is None or last is None:
        return [(middle, y) for y in wick] + ([] if last is None else [(middle + 1, last)])
    bottom, top = sorted((first, last))
    body = [
        (x, y)
        for x in range(middle - half, middle + half + 1)
        for y in range(bottom, top + 1)
        if not hollow or abs(x - middle) == half or y in (bottom, top)
    ]
    return body + [(middle, y) for y in wick if not bottom <= y <= top]


def _letters(days: pl.Series, marks: Mapping[date, str], shown: int) -> dict[int, str]:
    hidden = len(days) - shown
    places = {days.search_sorted(day) - hidden: mark[:1] for day, mark in marks.items() if day >= days[0]}
    return {at: letter for at, letter in places.items() if 0 <= at < shown}
