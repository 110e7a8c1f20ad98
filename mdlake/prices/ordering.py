"""Sort, slice and filter frames that are mostly in order already. It needs no NumPy, so it loads quickly."""

from collections.abc import Iterator, Sequence

import polars as pl

_FEW_ROWS = 200  # sorting this many by several columns is quicker than checking their order


def in_order(rows: pl.DataFrame, key: Sequence[str]) -> pl.DataFrame:
    """Sort `rows` by `key`, keeping ties in their given order.

    Bars mostly arrive in order, and checking that costs far less than sorting.
    """
    if 1 < rows.height <= _FEW_ROWS and len(key) > 1:
        return rows.sort(key, maintain_order=True)
    if _is_in_order(rows, key):
        marked = rows.get_column(key[0]).set_sorted()  # which makes grouping quick
        return rows.clone().replace_column(rows.get_column_index(key[0]), marked)
    # Appended rows are often in order after a stable sort on the first column alone, which is quick.
    rows = rows.sort(key[0], maintain_order=True)
    return rows if _is_in_order(rows, key) else rows.sort(key, maintain_order=True)


def _is_in_order(rows: pl.DataFrame, key: Sequence[str]) -> bool:
    if rows.height < 2:
        return True
    if not rows.get_column(key[0]).is_sorted():
        return False
    tied = None
    for column in map(rows.get_column, key if key[1:] else ()):
        now, before = column[1:], column[:-1]
        same = now.eq_missing(before)
        ascends = (now > before).fill_null(False) | same
        if not (ascends if tied is None else ascends | ~tied).all():
            return False
        if not (tied := same if tied is None else same & tied).any():
            break
    return True


def slices(rows: pl.DataFrame, column: str, size: int) -> Iterator[pl.DataFrame]:
    """Cut `rows` into slices of about `size`, keeping equal values of the sorted `column` together."""
    values, start = rows[column], 0
    while start + size < rows.height:
        end = int(values.search_sorted(values[start + size - 1], side="right"))
        yield rows[start:end]
        start = end
    if start < rows.height:
        yield rows.slice(start)


def without(rows: pl.DataFrame, others: pl.DataFrame, key: Sequence[str]) -> pl.DataFrame:
    """Drop the rows whose `key` is among `others`. It is quicker than an anti join if either is empty."""
    return rows.join(others, key, "anti", maintain_order="left") if rows.height and others.height else rows
