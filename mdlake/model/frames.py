"""Ordering of frames. Bars mostly arrive in order, and checking costs far less than sorting."""

from collections.abc import Iterator, Sequence

import polars as pl


def in_order(rows: pl.DataFrame, key: Sequence[str]) -> pl.DataFrame:
    """`rows` sorted by `key`, with ties in their given order."""
    ordered = pl.lit(True)
    for name in reversed(key):
        now, before = pl.col(name), pl.col(name).shift()
        ordered = (now > before) | (now.eq_missing(before) & ordered)
    if rows.height < 2 or rows.select(ordered.slice(1).fill_null(False).all()).item():
        return rows
    return rows.sort(key, maintain_order=True)


def slices(rows: pl.DataFrame, column: str, size: int) -> Iterator[pl.DataFrame]:
    """Runs of about `size` rows that never part one value of the sorted `column`."""
    values, start = rows[column], 0
    while start < rows.height:
        end = int(values.search_sorted(values[min(start + size, rows.height) - 1], side="right"))
        yield rows[start:end]
        start = end
