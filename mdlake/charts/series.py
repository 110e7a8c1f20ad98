"""Charts over time: candles, and lines with a band."""

from collections.abc import Mapping, Sequence
from datetime import date, datetime
from itertools import cycle, pairwise

import polars as pl
from rich.text import Text

from mdlake.charts.canvas import DOWN, FAINT, UP, Canvas, Label, Scale, Values, known, stacked, time_axis
from mdlake.charts.rows import EIGHTHS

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
    """The newest bars that fit, one to every `stride` columns. Rising ones are hollow.

    A bar with no open has a dash at its close in place of a body.

    `bars` has `date` or `ts`, the prices, `volume` and the columns named in `overlays`. `marks` puts a
    letter under the first bar on or after a day. `cursor` rules a line through that bar of those shown.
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
    stamps = [
        _stamp(each) for each in shown["ts" if "ts" in shown.columns else "date"] for _ in range(stride)
    ]
    rows = [
        *canvas.with_axis(scale.ticks(canvas.height, None)),
        *notes.with_axis({}),
        *volumes.with_axis({volume_rows - 1: _rounded(busiest)}),
        *time_axis(stamps[: len(stamps) - stride + 1], columns),
    ]
    return stacked([*rows, legend][:height], width)


def lines(
    times: Sequence[date],
    series: Mapping[str, Values],
    width: int,
    height: int,
    *,
    band: tuple[str, Values, Values] | None = None,
    label: Label | None = None,
) -> Text:
    """All of each series, across the width. The first is a fine line; `band` is a name, a low and a high."""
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
    axis = time_axis([_stamp(times[at]) for at in nearest], canvas.width)
    return stacked([*canvas.with_axis(ticks), *axis, legend][:height], width)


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
    """Through every value, so that squeezing a long series loses no spike. A null breaks the line."""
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


def _stamp(moment: date) -> str:
    return f"{moment:%m-%d %H:%M}" if isinstance(moment, datetime) else moment.isoformat()


def _rounded(amount: float) -> str:
    for size, unit in ((1e12, "T"), (1e9, "B"), (1e6, "M"), (1e3, "K")):
        if amount >= size * 0.9995:
            return f"{amount / size:.3g}{unit}"
    return f"{amount:.3g}"
