"""Each signal's entry, exit and extremes, looked up in a grid."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from mdlake.model.schemas import ID
from mdlake.research.studies.grid import Floats, Grid, Indices
from mdlake.research.studies.status import STATUS, Status


def outcomes(grid: Grid, signals: pl.DataFrame, horizons: Sequence[int]) -> pl.DataFrame:
    """A long trade for each signal and horizon. `signals` have a `row` of the grid and a `session`."""
    trades = signals.join(
        pl.DataFrame({"horizon": horizons}, {"horizon": pl.Int32}), how="cross", maintain_order="left_right"
    )
    row = trades["row"].to_numpy().astype(np.intp)
    signalled = row * grid.width + trades["session"].to_numpy() - grid.origin
    due, stop = signalled + trades["horizon"].to_numpy(), grid.stops[row]
    ended = grid.instruments["ended"].to_numpy()[row]
    delisted = grid.instruments["delisted"].is_not_null().to_numpy()[row]

    entry = grid.opens.ravel()[signalled + 1]
    first, last = grid.cells.searchsorted(signalled + 1), grid.cells.searchsorted(due)
    entered, cut_short = entry > 0, last >= stop
    closed = entered & (~cut_short | ended)
    tests = {
        Status.COMPLETE: closed & (grid.cells.searchsorted(due, "right") > last),
        Status.LATE_EXIT: closed & ~cut_short,
        Status.DELISTED: closed & delisted,
        Status.STOPPED: closed,
        Status.PENDING: entered | ((first >= stop) & ~ended),
        Status.NO_ENTRY: ~entered,
    }
    last = np.minimum(last, stop - 1)
    exits = np.full(len(last), np.nan)
    exits[closed] = grid.closes.ravel()[grid.cells[last[closed]]]
    prices = {
        "return": exits,
        "best": _extremes(np.maximum, grid.adjusted("high"), first, last, closed),
        "worst": _extremes(np.minimum, grid.adjusted("low"), first, last, closed),
    }
    no_open = np.isnan(entry)
    entry = np.where(closed, entry, np.nan)
    return trades.select(ID, "session", "horizon", signal="date").hstack(
        [
            pl.Series("status", [each.value for each in tests], STATUS)[
                np.argmax(list(tests.values()), axis=0)
            ],
            *grid.traded(first, entered, entry_date="date", entry="open"),
            *grid.traded(last, closed, exit_date="date", exit="close"),
            *(pl.Series(name, price / entry - 1, nan_to_null=True) for name, price in prices.items()),
            pl.Series("no_open", no_open),
        ]
    )


def _extremes(pick: np.ufunc, prices: Floats, first: Indices, last: Indices, wanted: np.ndarray) -> Floats:
    """Over each wanted range of bars, both ends included."""
    found = np.full(len(first), np.nan)
    # Taken from the last range back, `reduceat` spends nothing on the bars between ranges.
    order = np.flatnonzero(wanted)[::-1]
    if len(order):
        bounds = np.column_stack([first[order], last[order]]).ravel()
        found[order] = pick(pick.reduceat(prices, bounds)[::2], prices[last[order]])
    return found
