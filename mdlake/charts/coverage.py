"""Where in time a series has bars, and where it lacks them."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date

COVERED = "─"


@dataclass(frozen=True)
class Timeline:
    """The days from `first` through `last`, across `width` columns."""

    first: date
    last: date
    width: int

    def strip(self, first: date | None, last: date | None, holes: Iterable[tuple[date, date, str]]) -> str:
        """A line over a series' life, with each hole's glyph. Even one missing day takes a column."""
        cells = [" "] * self.width
        for start, end, glyph in [*([(first, last, COVERED)] if first and last else []), *holes]:
            left, right = self._column(start), self._column(end) + 1
            cells[left:right] = glyph * (right - left)
        return "".join(cells)

    def ruler(self) -> str:
        """Dates that begin at their columns, and the last, which ends at its own."""
        days, count = (self.last - self.first).days + 1, max(self.width // 22, 1)
        step = (self.width - 10) // count
        marks = (self.first.toordinal() + days * at * step // self.width for at in range(count))
        names = "".join(str(date.fromordinal(mark)).ljust(step) for mark in marks)
        return names.ljust(self.width - 10) + str(self.last)

    def _column(self, day: date) -> int:
        share = (day - self.first).days / max((self.last - self.first).days, 1)
        return max(min(int(share * self.width), self.width - 1), 0)
