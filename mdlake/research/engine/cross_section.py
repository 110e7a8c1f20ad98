"""Evaluate outputs on one day for each instrument, from stored features where possible and else from bars."""

from collections.abc import Mapping
from datetime import date
from typing import cast

import polars as pl

from mdlake.expr.graph import Node, frontier
from mdlake.expr.plan import Plan
from mdlake.model.schemas import ID
from mdlake.model.timeframes import Timeframe
from mdlake.research.engine.checkpoints import read_note
from mdlake.research.engine.evaluation import evaluate, no_rows
from mdlake.research.engine.inputs import InputReader
from mdlake.research.engine.panel import Ranking, panel
from mdlake.store import tables
from mdlake.store.snapshot import Snapshot
from mdlake.store.tables import Table
from mdlake.store.tables.research import SCAN_INPUTS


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
    elif any(each.cross_sectional for each in outputs.values()):
        pieces = _ranked(snapshot, timeframe, outputs, wanted, universe)
    else:
        pieces = _unranked(snapshot, timeframe, outputs, wanted, universe)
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
    pieces = _unranked(snapshot, timeframe, ranking.inputs, wanted, universe)
    return [ranking.apply(pl.concat(pieces))] if pieces else []


def _unranked(
    snapshot: Snapshot,
    timeframe: Timeframe,
    outputs: Mapping[str, Node],
    wanted: pl.DataFrame,
    universe: str | None,
) -> list[pl.DataFrame]:
    note, day = read_note(snapshot, timeframe), pl.col("date")
    features = {key: name for name, key in note.features}

    def from_bars(nodes: Mapping[str, Node], those: pl.DataFrame) -> list[pl.DataFrame]:
        spans = those.with_columns(since="date", until="date")
        pieces = list(evaluate(snapshot, timeframe, nodes, spans, universe))
        return [pl.concat(pieces).unique(ID, keep="last")] if pieces else []

    def from_table(table: Table, names: dict[str, str], those: pl.DataFrame) -> pl.DataFrame:
        """Evaluate the instruments that have a stored row, reading bars only for what that row lacks."""
        names = names | {name: name for name in table.columns}
        edge = frontier(outputs.values(), lambda each: each.key in names or not _is_formula(each))
        stored = {each.key: names[each.key] for each in edge if each.key in names}
        rows = pl.concat(
            _on_the_day(rows.select(ID, **{name: name for name in timeframe.time_columns} | stored), some)
            for rows, some in _stored_rows(snapshot, table, those)
        )
        if rows.is_empty():
            return no_rows(timeframe, outputs)
        externals = [each for each in edge if each.external]
        rows = InputReader(snapshot, timeframe, externals, universe).attach(rows)
        if lacking := {each.key: each for each in edge if each.key not in names and not each.external}:
            computed = pl.concat(from_bars(lacking, those.filter(pl.col(ID).is_in(rows[ID].implode()))))
            rows = rows.join(computed.drop(timeframe.time_columns), ID)
        return Plan(outputs, edge).apply(rows, ID, *timeframe.time_columns)

    newest = (
        (SCAN_INPUTS, features | {key: key for key in note.scan_inputs}, pl.lit(True))
        if note.scan_inputs
        else (tables.latest(timeframe), features, day == pl.col("last"))
    )
    pieces, current = [], (day < pl.col("changed_from")).fill_null(True)
    for table, names, there in (newest, (tables.features(timeframe), features, pl.lit(True))):
        if (those := wanted.filter(current, there)).height:
            pieces.append(from_table(table, names, those))
            if pieces[-1].height == wanted.height:
                return pieces
            wanted = wanted.filter(~pl.col(ID).is_in(pieces[-1][ID].implode()))
    return pieces + from_bars(outputs, wanted)


def _is_formula(candidate: Node) -> bool:
    """Tell whether the node is computed from its inputs' values in the same row."""
    return not (candidate.is_window or candidate.is_column or candidate.external)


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
