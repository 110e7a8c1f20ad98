"""Each signal's entry, exit and extremes, looked up in a grid."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from mdlake.model.schemas import ID
from mdlake.research.studies.grid import Floats, Grid, Indices
from mdlake.research.studies.status import STATUS, Status


def outcomes(grid: Grid, signals: pl.DataFrame, horizons: Sequence[int]) -> pl.DataFrame:
    row, session = signals["row"].to_numpy().astype(np.intp), signals["session"].to_numpy()
    cell, stop = row * grid.width + session - grid.origin, grid.stops[row]
    entry, entry_bar = grid.opens.ravel()[cell + 1], grid.cells.searchsorted(cell + 1)
    ended = grid.instruments["ended"].to_numpy()[row]
    delisted = grid.instruments["delisted"].is_not_null().to_numpy()[row]
    entered, awaited = entry > 0, (entry_bar >= stop) & ~ended
    highs, lows, jumps = grid.adjusted("high"), grid.adjusted("low"), grid.large_moves()
    entry = np.where(entered, entry, np.nan)
    opened = grid.bars.select(entry_date="date", entry="open").select(
        pl.all().gather(_only(entry_bar, entered))
    )
    common = signals.select(ID, "session", signal="date").hstack(opened)
    found = []
    for horizon in horizons:
        exit_bar = grid.cells.searchsorted(cell + horizon)
        cut_short = exit_bar >= stop
        closed = entered & (~cut_short | ended)
        exit_bar = np.minimum(exit_bar, stop - 1)
        on_time = np.zeros(len(cell), bool)
        on_time[closed] = grid.cells[exit_bar[closed]] == (cell + horizon)[closed]
        tests = {
            Status.COMPLETE: on_time,
            Status.LATE_EXIT: closed & ~cut_short,
            Status.DELISTED: closed & delisted,
            Status.STOPPED: closed,
            Status.PENDING: entered | awaited,
        }
        codes = np.select(
            list(tests.values()), [*map(list(Status).index, tests)], list(Status).index(Status.NO_ENTRY)
        )
        left = grid.bars.select(exit_date="date", exit="close").select(
            pl.all().gather(_only(exit_bar, closed))
        )
        figures = {
            "return": grid.exits.ravel()[cell + horizon],
            "best": _extremes(np.maximum, highs, entry_bar, exit_bar, closed),
            "worst": _extremes(np.minimum, lows, entry_bar, exit_bar, closed),
        }
        found.append(
            common.hstack(left).with_columns(
                *(pl.Series(name, price / entry - 1, nan_to_null=True) for name, price in figures.items()),
                horizon=pl.lit(horizon, pl.Int32),
                status=pl.Series([each.value for each in Status], dtype=STATUS)[codes],
                large_move=closed & (jumps.searchsorted(exit_bar, "right") > jumps.searchsorted(entry_bar)),
            )
        )
    return pl.concat(found)


def _only(positions: Indices, wanted: np.ndarray) -> pl.Series:
    return pl.select(pl.when(pl.Series(wanted)).then(pl.Series(positions))).to_series()


def _extremes(pick: np.ufunc, prices: Floats, first: Indices, last: Indices, wanted: np.ndarray) -> Floats:
    """Over each wanted range of bars, both ends included."""
    found = np.full(len(first), np.nan)
    # Taken from the last range back, `reduceat` spends nothing on the bars between ranges.
    order = np.flatnonzero(wanted)[::-1]
    if len(order):
        bounds = np.column_stack([first[order], last[order]]).ravel()
        found[order] = pick(pick.reduceat(prices, bounds)[::2], prices[last[order]])
    return found
