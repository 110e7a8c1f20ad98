"""Features computed on demand, over all history."""

from collections.abc import Iterator, Mapping
from datetime import date

import polars as pl
from polars.io.plugins import register_io_source

from mdlake.config import Settings
from mdlake.model.schemas import ID, time_schema
from mdlake.model.timeframes import Timeframe
from mdlake.research import runs
from mdlake.research.definitions import definitions
from mdlake.research.engine.evaluation import evaluate
from mdlake.research.history import stored_series
from mdlake.research.language.graph import column
from mdlake.store import prices
from mdlake.store.snapshot import Snapshot


def compute_features(
    snapshot: Snapshot,
    settings: Settings,
    expressions: Mapping[str, str] | None,
    ids: list[int] | None,
    timeframe: Timeframe,
    start: date | None,
    end: date | None,
) -> pl.LazyFrame:
    """Shaped like the `features_*` views, each instrument's rows together and in time order.

    Collecting it computes only the columns that the query uses, a batch of instruments at a time.
    """
    known = definitions(settings)
    features = known.features if expressions is None else known.extra_features(expressions)
    schema = {
        "symbol": pl.String(),
        **time_schema(timeframe),
        **dict.fromkeys(["close", "adj_close", "factor"], pl.Float64()),
        **{name: feature.term.dtype for name, feature in features.items()},
        ID: pl.Int32(),
    }

    def source(
        columns: list[str] | None, predicate: pl.Expr | None, limit: int | None, _batch_size: int | None
    ) -> Iterator[pl.DataFrame]:
        columns = list(schema) if columns is None else columns
        used = {*columns, *(() if predicate is None else predicate.meta.root_names())}
        outputs = {name: column(name) for name in ("close", "forward")}
        outputs |= {name: feature.term.node for name, feature in features.items() if name in used}
        spans = stored_series(snapshot, timeframe, ids).with_columns(
            since=pl.col("first").clip(start or date.min), until=pl.col("last").clip(None, end or date.max)
        )
        spans = spans.filter(pl.col("since") <= pl.col("until"))
        labels = prices.labels(snapshot, ids).select(ID, "symbol", "scale")
        factor = pl.col("forward") / pl.col("scale")
        for computed in evaluate(snapshot, timeframe, outputs, spans):
            rows = computed.hstack(runs.spread(labels, computed))
            rows = rows.with_columns(factor=factor, adj_close=pl.col("close") * factor)
            if limit is not None:
                rows, limit = rows.head(limit), max(limit - rows.height, 0)
            yield (rows if predicate is None else rows.filter(predicate)).select(columns)
            if limit == 0:
                return

    return register_io_source(source, schema=schema, is_pure=True, explain_name="mdlake features")
