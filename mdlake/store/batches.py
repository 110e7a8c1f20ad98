"""Reading a table of bars a batch of whole instruments at a time."""

import math
from collections.abc import Iterator

import polars as pl

from mdlake.model.schemas import ID
from mdlake.store.manifest import Part

_BATCH_ROWS = 1_000_000
_LONG_RUN = 400  # rows, from which copying a run whole is quicker than sorting


def batched(ids: pl.Series, parts: list[Part]) -> Iterator[pl.Series]:
    """`ids` in equal shares, as many as the files that hold them call for."""
    count = sum(part.rows for part in parts) // _BATCH_ROWS + 1
    size = math.ceil(len(ids) / count) or 1
    return (ids[at : at + size] for at in range(0, len(ids), size))


def together(rows: pl.DataFrame) -> pl.DataFrame:
    """Rows as the files of several periods hold them, with each instrument's as one run in time order."""
    if rows[ID].is_sorted():
        return rows.set_sorted(ID)
    runs = rows[ID].rle().struct.unnest()
    if rows.height < runs.height * _LONG_RUN:
        return rows.sort(ID, maintain_order=True)
    runs = runs.with_columns(end=pl.col("len").cum_sum()).sort("value", maintain_order=True)
    pieces = [rows.slice(end - length, length) for length, end in runs.select("len", "end").iter_rows()]
    return pl.concat(pieces, rechunk=True).set_sorted(ID)
