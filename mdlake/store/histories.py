"""Read the bars of some instruments, with each one's rows together and in time order.

An instrument's bars lie in a file for each period. A long history is cut straight out of their row groups,
which takes half the time of a scan that filters the rows and then reorders them. That loads PyArrow and takes
a step for each instrument, so a few bars of many instruments are scanned instead.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from datetime import date
from functools import cache, lru_cache
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from mdlake.model.schemas import ID
from mdlake.prices import segments
from mdlake.store.manifest import Part
from mdlake.store.snapshot import Snapshot
from mdlake.store.tables import Table

_LONG = 800  # days, or weeks for weekly bars
_MANY_ROWS = 500_000  # in the files; fewer are scanned before PyArrow has loaded
_EPOCH = date(1970, 1, 1)


def read_histories(
    snapshot: Snapshot,
    table: Table,
    ids: Iterable[int],
    start: date | None,
    end: date | None,
    columns: Sequence[str],
) -> pl.DataFrame:
    """Read the bars from `start` to `end`. The `columns` must include `instrument_id` and `date`."""
    wanted = sorted(set(ids))
    if _are_long(table, snapshot.holding(table, wanted, start, end), start, end):
        return cut_histories(snapshot, table, wanted, start, end, columns)
    return segments.together(snapshot.scan(table, wanted, start, end).select(columns).collect())


def _are_long(table: Table, parts: list[Part], start: date | None, end: date | None) -> bool:
    if not table.timeframe or table.timeframe.intraday or sum(part.rows for part in parts) <= _MANY_ROWS:
        return False
    first = max(start or date.min, min(part.first or date.min for part in parts))
    last = min(end or date.max, max(part.last or date.max for part in parts))
    return (last - first) / table.timeframe.length >= _LONG


def cut_histories(
    snapshot: Snapshot,
    table: Table,
    ids: list[int],
    start: date | None,
    end: date | None,
    columns: Sequence[str],
) -> pl.DataFrame:
    """Read the same rows as `read_histories`, always from the row groups. The `ids` must be sorted."""
    import pyarrow

    schema = _arrow_schema(*((name, table.columns[name]) for name in columns))
    pieces: list[tuple[int, Any]] = []
    for part in snapshot.holding(table, ids, start, end):
        inside = ids[bisect_left(ids, part.low) : bisect_right(ids, part.high)]
        cut = (start and part.first and part.first < start) or (end and part.last and part.last > end)
        pieces += _pieces(snapshot.path(part), schema, inside, _day_numbers(start, end) if cut else None)
    if not pieces:
        return table.empty()[list(columns)]
    pieces.sort(key=itemgetter(0))  # the files were in time order already
    return pl.DataFrame(pyarrow.concat_batches([rows for _, rows in pieces]))


def _day_numbers(start: date | None, end: date | None) -> NDArray[np.int32]:
    """Give the first day and the day after the last, as Parquet stores them."""
    return np.array([((start or date.min) - _EPOCH).days, ((end or date.max) - _EPOCH).days + 1], np.int32)


def _pieces(
    path: Path, schema: Any, ids: list[int], limits: NDArray[np.int32] | None
) -> Iterator[tuple[int, Any]]:
    """Yield each instrument that has bars in one file between the `limits`, with those bars."""
    _, lows, highs = _footer(path)
    groups = {group for each in ids for group in range(bisect_left(highs, each), bisect_right(lows, each))}
    if not groups:
        return
    rows = (_remembered_row_groups if len(ids) == 1 else _row_groups)(path, schema, *sorted(groups))
    owners = np.from_dlpack(rows[ID])  # `to_numpy` would load pandas
    bounds = owners.searchsorted(np.array([(each, each + 1) for each in ids], owners.dtype)).tolist()
    days = np.from_dlpack(rows["date"].view("int32"))
    for instrument, (first, after) in zip(ids, bounds, strict=True):
        if limits is not None:
            first, after = (first + days[first:after].searchsorted(limits)).tolist()
        if first < after:
            yield instrument, rows.slice(first, after - first)


def _row_groups(path: Path, schema: Any, *groups: int) -> Any:
    """Read row groups as one Arrow batch."""
    import pyarrow.parquet

    with pyarrow.OSFile(str(path)) as source:
        file = pyarrow.parquet.ParquetFile(source, metadata=_footer(path)[0], pre_buffer=False)
        rows = file.read_row_groups(groups, schema.names, use_threads=False)
    [batch] = rows.combine_chunks().to_batches()
    return pyarrow.RecordBatch.from_arrays(list(map(batch.column, schema.names)), schema=schema)


# In a loop over symbols, the next one is mostly in the same groups.
_remembered_row_groups = lru_cache(16)(_row_groups)


@cache
def _arrow_schema(*columns: tuple[str, pl.DataType]) -> Any:
    """Choose one Arrow type for each column, since a lake's files may come from several writers."""
    import pyarrow

    found = pl.DataFrame(schema=dict(columns)).to_arrow().schema
    kinds = {name: "string" if kind == pl.String else found.field(name).type for name, kind in columns}
    return pyarrow.schema(kinds)


@lru_cache(1_024)
def _footer(path: Path) -> tuple[object, list[int], list[int]]:
    """Read a file's metadata, and the least and greatest instrument id of each row group."""
    import pyarrow.parquet

    footer = pyarrow.parquet.read_metadata(path)
    keys = [footer.row_group(at).column(0).statistics for at in range(footer.num_row_groups)]
    return footer, [each.min_raw for each in keys], [each.max_raw for each in keys]
