"""Daily prices of a few instruments, laid out by the sessions of their market.

A trade signalled in column `s` and held `h` sessions runs from `opens[:, s + 1]` to `exits[:, s + h]`.
A hole in the bars is a hole in the grid, so it cannot pass for a next day.
"""

from dataclasses import dataclass
from datetime import date
from typing import cast

import numpy as np
import polars as pl
from numpy.typing import NDArray

from mdlake.ingest.faults import Flag
from mdlake.model import calendars
from mdlake.model.markets import MARKETS
from mdlake.model.schemas import ID, PRICES
from mdlake.model.timeframes import Timeframe
from mdlake.research.history import lacks
from mdlake.store import tables
from mdlake.store.snapshot import Snapshot

Floats = NDArray[np.float64]
Indices = NDArray[np.intp]
_EPOCH = date(1970, 1, 1)
_FIRST_DAY = (calendars.FIRST_DAY - _EPOCH).days


class Sessions:
    """A market's trading days, numbered from 0."""

    def __init__(self, market: str) -> None:
        days = calendars.days(MARKETS[market])
        self._trading = days["trading"].to_numpy()
        self._numbers = self._trading.cumsum() - 1

    def number(self, days: pl.Series) -> Indices:
        """Of the last session on or before each day."""
        return _looked_up(self._numbers, days)

    def trades_on(self, days: pl.Series) -> NDArray[np.bool_]:
        return _looked_up(self._trading, days)


def _looked_up(by_day: np.ndarray, days: pl.Series) -> np.ndarray:
    return np.asarray(by_day.take(days.to_physical().to_numpy() - _FIRST_DAY, mode="clip"))


@dataclass(frozen=True)
class Grid:
    instruments: pl.DataFrame  # one for each row of the grid
    origin: int  # the session of the first column
    bars: pl.DataFrame  # as traded, in the order of their cells
    cells: Indices  # each bar's place in the flattened grid
    stops: Indices  # where each instrument's bars end
    opens: Floats  # adjusted; 0 where there is no bar
    exits: Floats  # the next adjusted close; the last one once a series has `ended`, and else NaN

    @property
    def width(self) -> int:
        return int(self.opens.shape[1])

    def adjusted(self, price: str) -> Floats:
        return (self.bars[price] * self.bars["forward"]).to_numpy()

    def large_moves(self) -> Indices:
        """The positions of the bars so flagged."""
        flagged = self.bars.select("flags").with_row_index().drop_nulls().filter(~lacks(Flag.LARGE_MOVE))
        return flagged["index"].to_numpy().astype(np.intp)


def read_grid(
    snapshot: Snapshot, instruments: pl.DataFrame, sessions: Sessions, start: date, reach: int
) -> Grid:
    """`instruments` have `first`, `last` and `ended`. The grid runs `reach` sessions past the last bar."""
    rows = snapshot.read(
        tables.bars(Timeframe.D1), instruments[ID], start, columns=[ID, "date", *PRICES, "forward", "flags"]
    )
    ends = instruments[ID].to_numpy()
    counts = np.diff(rows[ID].search_sorted(ends, "right").to_numpy(), prepend=0)
    wanted = sessions.trades_on(rows["date"])
    if instruments["delisted"].is_not_null().any():
        wanted &= rows["date"].to_numpy() <= instruments["last"].to_numpy().repeat(counts)
    if not wanted.all():
        rows = rows.filter(wanted)
    stops = rows[ID].search_sorted(ends, "right").to_numpy().astype(np.intp)
    begins = np.concatenate([[0], stops[:-1]])

    span = [max(start, cast(date, instruments["first"].min())), instruments["last"].max()]
    origin, final = map(int, sessions.number(pl.Series(span)))
    shape = (instruments.height, final - origin + 1 + reach)
    cells = sessions.number(rows["date"]) + (np.arange(shape[0]) * shape[1] - origin).repeat(stops - begins)
    opens, exits = np.zeros(shape), np.full(shape, np.nan)
    grid = Grid(instruments, origin, rows, cells, stops, opens, exits)
    opens.ravel()[cells] = grid.adjusted("open")
    closes = grid.adjusted("close")
    for row, (begin, stop, ended) in enumerate(zip(begins, stops, instruments["ended"], strict=True)):
        if begin < stop:
            columns, own = cells[begin:stop] - row * shape[1], closes[begin:stop]
            first, last = columns[0], columns[-1]
            whole = last - first == len(own) - 1
            exits[row, first : last + 1] = own if whole else own.repeat(np.diff(columns, prepend=first - 1))
            exits[row, last + 1 :] = own[-1] if ended else np.nan
    return grid
