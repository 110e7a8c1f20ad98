"""Read bars by symbol, with the columns of the `bars_*` and `adjusted_*` views."""

import math
from collections.abc import Iterator
from datetime import date
from functools import cache

import polars as pl

from mdlake.model.parallel import side_by_side
from mdlake.model.schemas import ID, OHLCV, PRICES
from mdlake.model.timeframes import Timeframe
from mdlake.prices import segments
from mdlake.store import tables
from mdlake.store.histories import cut_histories, read_histories
from mdlake.store.lazy_frames import names_in, streamed
from mdlake.store.manifest import Part
from mdlake.store.memo import memoized
from mdlake.store.snapshot import Snapshot
from mdlake.store.tables import Table

_BATCH_ROWS = 500_000
_AS_WRITTEN = pl.QueryOptFlags.none()
_FORWARD = ("forward", "forward_split")
FACTOR = pl.col("forward") / pl.col("scale")
_SPLIT_FACTOR = pl.col("forward_split") / pl.col("split_scale")


@memoized(tables.INSTRUMENTS, tables.SCALES)
def labels(snapshot: Snapshot) -> pl.DataFrame:
    """List the `instrument_id, symbol, scale, split_scale` of the instruments that have bars."""
    symbols = snapshot.read(tables.INSTRUMENTS, columns=[ID, "symbol"])
    return symbols.join(snapshot.read(tables.SCALES), ID, maintain_order="left")


@memoized(tables.INSTRUMENTS, tables.SCALES)
def _labels_by_id(snapshot: Snapshot) -> dict[int, tuple[str, float, float]]:
    return {row[0]: row[1:] for row in labels(snapshot).iter_rows()}


def bars(
    snapshot: Snapshot,
    timeframe: Timeframe,
    ids: list[int] | None,
    start: date | None,
    end: date | None,
    adjusted: bool,
) -> pl.LazyFrame:
    """Scan bars, with each instrument's rows together and in time order."""
    table, shown = tables.bars(timeframe), _shown(timeframe, adjusted)
    if ids is not None and len(ids) == 1 and not timeframe.intraday:
        return _history(snapshot, table, ids[0], start, end, shown)
    known = labels(snapshot) if ids is None else labels(snapshot).filter(pl.col(ID).is_in(ids))
    snapshot.scan(table, ids, start, end)  # so that a lost file is an error now, and not only on collecting
    untouched = {name for name, each in shown.items() if each.meta.is_column() and name in table.columns}

    def batches(columns: set[str], tests: list[pl.Expr]) -> Iterator[pl.DataFrame]:
        wanted = {name: shown[name] for name in columns}
        used = {ID, "date", *names_in(*wanted.values())}
        stored = [name for name in table.columns if name in used]
        pushed = [each for each in tests if names_in(each) <= untouched]
        chosen = known.filter(True, *(each for each in tests if names_in(each) <= {ID, "symbol"}))
        chosen = chosen.select(used.intersection(known.columns))

        def read(batch: pl.Series) -> pl.DataFrame:
            if pushed:
                query = snapshot.scan(table, batch, start, end).filter(pushed)
                rows = segments.together(query.select(stored).collect())
            else:
                rows = read_histories(snapshot, table, batch, start, end, stored)
            labelled = rows.hstack(segments.spread(chosen, rows)).lazy()
            return labelled.select(**wanted).collect(engine="in-memory")  # which shares the factor

        parts = snapshot.holding(table, chosen[ID].to_list(), start, end)
        return side_by_side(read, _equal_groups(chosen[ID], parts))

    schema = table.empty().hstack(known.drop(ID).clear()).select(**shown).schema
    return streamed("bars", schema, batches)


def _history(
    snapshot: Snapshot,
    table: Table,
    instrument: int,
    start: date | None,
    end: date | None,
    shown: dict[str, pl.Expr],
) -> pl.LazyFrame:
    """Read one instrument's daily or weekly bars at once, which is quicker than planning a scan."""
    symbol, scale, split_scale = _labels_by_id(snapshot).get(instrument, ("", 1.0, 1.0))
    columns = [name for name in table.columns if name in shown or name in _FORWARD]
    rows = cut_histories(snapshot, table, [instrument], start, end, columns).lazy()
    labelled = rows.with_columns(symbol=pl.lit(symbol), scale=pl.lit(scale), split_scale=pl.lit(split_scale))
    return labelled.select(**shown).collect(engine="in-memory", optimizations=_AS_WRITTEN).lazy()


def _equal_groups(ids: pl.Series, parts: list[Part]) -> Iterator[pl.Series]:
    """Divide `ids` into equal groups, each with about a batch of the rows in `parts`."""
    count = sum(part.rows for part in parts) // _BATCH_ROWS + 1
    size = math.ceil(len(ids) / count) or 1
    return (ids[at : at + size] for at in range(0, len(ids), size))


@cache
def _shown(timeframe: Timeframe, adjusted: bool) -> dict[str, pl.Expr]:
    """Give the expression for each output column, over the stored bars and `labels`."""
    leading = ["symbol", *timeframe.time_columns, *OHLCV, "source", "flags"]
    if not adjusted:
        return {name: pl.col(name) for name in (*leading, ID, "basis", "run")}
    return {
        **{name: pl.col(name) for name in leading},
        **{name: pl.col(name) * FACTOR for name in PRICES},
        "volume": pl.col("volume") / _SPLIT_FACTOR,
        "factor": FACTOR,
        "split_factor": _SPLIT_FACTOR,
        ID: pl.col(ID),
    }
