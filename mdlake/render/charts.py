"""Terminal charts as Rich text: lines, bars, intervals, sparklines and coverage timelines."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from itertools import chain, cycle

from rich.cells import cell_len, set_cell_size
from rich.text import Text

from mdlake.render.canvas import (
    DOTS_ACROSS,
    DOWN,
    EIGHTHS,
    FAINT,
    PENS,
    UP,
    Canvas,
    Label,
    Pen,
    Scale,
    Values,
    known,
    stacked,
    time_axis,
    time_label,
)

COVERED = "─"
Estimate = tuple[float | None, float | None, float | None]  # low, middle, high
_LEADING, _BAND = Pen("bold", (1,)), Pen(FAINT, (1, 0, 0, 0))
_FRAME_ROWS = 3  # the time axis and the legend


def lines(
    times: Sequence[date],
    series: Mapping[str, Values],
    width: int,
    height: int,
    *,
    band: tuple[str, Values, Values] | None = None,
    label: Label | None = None,
    log: bool = False,
) -> Text:
    """Draw each series across the whole width. `band` is a name, a lower series and an upper series."""
    if not len(times):
        return stacked([Text("Nothing to draw.", FAINT)], width)
    rows = max(height - _FRAME_ROWS, 1)
    scale = Scale.over(*series.values(), *(band[1:] if band else ()), log=log)
    ticks = scale.ticks(rows, label)
    canvas = Canvas(max(width - 1 - max([5, *map(len, ticks.values())]), 1), rows)
    nearest = [round(at * (len(times) - 1) / max(canvas.width - 1, 1)) for at in range(canvas.width)]
    across = (DOTS_ACROSS * canvas.width - 1) / max(len(times) - 1, 1)
    xs = [round(at * across) for at in range(len(times))]
    # The first series has the solid line, so the others begin with the next pattern.
    pens = list(zip(series, chain([_LEADING], cycle(PENS[1:])), strict=False))
    for edge in band[1:] if band else ():
        canvas.plot(xs, edge, scale, _BAND)
    for name, pen in reversed(pens):
        canvas.plot(xs, series[name], scale, pen)
    named = [*pens, (band[0], _BAND)] if band else pens
    legend = Text.assemble(*((f"{pen.sample} {name}  ", pen.style) for name, pen in named))
    axis = time_axis([time_label(times[at]) for at in nearest], canvas.width)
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
