"""Values on one day for each instrument: from stored features where they serve, and else from bars."""

from collections.abc import Mapping
from datetime import date
from typing import cast

import polars as pl

from mdlake.model.schemas import ID, time_schema
from mdlake.model.timeframes import Timeframe
from mdlake.research.engine.evaluation import evaluate
from mdlake.research.engine.notes import read_note
from mdlake.research.engine.program import Program, collect_all
from mdlake.research.language.graph import ROW, Node, walk
from mdlake.research.language.smoothing import is_recursive
from mdlake.research.language.terms import Term
from mdlake.store import tables
from mdlake.store.snapshot import Snapshot


def cross_section(
    snapshot: Snapshot, timeframe: Timeframe, terms: Mapping[str, Term], wanted: pl.DataFrame
) -> pl.DataFrame:
    """A row for each instrument that has a bar on its `date`: the day's last, if intraday.

    `wanted` is `history.stored_series` with that column.
    """
    outputs = {name: term.node for name, term in terms.items()}
    dtypes = {name: term.dtype for name, term in terms.items()}
    pieces = [pl.DataFrame(schema={ID: pl.Int32(), **time_schema(timeframe), **dtypes})]
    wanted = wanted.filter(pl.col("date").is_between("first", "last"))
    pieces += _from_features(snapshot, timeframe, outputs, wanted)
    unserved = wanted.filter(~pl.col(ID).is_in(pl.concat(pieces)[ID].implode()))
    return pl.concat([*pieces, *_from_bars(snapshot, timeframe, outputs, unserved)])


def _from_features(
    snapshot: Snapshot, timeframe: Timeframe, outputs: Mapping[str, Node], wanted: pl.DataFrame
) -> list[pl.DataFrame]:
    """For the instruments whose stored row is current: its columns, and from bars only what it lacks."""
    names = {key: name for name, key in read_note(snapshot, timeframe).features}
    names |= {"close": "close", "forward": "forward"}
    given = {each for each in walk(outputs.values()) if each.key in names or not _is_pointwise(each)}
    edge = [each for each in walk(outputs.values(), given) if each in given]
    current = wanted.filter((pl.col("date") < pl.col("changed_from")).fill_null(True))
    stored = {each.key: names[each.key] for each in edge if each.key in names}
    if (rows := _stored_rows(snapshot, timeframe, stored, current)).is_empty():
        return []
    if lacking := {each.key: each for each in edge if each.key not in names}:
        served = wanted.filter(pl.col(ID).is_in(rows[ID].implode()))
        computed = pl.concat(_from_bars(snapshot, timeframe, lacking, served))
        rows = rows.join(computed.drop(timeframe.time_columns), ID)
    return collect_all([Program(outputs, given).apply(rows).select(ID, *timeframe.time_columns, *outputs)])


def _is_pointwise(candidate: Node) -> bool:
    """Whether it follows from its inputs' values on one row."""
    in_window = any(each.lookback or each == ROW for each in (candidate, *candidate.inputs))
    return not (in_window or is_recursive(candidate) or candidate.is_column)


def _stored_rows(
    snapshot: Snapshot, timeframe: Timeframe, columns: Mapping[str, str], wanted: pl.DataFrame
) -> pl.DataFrame:
    def on_the_day(rows: pl.LazyFrame, days: pl.DataFrame) -> pl.DataFrame:
        named = rows.select(ID, *timeframe.time_columns, **columns)
        return named.join(days.lazy(), [ID, "date"], "semi", maintain_order="left").collect()

    found = [on_the_day(snapshot.scan(tables.latest(timeframe)), wanted)]
    for (day,), earlier in wanted.join(found[0], ID, "anti").group_by("date"):
        rows = snapshot.scan(tables.features(timeframe), earlier[ID], cast(date, day), cast(date, day))
        found.append(on_the_day(rows, earlier))
    return pl.concat(found).unique(ID, keep="last")


def _from_bars(
    snapshot: Snapshot, timeframe: Timeframe, outputs: Mapping[str, Node], wanted: pl.DataFrame
) -> list[pl.DataFrame]:
    if wanted.is_empty():
        return []
    spans = wanted.with_columns(since="date", until="date")
    return [rows.unique(ID, keep="last") for rows in evaluate(snapshot, timeframe, outputs, spans)]
