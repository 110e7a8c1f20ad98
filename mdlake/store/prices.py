"""Bars by symbol, as the `bars_*` and `adjusted_*` views show them."""

from collections.abc import Iterator
from datetime import date

import polars as pl
from polars.io.plugins import register_io_source

from mdlake.model.pipelining import ahead
from mdlake.model.schemas import ID, OHLCV, PRICES
from mdlake.model.timeframes import Timeframe
from mdlake.store import runs, tables
from mdlake.store.batches import batched, together
from mdlake.store.memory import remembered
from mdlake.store.snapshot import Snapshot

FACTOR = pl.col("forward") / pl.col("scale")
_SPLIT_FACTOR = pl.col("forward_split") / pl.col("split_scale")


@remembered(tables.INSTRUMENTS, tables.SCALES)
def labels(snapshot: Snapshot) -> pl.DataFrame:
    """`instrument_id, symbol, scale, split_scale` of the instruments that have bars."""
    symbols = snapshot.read(tables.INSTRUMENTS, columns=[ID, "symbol"])
    return symbols.join(snapshot.read(tables.SCALES), ID, maintain_order="left")


def bars(
    snapshot: Snapshot,
    timeframe: Timeframe,
    ids: list[int] | None,
    start: date | None,
    end: date | None,
    adjusted: bool,
) -> pl.LazyFrame:
    """Each instrument's bars together and in time order."""
    table, known, shown = tables.bars(timeframe), labels(snapshot), _shown(timeframe, adjusted)
    if ids is not None:
        known = known.filter(known[ID].is_in(ids))
    if known.height == 1:
        label = (pl.lit(each.item(), each.dtype).alias(each.name) for each in known)
        return snapshot.scan(table, [known[ID].item()], start, end).with_columns(label).select(**shown)
    snapshot.scan(table, ids, start, end)  # so that a lost file is an error now, and not only on collecting
    untouched = {name for name, each in shown.items() if each.meta.is_column() and name in table.columns}

    def source(
        columns: list[str] | None, predicate: pl.Expr | None, limit: int | None, _batch_size: int | None
    ) -> Iterator[pl.DataFrame]:
        columns, tests = columns or list(shown), _conjuncts(predicate)
        wanted = {name: shown[name] for name in {*columns, *_names(*tests)}}
        used = {ID, *_names(*wanted.values())}
        # A limit counts the rows before any test.
        early = tests if limit is None else []
        chosen = known.filter(True, *(each for each in early if _names(each) <= {ID, "symbol"}))
        chosen = chosen.select(used.intersection(known.columns))
        queries = (
            snapshot.scan(table, batch, start, end)
            .filter(True, *(each for each in early if _names(each) <= untouched))
            .select(used.intersection(table.columns))
            for batch in batched(chosen[ID], snapshot.holding(table, chosen[ID].to_list(), start, end))
        )
        for rows in ahead(together(query.collect()) for query in queries):
            rows = rows.hstack(runs.spread(chosen, rows).get_columns()).select(**wanted)
            if limit is not None:
                rows, limit = rows.head(limit), max(limit - rows.height, 0)
            yield rows.filter(True, *tests).select(columns)
            if limit == 0:
                return

    schema = table.empty().hstack(known.drop(ID).clear()).select(**shown).schema
    return register_io_source(source, schema=schema, is_pure=True, explain_name="mdlake bars")


def _shown(timeframe: Timeframe, adjusted: bool) -> dict[str, pl.Expr]:
    """Each column, from those of the stored bars and of `labels`."""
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


def _conjuncts(predicate: pl.Expr | None) -> list[pl.Expr]:
    """The tests that it joins with `&`. Those of symbols and days can be made before the files are read."""
    if predicate is None:
        return []
    parts = predicate.meta.pop()
    if len(parts) == 2 and predicate.meta.eq(parts[1] & parts[0]):
        return [each for part in parts for each in _conjuncts(part)]
    return [predicate]


def _names(*expressions: pl.Expr) -> set[str]:
    return {name for each in expressions for name in each.meta.root_names()}
