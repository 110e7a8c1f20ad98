"""Daily prices of a few instruments, laid out by the sessions of their market.

A trade signalled in column `s` and held `h` sessions runs from `opens[:, s + 1]` to `closes[:, s + h]`.
A hole in the bars is a hole in the grid, so it cannot pass for a next day.
"""

from dataclasses import dataclass
from datetime import date

import numpy as np
import polars as pl
from numpy.typing import NDArray

from mdlake.ingest.sessions import market_days
from mdlake.model import calendars
from mdlake.model.markets import MARKETS
from mdlake.model.schemas import ID, PRICES
from mdlake.model.timeframes import Timeframe
from mdlake.store import tables
from mdlake.store.snapshot import Snapshot

Floats = NDArray[np.float64]
Indices = NDArray[np.intp]
_EPOCH = date(1970, 1, 1)
_FIRST_DAY = (calendars.FIRST_DAY - _EPOCH).days


class Sessions:
    """A market's trading days, numbered from 0."""

    def __init__(self, snapshot: Snapshot, market: str) -> None:
        days = market_days(snapshot, MARKETS[market])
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
    bars: pl.DataFrame  # as traded, and as the files hold them
    order: Indices  # the rows of `bars` that are on the grid, by instrument and day
    cells: Indices  # their places in the flattened grid
    stops: Indices  # where each instrument's cells end
    opens: Floats  # adjusted; 0 where there is no bar, and NaN where the bar has no open
    closes: Floats  # the last adjusted close so far; 0 before the first

    @property
    def width(self) -> int:
        return int(self.opens.shape[1])

    def adjusted(self, price: str) -> Floats:
        """One for each of `cells`."""
        return np.asarray((self.bars[price] * self.bars["forward"]).to_numpy().take(self.order))

    def traded(self, positions: Indices, wanted: np.ndarray, **columns: str) -> pl.DataFrame:
        """Columns of the bars at these positions in `cells`; null where not `wanted`."""
        rows = np.zeros(len(positions), np.intp)
        rows[wanted] = self.order[positions[wanted]]
        return self.bars.select(**columns).select(
            pl.all().gather(pl.Series(rows).set(pl.Series(~wanted), None))
        )


def read_grid(
    snapshot: Snapshot, instruments: pl.DataFrame, sessions: Sessions, start: date, reach: int
) -> Grid:
    """`instruments` have `first`, `last` and `ended`. The grid runs `reach` sessions past the last bar."""
    stored = snapshot.scan(tables.bars(Timeframe.D1), instruments[ID], start)
    bars = stored.select(ID, "date", *PRICES, "forward").collect()
    lasts = sessions.number(instruments["last"])
    origin = int(sessions.number(instruments["first"].clip(start)).min())
    height, width = instruments.height, int(lasts.max()) - origin + 1 + reach

    owners = bars[ID].rle().struct.unnest()
    rows = instruments[ID].search_sorted(owners["value"]).to_numpy().astype(np.intp)
    numbers, lengths = sessions.number(bars["date"]), owners["len"].to_numpy()
    cells = numbers + (rows * width - origin).repeat(lengths)
    order = cells.argsort(kind="stable")
    if not (wanted := sessions.trades_on(bars["date"]) & (numbers <= lasts[rows].repeat(lengths))).all():
        order = order[wanted[order]]
    cells = cells.take(order)
    stops = cells.searchsorted(np.arange(1, height + 1) * width)

    opens, closes = np.zeros((2, height, width))
    grid = Grid(instruments, origin, bars, order, cells, stops, opens, closes)
    opens.ravel()[cells] = grid.adjusted("open")
    adjusted = grid.adjusted("close")
    for row, (begin, stop) in enumerate(zip([0, *stops], stops, strict=False)):
        if begin < stop:
            columns = cells[begin:stop] - row * width
            closes[row, columns[0] :] = adjusted[begin:stop].repeat(np.diff(columns, append=width))
    return grid
