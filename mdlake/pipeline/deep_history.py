"""Fetching from the fallback the daily history that is older than the main provider's plan."""

from collections.abc import Collection
from dataclasses import replace
from datetime import timedelta

import polars as pl

from mdlake.catalog.instruments import listing_of
from mdlake.catalog.routing import fallback_mappings, routed_series
from mdlake.ledger import doubts
from mdlake.ledger.doubts import NIGHT
from mdlake.model.enums import Rank
from mdlake.model.schemas import ID
from mdlake.model.timeframes import Timeframe
from mdlake.pipeline.fetch import collect
from mdlake.pipeline.plan import EARLIER_OVERLAP, FetchTask, Row, earlier_requests, spare_requests
from mdlake.pipeline.run import Run
from mdlake.pipeline.spin_offs import record_reads
from mdlake.pipeline.whole_market.progress import still_loading
from mdlake.providers.contract import Cause, HistoryCost
from mdlake.providers.registry import provider_class, reach
from mdlake.store import tables
from mdlake.store.tables.audits import FALLBACK_READS
from mdlake.store.tables.market_days import FETCHED_DAYS

_DAILY = Timeframe.D1
_PURPOSE = "older history"
_LONG_WEEKEND = timedelta(days=4)


def fetch_deep_history(run: Run, ids: list[int] | None, halted: Collection[str]) -> set[str]:
    """Ask the fallback for each series' earlier bars: once, and again while they are in doubt.

    Return the providers that were given up on.

    The request overlaps the first stored bars, so the merge checks that both are one security on one scale.
    """
    snapshot, now = run.store.snapshot(), run.clock()
    series = routed_series(snapshot, run.settings, now.date(), ids).filter(
        "kept", pl.col("fetched_to").is_not_null(), pl.col("bars") > 0, timeframe=_DAILY.value
    )
    pairs = series.select("provider", "fallback").drop_nulls().unique()
    pairs = pairs.filter(
        pl.Series([_goes_deeper(run, *each) for each in pairs.iter_rows()], dtype=pl.Boolean)
    )
    series = series.join(pairs.remove(pl.col("fallback").is_in(list(halted))), pairs.columns, "semi")
    if series.is_empty():
        return set()
    due = _due(run, series)
    spare = {name: float(spare_requests(run, name)) for name in set(due["fallback"])}
    allowed = pl.col("fallback").replace_strict(spare, default=0, return_dtype=pl.Float64)
    due = due.filter(pl.int_range(pl.len()).over("fallback") < allowed)
    mappings: dict[tuple[int, str], list[Row]] = {}
    for (name,), rows in due.group_by("fallback"):
        usual = fallback_mappings(snapshot, rows[ID].to_list(), name)
        mappings |= {(key, name): own.to_dicts() for (key,), own in usual.group_by(ID)}
    tasks = []
    for row in due.iter_rows(named=True):
        listing, name = listing_of(row), row["fallback"]
        own = mappings.get((row[ID], name), [])
        if requests := earlier_requests(listing, own, row["start"], row["until"], now):
            task = FetchTask(row[ID], listing.symbol, name, _DAILY, requests, Rank.FALLBACK)
            tasks.append(replace(task, fills=True, extends=True))
    if not tasks:
        return set()
    given_up = collect(run, tasks, False, "Fetching older history").halted
    with run.commit(catch_up=False) as commit:
        firsts = commit.tx.read(tables.SERIES, due[ID]).filter(timeframe=_DAILY.value)
        deeper = firsts.join(due, ID, suffix="_before").filter(pl.col("first") < pl.col("first_before"))
        for (name,), rows in due.filter("in_doubt").group_by("fallback"):
            record_reads(commit.tx, rows.select(ID, through="last"), name, _PURPOSE, now)
        commit.log.withdraw_failures(deeper[ID], Cause.TOO_OLD.value)
    return given_up


def _goes_deeper(run: Run, provider: str, fallback: str) -> bool:
    own, other = (reach(name, _DAILY, run.settings) for name in (provider, fallback))
    affordable = provider_class(fallback).history_cost is not HistoryCost.MONEY
    return (
        provider_class(provider).has_plans
        and affordable
        and own is not None
        and (other is None or other > own)
    )


def _due(run: Run, series: pl.DataFrame) -> pl.DataFrame:
    """Select the series to ask for, from `start` until the day `until`. Those `in_doubt` come last."""
    snapshot = run.store.snapshot()
    fetched = snapshot.read(FETCHED_DAYS)
    asked = fetched.select(ID, fallback="provider", asked_from="first", asked_for="start")
    served = snapshot.read(tables.ACTION_COVERAGE).group_by(ID, "source").agg(pl.min("first"))
    rows = (
        series.join(still_loading(snapshot), [ID, "provider"], "anti")
        .join(fetched.select(ID, "provider", "start"), [ID, "provider"], "left")
        .join(asked, [ID, "fallback"], "left")
        .join(served.select(ID, fallback="source", served_from="first"), [ID, "fallback"], "left")
        .join(served.select(ID, provider="source", own_from="first"), [ID, "provider"], "left")
    )
    start, first = pl.col("start"), pl.col("first")
    was_asked = pl.col("asked_from").is_not_null() & (pl.col("asked_for") <= start).fill_null(
        pl.col("asked_for").is_null()
    )
    # The fallback was the main provider once, and gave these bars then.
    gave_them = start.is_null() & (pl.col("served_from") <= first + _LONG_WEEKEND).fill_null(False)
    done = (was_asked | gave_them | (start >= first - _LONG_WEEKEND)).fill_null(False)
    in_doubt = pl.col(ID).is_in(_in_doubt(run, rows).implode())
    until = pl.when(in_doubt).then(pl.max_horizontal("own_from", first)).otherwise(first)
    return rows.filter(~done | in_doubt).with_columns(in_doubt=in_doubt, until=until).sort("in_doubt", ID)


def _in_doubt(run: Run, series: pl.DataFrame) -> pl.Series:
    """Find the series with a doubt from before their provider's bars. Each try doubles the wait."""
    snapshot = run.store.snapshot()
    reads = snapshot.read(FALLBACK_READS).filter(purpose=_PURPOSE).select(ID, "read", fallback="provider")
    found = (
        snapshot.read(tables.DOUBTS)
        .filter(doubts.IS_OPEN, pl.col("level") != doubts.WATCHED)
        .join(series.drop_nulls("asked_from").select(ID, "fallback", "own_from"), ID)
        .filter(pl.col("date") <= pl.col("own_from") + EARLIER_OVERLAP)
        .join(reads, [ID, "fallback"], "left")
    )
    last_try = pl.max_horizontal("read", "since")
    return found.filter(run.clock() - last_try >= pl.max_horizontal(last_try - pl.col("since"), NIGHT))[ID]
