"""What terminal charts are drawn with: a grid of characters or Braille dots, a scale and axes.

A Braille character has two columns of four dots, the finest grid that terminal fonts commonly have.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import date, datetime
from itertools import groupby, pairwise
from typing import NamedTuple, TypeGuard

from rich.text import Text

from mdlake.render.cells import compact

Values = Sequence[float | None]
Label = Callable[[float], str]
UP, DOWN, FAINT = "green", "red", "dim"
EIGHTHS = " ▁▂▃▄▅▆▇█"
DOTS_ACROSS, DOTS_UP = 2, 4
_BLANK = (" ", "")
_BRAILLE = [(0x40, 0x04, 0x02, 0x01), (0x80, 0x20, 0x10, 0x08)]  # each column's dots, from the bottom up


class Pen(NamedTuple):
    """A line's colour and its pattern, which tells it from the others without colour."""

    style: str
    pattern: tuple[int, ...]  # which of the repeating columns of dots are drawn

    @property
    def sample(self) -> str:
        canvas = Canvas(3, 1)
        canvas.trace([(0, 2), (5, 2)], self)
        return canvas.rows()[0].plain


PENS = [
    Pen("blue", (1,)),
    Pen("yellow", (1, 0)),
    Pen("magenta", (1, 1, 1, 0, 0, 0)),
    Pen("cyan", (1, 1, 0, 1, 0, 0)),
]


def known(value: float | None) -> TypeGuard[float]:
    return value is not None and math.isfinite(value)


@dataclass(frozen=True)
class Scale:
    low: float
    high: float
    log: bool = False

    @classmethod
    def over(cls, *series: Iterable[float | None], log: bool = False) -> "Scale":
        """Fit a scale to the values. It is logarithmic only if all of them are positive."""
        found = [value for values in series for value in values if known(value)] or [0.0]
        low, high = min(found), max(found)
        margin = 0 if high - low > abs(high) * 1e-12 else abs(high) / 100 or 1
        return cls(low - margin, high + margin, log and low > 0)

    def step(self, value: float, steps: int) -> int:
        """Split the scale into `steps` equal parts, and return the index of the one that holds `value`."""
        return max(min(self.position(value, steps), steps - 1), 0)

    def position(self, value: float, steps: int) -> int:
        """Do as `step` does, but let a value that is off the scale lie a little way outside it."""
        if not self.log:
            share = (value - self.low) / (self.high - self.low)
        else:
            share = math.log(value / self.low) / math.log(self.high / self.low) if value > 0 else -1
        return steps - 1 if value == self.high else math.floor(max(min(share, 2), -1) * steps)

    def ticks(self, rows: int, label: Label | None) -> dict[int, str]:
        """Choose round values to label, about one in every three rows, and return them by row."""
        count = max(rows / 2.2, 3)
        if self.log and self.high > 2.5 * self.low:
            return self._log_ticks(rows, label)
        least = (self.high - self.low) / count
        power = math.floor(math.log10(least))
        gap = next(size for factor in (1, 2, 5, 10) if (size := factor * 10.0**power) >= least)
        values = [gap * each for each in range(math.ceil(self.low / gap), math.floor(self.high / gap) + 1)]
        decimals = max(-math.floor(math.log10(gap) + 1e-9), 0)
        plain = (lambda value: compact(value, 6)) if gap >= 1e5 else f"{{:,.{decimals}f}}".format
        return {self.step(at, rows): (label or plain)(at) for at in values}

    def _log_ticks(self, rows: int, label: Label | None) -> dict[int, str]:
        """Label the powers of ten, and then the other round values for which there is room."""
        powers = range(math.floor(math.log10(self.low)), math.ceil(math.log10(self.high)) + 1)
        ticks: dict[int, str] = {}
        for value in (first * 10.0**power for first in (1, 5, 2, 3, 1.5, 7, 4) for power in powers):
            row = self.step(value, rows)
            if self.low <= value <= self.high and not ticks.keys() & {row - 1, row, row + 1}:
                ticks[row] = label(value) if label else f"{value:,.12f}".rstrip("0").rstrip(".")
        return ticks


class Canvas:
    """A grid of styled characters. Row 0 is at the bottom, and so is the first row of dots."""

    def __init__(self, width: int, height: int) -> None:
        self.width, self.height = width, height
        self._cells = [[_BLANK] * width for _ in range(height)]

    def put(self, column: int, row: int, glyph: str, style: str = "") -> None:
        if 0 <= column < self.width and 0 <= row < self.height:
            self._cells[row][column] = (glyph, style)

    def dots(self, points: Iterable[tuple[int, int]], style: str) -> None:
        """Draw dots. A cell has only one colour, so they replace whatever it held."""
        cells: dict[tuple[int, int], int] = {}
        for x, y in points:
            cell = x // DOTS_ACROSS, y // DOTS_UP
            cells[cell] = cells.get(cell, 0) | _BRAILLE[x % DOTS_ACROSS][y % DOTS_UP]
        for (column, row), dots in cells.items():
            self.put(column, row, chr(0x2800 + dots), style)

    def trace(self, points: Sequence[tuple[int, int] | None], pen: Pen) -> None:
        """Draw a line through every point, so that a long series loses no spike. None breaks the line."""
        dots = []
        for start, end in pairwise([*points, None]):
            if start:
                (x, y), (to_x, to_y) = start, end or start
                steps = max(abs(to_x - x), abs(to_y - y), 1)
                for step in range(steps):
                    column = x + round((to_x - x) * step / steps)
                    if end is None or pen.pattern[column % len(pen.pattern)]:
                        dots.append((column, y + round((to_y - y) * step / steps)))
        self.dots(dots, pen.style)

    def plot(self, xs: Iterable[int], values: Values, scale: Scale, pen: Pen) -> None:
        """Draw values as a line through the columns of dots in `xs`. What is off the scale is left out."""
        steps = DOTS_UP * self.height
        pairs = zip(xs, values, strict=False)
        self.trace([(x, scale.position(value, steps)) if known(value) else None for x, value in pairs], pen)

    def rows(self) -> list[Text]:
        """Return the rows from top to bottom."""
        return [
            Text.assemble(
                *(
                    ("".join(glyph for glyph, _ in run), style)
                    for style, run in groupby(cells, key=lambda cell: cell[1])
                )
            )
            for cells in reversed(self._cells)
        ]

    def with_axis(self, ticks: dict[int, str], marked: int | None = None) -> list[Text]:
        """Return the rows with a value axis on the right, beside the newest data. A tick may be `marked`."""
        return [
            row.append(f"◂{ticks[at]}", "bold")
            if at == marked
            else row.append(f"┤{ticks[at]}" if at in ticks else "│", FAINT)
            for at, row in zip(reversed(range(self.height)), self.rows(), strict=True)
        ]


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


def time_label(moment: date) -> str:
    return f"{moment:%m-%d %H:%M}" if isinstance(moment, datetime) else moment.isoformat()
