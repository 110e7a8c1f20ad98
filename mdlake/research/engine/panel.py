"""Values on every bar that a scan looks at, over a range of days, in bounded memory."""

import math
from collections.abc import Iterator, Mapping
from datetime import date, timedelta

import polars as pl

from mdlake.expr.graph import Node
from mdlake.model.markets import LONGEST_CLOSURE
from mdlake.model.schemas import ID
from mdlake.model.timeframes import Timeframe
from mdlake.research.engine.evaluation import evaluate, wanted_rows
from mdlake.research.engine.history import spanning
from mdlake.research.engine.ranking import Ranking
from mdlake.research.scan_days import roster, scan_periods
from mdlake.store.snapshot import Snapshot

_RANKED_CELLS = 50_000_000  # held at once


def panel(
    snapshot: Snapshot,
    timeframe: Timeframe,
    outputs: Mapping[str, Node],
    start: date | None,
    end: date | None,
    universe: str | None,
) -> Iterator[pl.DataFrame]:
    """`instrument_id`, the time columns and the outputs.

    In a frame, each instrument's rows are one run in time order, and any later frame has only later ones.
    """
    listed = roster(snapshot, timeframe).drop_nulls("last")
    stays = scan_periods(snapshot, listed, universe)

    def own(nodes: Mapping[str, Node], first: date | None, last: date | None) -> Iterator[pl.DataFrame]:
        wanted = spanning(stays, first, last)
        outer = wanted.group_by(ID).agg(pl.min("since"), pl.max("until"))
        spans = listed.join(outer, ID, maintain_order="left")
        for rows in evaluate(snapshot, timeframe, nodes, spans):
            if (rows := rows if wanted.height == spans.height else wanted_rows(rows, wanted)).height:
                yield rows

    if not any(each.ranked for each in outputs.values()):
        yield from own(outputs, start, end)
        return
    ranking = Ranking(outputs, timeframe)
    across = ranking.across_markets and listed.join(stays, ID, "semi")["market"].n_unique() > 1
    for first, last in _date_ranges(spanning(listed, start, end), len(ranking.inputs) + 2):
        if not across:
            if pieces := list(own(ranking.inputs, first, last)):
                yield ranking.apply(pl.concat(pieces))
        elif pieces := list(own(ranking.inputs, first - LONGEST_CLOSURE, last + timedelta(days=1))):
            yield ranking.apply_across(pl.concat(pieces), listed).filter(
                pl.col("date").is_between(first, last)
            )


def _date_ranges(spans: pl.DataFrame, width: int) -> Iterator[tuple[date, date]]:
    """Ranges of days that cover `spans`, none with too many rows of this width."""
    if spans.is_empty():
        return
    first, last, since, until = (pl.col(name).cast(pl.Int32) for name in ("first", "last", "since", "until"))
    busiest = spans.select((pl.col("bars") / (last - first + 1)).sum()).item()
    days = math.ceil(_RANKED_CELLS / (busiest * width))
    start, end = spans.select(since.min(), until.max()).row(0)
    epoch = date(1970, 1, 1)
    for day in range(start, end + 1, days):
        yield epoch + timedelta(days=day), epoch + timedelta(days=min(day + days - 1, end))
