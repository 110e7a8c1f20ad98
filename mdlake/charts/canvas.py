"""A grid of styled characters, and the axes around it."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import TypeGuard

from rich.text import Text

Values = Sequence[float | None]
Label = Callable[[float], str]
UP, DOWN, FAINT = "green", "red", "dim"
_BLANK = (" ", "")


def known(value: float | None) -> TypeGuard[float]:
    return value is not None and math.isfinite(value)


def stacked(rows: Iterable[Text], width: int) -> Text:
    cut = list(rows)
    for row in cut:
        row.truncate(width, overflow="crop")
        row.rstrip()
    return Text("\n", no_wrap=True, overflow="crop").join(cut)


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
        """Which of so many equal steps holds `value`, counted from the low end."""
        return max(min(int((value - self.low) / (self.high - self.low) * steps), steps - 1), 0)

    def ticks(self, rows: int, label: Label | None) -> dict[int, str]:
        """Round values by the row that holds them, about one in three rows."""
        least = (self.high - self.low) / max(rows / 2.2, 2)
        power = math.floor(math.log10(least))
        gap = next(size for factor in (1, 2, 5, 10) if (size := factor * 10.0**power) >= least)
        decimals = max(-math.floor(math.log10(gap) + 1e-9), 0)
        values = [gap * count for count in range(math.ceil(self.low / gap), math.floor(self.high / gap) + 1)]
        return {self.step(at, rows): label(at) if label else f"{at:,.{decimals}f}" for at in values}


class Canvas:
    """Row 0 is the lowest."""

    def __init__(self, width: int, height: int) -> None:
        self.width, self.height = width, height
        self._cells = [[_BLANK] * width for _ in range(height)]

    def put(self, column: int, row: int, glyph: str, style: str = "") -> None:
        if 0 <= column < self.width and 0 <= row < self.height:
            self._cells[row][column] = (glyph, style)

    def rows(self) -> list[Text]:
        """From the top down."""
        return [
            Text.assemble(*((glyph * len(list(run)), style) for (glyph, style), run in groupby(cells)))
            for cells in reversed(self._cells)
        ]

    def with_axis(self, ticks: dict[int, str]) -> list[Text]:
        """The values go on the right, beside the newest data."""
        return [
            row.append(f"┤{ticks[at]}" if at in ticks else "│", FAINT)
            for at, row in zip(reversed(range(self.height)), self.rows(), strict=True)
        ]


def time_axis(stamps: Sequence[str], width: int) -> list[Text]:
    """A rule and its labels, from one stamp for each column. The last column is always named."""
    size = max(map(len, stamps))
    rule, names = ["─"] * width, [" "] * (width + size)
    for column in range(len(stamps) - 1, -1, -(size + 6)):
        if (start := column - size // 2) >= 0 or column == len(stamps) - 1:
            rule[column], start = "┬", max(start, 0)
            names[start : start + size] = stamps[column].ljust(size)
    return [Text("".join(rule) + "┘", FAINT), Text("".join(names), FAINT)]
