"""Quick operations on frames in which each instrument's rows are consecutive and in time order.

The rows of one instrument are called a run. Finding a row in such a frame needs no join.
"""

from collections.abc import Sequence
from datetime import date
from typing import Literal

import numpy as np
import polars as pl
from numpy.typing import NDArray

from mdlake.model.schemas import ID

Index = NDArray[np.intp]
_LONG_RUN = 400  # rows, from which copying a run whole is quicker than picking its rows


def ranges(start: Index, length: Index) -> Index:
    """Concatenate the ranges of whole numbers that have these starts and lengths."""
    numbers: Index = (start - length.cumsum() + length).repeat(length)
    numbers += np.arange(len(numbers), dtype=numbers.dtype)
    return numbers


def bounds(rows: pl.DataFrame, owner: str = ID) -> tuple[Index, Index]:
    """Find the first row and the length of each run."""
    owners = rows.get_column(owner)
    if owners.is_empty():
        return np.empty(0, np.intp), np.empty(0, np.intp)
    first = np.append(0, owners[1:].ne_missing(owners[:-1]).arg_true().to_numpy().astype(np.intp) + 1)
    return first, np.diff(first, append=len(owners))


def repeated(values: pl.DataFrame, length: Index) -> list[pl.Series]:
    """Repeat each row of `values` by its `length`, and return the columns."""

    def repeat(column: pl.Series) -> pl.Series:
        if column.dtype.is_numeric() and not column.has_nulls():
            return pl.Series(column.name, column.to_numpy().repeat(length))
        return column.rechunk()[repeat(pl.Series(np.arange(len(length), dtype=np.uint32)))]

    return [repeat(column) for column in values]


def together(rows: pl.DataFrame) -> pl.DataFrame:
    """Reorder rows that were read from several periods' files, so that each instrument's are one run."""
    if not rows.get_column(ID).is_sorted():
        first, length = bounds(rows)
        order = rows.get_column(ID)[first].to_numpy().argsort(kind="stable")
        rows = picked(rows, first[order], length[order])
    return rows.set_sorted(ID)


def picked(rows: pl.DataFrame, start: Index, length: Index) -> pl.DataFrame:
    """Copy `length` rows from each `start`. A slice would keep all of `rows` in memory."""
    start, length = start[length > 0], length[length > 0]
    if len(start) < 2 or length.sum() <= len(start) * _LONG_RUN:
        return rows.rechunk()[ranges(start, length)]
    return pl.concat(map(rows.slice, start.tolist(), length.tolist()), rechunk=True)


def between(rows: pl.DataFrame, start: Index, end: Index) -> pl.DataFrame:
    """Select the rows from each `start` to before its `end`. The ranges must ascend."""
    return rows if (end - start).sum() == rows.height else picked(rows, start, end - start)


def cut_at(rows: pl.DataFrame, days: Sequence[date]) -> list[pl.DataFrame]:
    """Divide rows that are sorted by instrument into those before the first of `days`, and from each on."""
    if not days:
        return [rows]
    first, length = bounds(rows)
    starts = pl.DataFrame({"date": days}).join(
        rows[ID][first].to_frame(), how="cross", maintain_order="left_right"
    )
    [inner] = positions(rows, starts, date="left")
    edges = np.vstack([first, inner.reshape(len(days), -1), first + length])
    lengths = np.diff(edges, axis=0)
    ordered, sizes = rows.rechunk()[ranges(edges[:-1].ravel(), lengths.ravel())], lengths.sum(axis=1)
    return list(map(ordered.slice, (sizes.cumsum() - sizes).tolist(), sizes.tolist()))


def positions(rows: pl.DataFrame, spans: pl.DataFrame, **sides: Literal["left", "right"]) -> list[Index]:
    """Find the row at which each day in the named columns of `spans` begins or ends, for its instrument."""
    keys = key(rows, "date")
    return [keys.searchsorted(key(spans, name), side) for name, side in sides.items()]


def key(rows: pl.DataFrame, day: str) -> NDArray[np.int64]:
    """Compute one number for each row that ascends with the instrument, and then with the `day` column."""
    keys: NDArray[np.int64] = np.left_shift(rows.get_column(ID).to_numpy(), 32, dtype=np.int64)
    keys += rows.get_column(day).to_physical().to_numpy()
    return keys


def spread(values: pl.DataFrame, rows: pl.DataFrame) -> list[pl.Series]:
    """Repeat the columns of `values`, which has one row for each instrument, on that instrument's `rows`."""
    if values.width == 1:
        return []
    first, length = bounds(rows)
    owners = rows.get_column(ID)[first].to_frame().join(values, ID, "left", maintain_order="left")
    return repeated(owners.drop(ID), length)
