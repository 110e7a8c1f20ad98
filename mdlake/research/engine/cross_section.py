"""Evaluate outputs on one day for each instrument, from stored features where possible and else from bars."""

from collections.abc import Mapping
from datetime import date
from typing import cast

import polars as pl

from mdlake.expr.graph import ROW, Node, walk
from mdlake.expr.kernels.stateful import is_stateful
from mdlake.model.schemas import ID
from mdlake.model.timeframes import Timeframe
from mdlake.research.engine.checkpoints import read_note
from mdlake.research.engine.evaluation import evaluate, no_rows
from mdlake.research.engine.inputs import InputReader
from mdlake.research.engine.panel import Ranking, panel
from mdlake.research.engine.program import Program
from mdlake.store import tables
from mdlake.store.snapshot import Snapshot
from mdlake.store.tables import Table


def cross_section(
    snapshot: Snapshot,
    timeframe: Timeframe,
    outputs: Mapping[str, Node],
    wanted: pl.DataFrame,
    universe: str | None = None,
) -> pl.DataFrame:
    """Return a row for each instrument that has a bar on its `date`. Intraday, use the day's last bar.

    `wanted` comes from `scan_days.candidates` for `universe`, and must be complete if any output is ranked.
    """
    wanted = wanted.filter(pl.col("date").is_between("first", "last"))
    if wanted.is_empty():
        pieces = []
    elif any(each.ranked for each in outputs.values()):
        pieces = _ranked(snapshot, timeframe, outputs, wanted, universe)
    else:
        pieces = _unranked(snapshot, timeframe, outputs, wanted)
    return pl.concat([no_rows(timeframe, outputs), *pieces])


def _ranked(
    snapshot: Snapshot,
    timeframe: Timeframe,
    outputs: Mapping[str, Node],
    wanted: pl.DataFrame,
    universe: str | None,
) -> list[pl.DataFrame]:
    ranking = Ranking(outputs, timeframe)
    if timeframe.intraday or (ranking.across_markets and wanted["market"].n_unique() > 1):
        # A peer's bar at the same time may not be its own last bar of the day, so evaluate every bar.
        days = cast(date, wanted["date"].min()), cast(date, wanted["date"].max())
        frames = panel(snapshot, timeframe, outputs, *days, universe)
        return [_on_the_day(rows.lazy(), wanted) for rows in frames]
    pieces = _unranked(snapshot, timeframe, ranking.inputs, wanted)
    return [ranking.apply(pl.concat(pieces))] if pieces else []


def _unranked(
    snapshot: Snapshot, timeframe: Timeframe, outputs: Mapping[str, Node], wanted: pl.DataFrame
) -> list[pl.DataFrame]:
    pieces = []
    day = pl.col("date")
    current = (day < pl.col("changed_from")).fill_null(True)
    for table, there in (
        (tables.latest(timeframe), day == pl.col("last")),
        (tables.features(timeframe), pl.lit(True)),
    ):
        rows = _from_table(snapshot, timeframe, table, outputs, wanted.filter(current, there))
        if rows is not None:
            pieces.append(rows)
            if rows.height == wanted.height:
                return pieces
            wanted = wanted.filter(~pl.col(ID).is_in(rows[ID].implode()))
    return pieces + _from_bars(snapshot, timeframe, outputs, wanted)


def _from_table(
    snapshot: Snapshot, timeframe: Timeframe, table: Table, outputs: Mapping[str, Node], wanted: pl.DataFrame
) -> pl.DataFrame | None:
    """Evaluate the instruments that have a stored row, reading bars only for what that row lacks."""
    if wanted.is_empty():
        return None
    names = {key: name for name, key in read_note(snapshot, timeframe).features}
    names |= {name: name for name in table.columns}
    given = {each for each in walk(outputs.values()) if each.key in names or not _is_pointwise(each)}
    edge = [each for each in walk(outputs.values(), given) if each in given]
    stored = {each.key: names[each.key] for each in edge if each.key in names}
    found = [
        _on_the_day(rows.select(ID, *timeframe.time_columns, **stored), those)
        for rows, those in _stored_rows(snapshot, table, wanted)
    ]
    if (rows := pl.concat(found)).is_empty():
        return None
    rows = InputReader(snapshot, timeframe, [each for each in edge if each.external], evaluate).attach(rows)
    if lacking := {each.key: each for each in edge if each.key not in names and not each.external}:
        served = wanted.filter(pl.col(ID).is_in(rows[ID].implode()))
        computed = pl.concat(_from_bars(snapshot, timeframe, lacking, served))
        rows = rows.join(computed.drop(timeframe.time_columns), ID)
    return Program(outputs, given).apply(rows, ID, *timeframe.time_columns)


def _is_pointwise(candidate: Node) -> bool:
    """Tell whether the node depends only on its inputs' values in the same row."""
    return not (
        ROW in candidate.inputs or is_stateful(candidate) or candidate.is_column or candidate.external
    )


def _stored_rows(
    snapshot: Snapshot, table: Table, wanted: pl.DataFrame
) -> list[tuple[pl.LazyFrame, pl.DataFrame]]:
    if not table.periods:
        return [(snapshot.scan(table), wanted)]
    days = wanted.partition_by("date", as_dict=True).items()
    return [(snapshot.scan(table, those[ID], day, day), those) for (day,), those in days]


def _on_the_day(rows: pl.LazyFrame, wanted: pl.DataFrame) -> pl.DataFrame:
    on_it = rows.join(wanted.lazy().select(ID, "date"), [ID, "date"], "semi", maintain_order="left")
    return on_it.filter(pl.col(ID).is_last_distinct()).collect(engine="in-memory")


def _from_bars(
    snapshot: Snapshot, timeframe: Timeframe, outputs: Mapping[str, Node], wanted: pl.DataFrame
) -> list[pl.DataFrame]:
    spans = wanted.with_columns(since="date", until="date")
    pieces = list(evaluate(snapshot, timeframe, outputs, spans))
    return [pl.concat(pieces).unique(ID, keep="last")] if pieces else []
