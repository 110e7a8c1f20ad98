"""Compute features on demand, over any part of the history."""

from collections.abc import Iterator, Mapping
from datetime import date

import polars as pl

from mdlake.config import Settings
from mdlake.expr.graph import Node, column
from mdlake.model.schemas import ID, time_schema
from mdlake.model.timeframes import Timeframe
from mdlake.prices import segments
from mdlake.research.definitions import Features, definitions
from mdlake.research.engine.evaluation import evaluate, no_rows, split_ranked
from mdlake.research.engine.history import spanning, stored_series
from mdlake.research.engine.panel import panel
from mdlake.research.requirements import check_requirements
from mdlake.store import prices
from mdlake.store.lazy_frames import names_in, streamed
from mdlake.store.snapshot import Snapshot

_ADJUSTED = {"adj_close": pl.col("close") * prices.FACTOR, "factor": prices.FACTOR}


def compute_features(
    snapshot: Snapshot,
    settings: Settings,
    expressions: Features,
    ids: list[int] | None,
    timeframe: Timeframe,
    start: date | None,
    end: date | None,
    universe: str | None = None,
) -> pl.LazyFrame:
    """Return a frame shaped like the `features_*` views, with each instrument's rows together in time order.

    Collecting it computes only the columns that the query uses, for one batch of instruments at a time.
    """
    features = definitions(settings).chosen_features(expressions)
    check_requirements(snapshot, timeframe, features.values(), ids)
    schema = {
        "symbol": pl.String(),
        **time_schema(timeframe),
        **dict.fromkeys(["close", "adj_close", "factor"], pl.Float64()),
        **{name: feature.term.dtype for name, feature in features.items()},
        ID: pl.Int32(),
    }

    def batches(used: set[str], tests: list[pl.Expr]) -> Iterator[pl.DataFrame]:
        chosen = ids
        if by_symbol := [each for each in tests if names_in(each) <= {ID, "symbol"}]:
            passing = prices.labels(snapshot).filter(by_symbol)[ID]
            chosen = list(set(passing) if ids is None else set(passing) & set(ids))
        outputs = {name: feature.term.node for name, feature in features.items() if name in used}
        adjusted = {name: each for name, each in _ADJUSTED.items() if name in used}
        labels = prices.labels(snapshot).select(ID, *used & {"symbol"}, *["scale"] * bool(adjusted))
        for computed in _computed(snapshot, timeframe, outputs, chosen, start, end, universe):
            rows = computed.hstack(segments.spread(labels, computed))
            yield rows.with_columns(**adjusted) if adjusted else rows

    return streamed("features", schema, batches)


def _computed(
    snapshot: Snapshot,
    timeframe: Timeframe,
    outputs: Mapping[str, Node],
    ids: list[int] | None,
    start: date | None,
    end: date | None,
    universe: str | None,
) -> Iterator[pl.DataFrame]:
    """Yield the outputs in batches. Ranks are among the universe or the whole lake, whatever `ids` are."""
    own, ranked = split_ranked({name: column(name) for name in ("close", "forward")} | dict(outputs))
    spans = spanning(stored_series(snapshot, timeframe, ids), start, end)
    frames = (rows for rows in evaluate(snapshot, timeframe, own, spans) if rows.height)
    if not ranked:
        return frames
    asked = pl.col(ID).is_in(spans[ID].implode())
    pieces = (rows.filter(asked) for rows in panel(snapshot, timeframe, ranked, start, end, universe))
    ranks, keys = pl.concat([no_rows(timeframe, ranked), *pieces]), [ID, *timeframe.time_columns]

    def with_ranks(rows: pl.DataFrame) -> pl.DataFrame:
        near = ranks.filter(pl.col(ID).is_between(rows[ID][0], rows[ID][-1]))
        return rows.join(near, keys, "left", maintain_order="left")

    return map(with_ranks, frames)
