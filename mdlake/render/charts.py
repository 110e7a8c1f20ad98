"""Terminal charts as Rich text: candles, lines, bars, intervals, sparklines and coverage timelines."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime
from itertools import cycle, groupby, pairwise
from typing import TypeGuard

import polars as pl
from rich.cells import cell_len, set_cell_size
from rich.text import Text

from mdlake.model.schemas import OHLCV
from mdlake.prices.resample import aggregate_bars

Values = Sequence[float | None]
Label = Callable[[float], str]
UP, DOWN, FAINT = "green", "red", "dim"
_BLANK = (" ", "")
COVERED = "─"
EIGHTHS = " ▁▂▃▄▅▆▇█"
Estimate = tuple[float | None, float | None, float | None]  # low, middle, high
_RISING, _FALLING, _CLOSE_ALONE, _BAND = "║", "┃", "━", "╌"
_OVERLAYS = [("·", "blue"), ("∘", "cyan"), ("+", "magenta"), ("~", "")]
_BRAILLE = [(0x40, 0x04, 0x02, 0x01), (0x80, 0x20, 0x10, 0x08)]  # each column's dots, from the bottom up
_FRAME_ROWS = 3  # the time axis and the legend
_NOTHING = "Nothing to draw."


def candles(
    bars: pl.DataFrame,
    width: int,
    height: int,
    *,
    overlays: Sequence[str] = (),
    marks: Mapping[date, str] | None = None,
    volume: bool = True,
    stride: int | None = None,
    cursor: int | None = None,
) -> Text:
    """Draw the newest bars that fit, one in every `stride` columns. Rising candles are hollow.

    `bars` has `date` or `ts`, the prices, `volume` and the columns named in `overlays`. A bar with no open
    is drawn as a dash at its close. `marks` puts a letter under the first bar on or after a day. `cursor`
    is the position, among the bars shown, of one to draw a vertical line through.
    """
    if bars.is_empty():
        return stacked([Text(_NOTHING, FAINT)], width)
    extremes = ["low", "high", "close", *overlays]
    rough = Scale.over(*bars.tail(width).select(extremes)).ticks(4 * height, None)
    columns = max(width - 1 - max([5, *map(len, rough.values())]), 1)
    stride = stride or (2 if 2 * bars.height <= columns else 1)
    shown = bars.tail(-(-columns // stride))
    letters = _letters(bars["date"], marks or {}, shown.height)
    volume_rows = height // 7 if volume and shown["volume"].fill_null(0).sum() else 0
    canvas = Canvas(columns, max(height - _FRAME_ROWS - volume_rows - bool(letters), 1))
    scale, legend = Scale.over(*shown.select(extremes)), Text()
    for row in range(0 if cursor is None else canvas.height):
        canvas.put((cursor or 0) * stride, row, "┊", FAINT)
    if shown["open"].count():
        legend.append(f"{_RISING} up  ", UP).append(f"{_FALLING} down  ", DOWN)
    if shown["open"].has_nulls():
        legend.append(f"{_CLOSE_ALONE} close  ")
    for name, (glyph, style) in zip(overlays, cycle(_OVERLAYS)):
        legend.append(f"{glyph} {name}  ", style)
        for at, value in enumerate(shown[name]):
            if known(value):
                canvas.put(at * stride, scale.step(value, canvas.height), glyph, style)

    volumes, notes = Canvas(columns, volume_rows), Canvas(columns, bool(letters))
    busiest = max(shown["volume"].fill_null(0)) if volume_rows else 0
    for at, bar in enumerate(shown.iter_rows(named=True)):
        style = _candle(canvas, at * stride, scale, bar)
        for row in range(volume_rows):
            eighths = round((bar["volume"] or 0) / busiest * 8 * volume_rows) - 8 * row
            volumes.put(at * stride, row, EIGHTHS[max(min(eighths, 8), 0)], f"{FAINT} {style}")
        notes.put(at * stride, 0, letters.get(at, " "), "bold")
    labels = [
        _time_label(each) for each in shown["ts" if "ts" in shown.columns else "date"] for _ in range(stride)
    ]
    rows = [
        *canvas.with_axis(scale.ticks(canvas.height, None)),
        *notes.with_axis({}),
        *volumes.with_axis({volume_rows - 1: _rounded(busiest)}),
        *time_axis(labels[: len(labels) - stride + 1], columns),
    ]
    return stacked([*rows, legend][:height], width)


def zoomed_out(bars: pl.DataFrame, size: int) -> pl.DataFrame:
    """Merge every `size` bars into one, counting back from the newest. Each is dated by its last bar."""
    candle = ((pl.len() - 1 - pl.int_range(pl.len())) // size).alias("candle")
    return bars.group_by(candle, maintain_order=True).agg(*aggregate_bars(), pl.exclude(OHLCV).last())


def lines(
    times: Sequence[date],
    series: Mapping[str, Values],
    width: int,
    height: int,
    *,
    band: tuple[str, Values, Values] | None = None,
    label: Label | None = None,
) -> Text:
    """Draw each series across the whole width. `band` is a name, a lower series and an upper series."""
    if not len(times):
        return stacked([Text(_NOTHING, FAINT)], width)
    rows = max(height - _FRAME_ROWS, 1)
    scale = Scale.over(*series.values(), *(band[1:] if band else ()))
    ticks = scale.ticks(rows, label)
    canvas = Canvas(max(width - 1 - max([5, *map(len, ticks.values())]), 1), rows)
    nearest = [round(at * (len(times) - 1) / max(canvas.width - 1, 1)) for at in range(canvas.width)]
    (leading, leading_values), *others = series.items()
    legend = Text(f"⠒⠒ {leading}  ")
    if band:
        legend.append(f"{_BAND} {band[0]}  ", FAINT)
        for column, at in enumerate(nearest):
            for edge in filter(known, (band[1][at], band[2][at])):
                canvas.put(column, scale.step(edge, rows), _BAND, FAINT)
    for (name, values), (glyph, style) in zip(others, cycle(_OVERLAYS)):
        legend.append(f"{glyph} {name}  ", style)
        for column, at in enumerate(nearest):
            if known(value := values[at]):
                canvas.put(column, scale.step(value, rows), glyph, style)
    _trace(canvas, scale, leading_values)
    axis = time_axis([_time_label(times[at]) for at in nearest], canvas.width)
    return stacked([*canvas.with_axis(ticks), *axis, legend][:height], width)


def bars(values: Mapping[str, float | None], width: int, label: Label = "{:,.4g}".format) -> Text:
    """Draw each value as a bar to the left or right of a zero line."""
    captions = [label(value) if known(value) else "" for value in values.values()]
    canvas, scale, zero = _rows_around_zero(list(values), captions, width, list(values.values()))
    for row, value in enumerate(reversed(list(values.values()))):
        if known(value) and value:
            end = scale.step(value, canvas.width)
            for column in range(zero + 1, end + 1) if value > 0 else range(end, zero):
                canvas.put(column, row, "■", UP if value > 0 else DOWN)
    return _captioned(list(values), captions, canvas, width)


def intervals(estimates: Mapping[str, Estimate], width: int, label: Label = "{:,.4g}".format) -> Text:
    """Draw each estimate inside its interval. The dot is filled if the interval excludes zero."""
    captions = [_interval_text(*estimate, label) for estimate in estimates.values()]
    every = [value for estimate in estimates.values() for value in estimate]
    canvas, scale, zero = _rows_around_zero(list(estimates), captions, width, every)
    for row, (low, middle, high) in enumerate(reversed(list(estimates.values()))):
        style = ""
        if known(low) and known(high):
            style = UP if low > 0 else DOWN if high < 0 else ""
            left, right = scale.step(low, canvas.width), scale.step(high, canvas.width)
            for column in range(left, right + 1):
                glyph = "├" if column == left else "┤" if column == right else "┼" if column == zero else "─"
                canvas.put(column, row, glyph, style)
        if known(middle):
            canvas.put(scale.step(middle, canvas.width), row, "●" if style else "○", style)
    return _captioned(list(estimates), captions, canvas, width)


def sparkline(values: Values, width: int, levels: int = 8) -> Text:
    """Draw values on one line. A longer series is sampled evenly, and always ends on its last value."""
    count = min(len(values), width)
    sampled = [values[(at + 1) * len(values) // count - 1] for at in range(count)]
    scale = Scale.over(sampled)
    return Text("".join(EIGHTHS[scale.step(value, levels) + 1] if known(value) else " " for value in sampled))


@dataclass(frozen=True)
class Timeline:
    """The days from `first` through `last`, across `width` columns."""

    first: date
    last: date
    width: int

    def strip(self, first: date | None, last: date | None, gaps: Iterable[tuple[date, date, str]]) -> str:
        """Draw a line over the dates, with a glyph for each gap. Even one missing day takes a column."""
        cells = [" "] * self.width
        for start, end, glyph in [*([(first, last, COVERED)] if first and last else []), *gaps]:
            left, right = self._column(start), self._column(end) + 1
            cells[left:right] = glyph * (right - left)
        return "".join(cells)

    def ruler(self) -> str:
        """Label the columns with dates. Each starts at its column, but the last ends at its column."""
        days, count = (self.last - self.first).days + 1, max(self.width // 22, 1)
        step = (self.width - 10) // count
        marks = (self.first.toordinal() + days * at * step // self.width for at in range(count))
        names = "".join(str(date.fromordinal(mark)).ljust(step) for mark in marks)
        return names.ljust(self.width - 10) + str(self.last)

    def _column(self, day: date) -> int:
        share = (day - self.first).days / max((self.last - self.first).days, 1)
        return max(min(int(share * self.width), self.width - 1), 0)


@dataclass(frozen=True)
class Scale:
    low: float
    high: float

    @classmethod
    def over(cls, *series: Iterable[float | None]) -> "Scale":
        found = [value for values in series for value in values if known(value)] or [0.0]
        low, high = min(found), max(found)
        margin = 0 if high > low else abs(high) / 100 or 1
        return cls(low - margin, high + margin)

    def step(self, value: float, steps: int) -> int:
        """Split the scale into `steps` equal parts, and return the index of the one that holds `value`."""
        return max(min(int((value - self.low) / (self.high - self.low) * steps), steps - 1), 0)

    def ticks(self, rows: int, label: Label | None) -> dict[int, str]:
        """Choose round values to label, about one in every three rows, and return them by row."""
        least = (self.high - self.low) / max(rows / 2.2, 2)
        power = math.floor(math.log10(least))
        gap = next(size for factor in (1, 2, 5, 10) if (size := factor * 10.0**power) >= least)
        decimals = max(-math.floor(math.log10(gap) + 1e-9), 0)
        values = [gap * count for count in range(math.ceil(self.low / gap), math.floor(self.high / gap) + 1)]
        return {self.step(at, rows): label(at) if label else f"{at:,.{decimals}f}" for at in values}


class Canvas:
    """A grid of styled characters. Row 0 is at the bottom."""

    def __init__(self, width: int, height: int) -> None:
        self.width, self.height = width, height
        self._cells = [[_BLANK] * width for _ in range(height)]

    def put(self, column: int, row: int, glyph: str, style: str = "") -> None:
        if 0 <= column < self.width and 0 <= row < self.height:
            self._cells[row][column] = (glyph, style)

    def rows(self) -> list[Text]:
        """Return the rows from top to bottom."""
        return [
            Text.assemble(*((glyph * len(list(run)), style) for (glyph, style), run in groupby(cells)))
            for cells in reversed(self._cells)
        ]

    def with_axis(self, ticks: dict[int, str]) -> list[Text]:
        """Return the rows with a value axis on the right, beside the newest data."""
        return [
            row.append(f"┤{ticks[at]}" if at in ticks else "│", FAINT)
            for at, row in zip(reversed(range(self.height)), self.rows(), strict=True)
        ]


def known(value: float | None) -> TypeGuard[float]:
    return value is not None and math.isfinite(value)


def stacked(rows: Iterable[Text], width: int) -> Text:
    cut = list(rows)
    for row in cut:
        row.truncate(width, overflow="crop")
        row.rstrip()
    return Text("\n", no_wrap=True, overflow="crop").join(cut)


def time_axis(labels: Sequence[str], width: int) -> list[Text]:
    """Draw the axis and its labels, from one label for each column. The last column is always labelled."""
    size = max(map(len, labels))
    rule, names = ["─"] * width, [" "] * (width + size)
    for column in range(len(labels) - 1, -1, -(size + 6)):
        if (start := column - size // 2) >= 0 or column == len(labels) - 1:
            rule[column], start = "┬", max(start, 0)
            names[start : start + size] = labels[column].ljust(size)
    return [Text("".join(rule) + "┘", FAINT), Text("".join(names), FAINT)]


def _interval_text(low: float | None, middle: float | None, high: float | None, label: Label) -> str:
    if not known(middle):
        return ""
    return label(middle) + (f" ({label(low)} to {label(high)})" if known(low) and known(high) else "")


def _rows_around_zero(
    names: Sequence[str], captions: Sequence[str], width: int, values: Values
) -> tuple[Canvas, Scale, int]:
    canvas = Canvas(max(width - _widest(names) - _widest(captions) - 4, 1), len(names))
    scale = Scale.over(values, [0.0])
    zero = scale.step(0, canvas.width)
    for row in range(canvas.height):
        canvas.put(zero, row, "│", FAINT)
    return canvas, scale, zero


def _captioned(names: Sequence[str], captions: Sequence[str], canvas: Canvas, width: int) -> Text:
    rows = [
        Text.assemble(set_cell_size(name, _widest(names)), "  ", row, "  ", caption.rjust(_widest(captions)))
        for name, row, caption in zip(names, canvas.rows(), captions, strict=True)
    ]
    return stacked(rows, width)


def _widest(texts: Sequence[str]) -> int:
    return max(map(cell_len, texts), default=0)


def _candle(canvas: Canvas, column: int, scale: Scale, bar: Mapping[str, float]) -> str:
    """Draw the prices that one bar has, and return its colour."""
    if not known(bar["open"]):
        body, style = _CLOSE_ALONE, ""
    else:
        body, style = (_RISING, UP) if bar["close"] >= bar["open"] else (_FALLING, DOWN)
    for glyph, ends in (("│", ("low", "high")), (body, ("open", "close"))):
        rows = [scale.step(bar[end], canvas.height) for end in ends if known(bar[end])]
        for row in range(min(rows, default=0), max(rows, default=-1) + 1):
            canvas.put(column, row, glyph, style)
    return style


def _letters(days: pl.Series, marks: Mapping[date, str], shown: int) -> dict[int, str]:
    hidden = len(days) - shown
    places = {days.search_sorted(day) - hidden: mark[:1] for day, mark in marks.items() if day >= days[0]}
    return {at: letter for at, letter in places.items() if 0 <= at < shown}


def _trace(canvas: Canvas, scale: Scale, values: Values) -> None:
    """Draw a line through every value, so that a long series loses no spike. A null breaks the line."""
    across = (2 * canvas.width - 1) / max(len(values) - 1, 1)
    points = [
        (round(at * across), scale.step(value, 4 * canvas.height)) if known(value) else None
        for at, value in enumerate(values)
    ]
    cells: dict[tuple[int, int], int] = {}
    for start, end in pairwise([*points, None]):
        if start:
            (x, y), (to_x, to_y) = start, end or start
            steps = max(abs(to_x - x), abs(to_y - y), 1)
            for step in range(steps):
                column, side = divmod(x + round((to_x - x) * step / steps), 2)
                row, level = divmod(y + round((to_y - y) * step / steps), 4)
                cells[column, row] = cells.get((column, row), 0) | _BRAILLE[side][level]
    for (column, row), dots in cells.items():
        canvas.put(column, row, chr(0x2800 + dots), "bold")


def _time_label(moment: date) -> str:
    return f"{moment:%m-%d %H:%M}" if isinstance(moment, datetime) else moment.isoformat()


def _rounded(amount: float) -> str:
    for size, unit in ((1e12, "T"), (1e9, "B"), (1e6, "M"), (1e3, "K")):
        if amount >= size * 0.9995:
            return f"{amount / size:.3g}{unit}"
    return f"{amount:.3g}"
