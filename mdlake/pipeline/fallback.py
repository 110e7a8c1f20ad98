"""When a provider is down, its fallback supplies the night.

Those bars rank below the provider's own, and do not advance the day from which the provider is next asked. So
when it is back it reads the same days, however long it was away, and its bars take their place.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

import polars as pl

from mdlake.catalog.routing import SERIES, fallback_mappings, routed_series
from mdlake.gaps import freshness
from mdlake.ledger.runs import FAILED, SUCCEEDED
from mdlake.model.enums import Rank
from mdlake.model.markets import MARKETS
from mdlake.model.schemas import ID
from mdlake.pipeline.commit import Commit
from mdlake.pipeline.fetch import collect
from mdlake.pipeline.plan import FetchTask, Row, split_by_symbol
from mdlake.pipeline.run import Run
from mdlake.providers.contract import Cause, HistoryCost
from mdlake.providers.registry import provider_class
from mdlake.store import tables
from mdlake.store.snapshot import Snapshot

_DOWN = [cause.value for cause in Cause if cause.transient or cause in (Cause.REFUSED, Cause.BAD_REPLY)]
_PASSED = pl.col("received") - pl.col("quarantined")


def supply_the_night(run: Run, tasks: Sequence[FetchTask], halted: Collection[str]) -> set[str]:
    """Repeat the unanswered `tasks` with their fallbacks. Return the fallbacks that were given up on."""
    snapshot, today = run.store.snapshot(), run.clock().date()
    failed = snapshot.read(tables.RUN_ITEMS, [run.number]).filter(pl.col("cause").is_in(_DOWN), status=FAILED)
    if failed.is_empty():
        return set()
    routes = routed_series(snapshot, run.settings, today, failed[ID].unique().to_list())
    failed = failed.join(routes.select(*SERIES, "fallback", "market"), SERIES).drop_nulls("fallback")
    failed = failed.remove(pl.col("fallback").is_in(list(halted)))
    by_series = {(task.instrument_id, task.timeframe.value): task for task in tasks if task.requests}
    repeats: list[FetchTask] = []
    for (name,), rows in failed.group_by("fallback", maintain_order=True):
        unanswered = [by_series[key] for key in rows.select(SERIES).iter_rows() if key in by_series]
        billed = provider_class(name).history_cost is HistoryCost.MONEY
        # A whole history is bought only when the user asks for it.
        repeats += for_fallback(snapshot, [t for t in unanswered if t.requests[0].start or not billed], name)
    if not repeats:
        return set()
    given_up = collect(run, repeats, False, "Fetching from the fallback").halted
    with run.commit(catch_up=False) as commit:
        _record_supplied(commit, failed)
    return given_up


def for_fallback(snapshot: Snapshot, tasks: Sequence[FetchTask], name: str) -> Iterator[FetchTask]:
    """Yield a task for the same days from the provider `name`, for each task that it has a symbol for."""
    mappings: dict[int, list[Row]] = defaultdict(list)
    for row in fallback_mappings(snapshot, [task.instrument_id for task in tasks], name).to_dicts():
        mappings[row[ID]].append(row)
    for task in tasks:
        asked, end = task.requests[0], task.requests[-1].end
        own = mappings[task.instrument_id]
        # Actions may be listed under the ticker of their day, so a ticker with dates must not look back.
        actions_from = None if any(each["first"] for each in own) else asked.actions_from
        requests = [
            replace(asked, provider_symbol=symbol, start=since, end=until, actions_from=actions_from)
            for symbol, since, until in split_by_symbol(own, asked.listing.market, asked.start, end)
        ]
        if requests:
            yield FetchTask(
                task.instrument_id, task.symbol, name, task.timeframe, requests, Rank.FALLBACK, True
            )


def _record_supplied(commit: Commit, failed: pl.DataFrame) -> None:
    """Count a series as fetched if its fallback's bars passed the gate and reach the last session."""
    tx, now = commit.tx, commit.log.get("started")
    closes = freshness.closes(tx, failed["market"], now)
    settled = pl.col("market").replace_strict(
        {code: now - freshness.settling(MARKETS[code], commit.settings.gate) for code in failed["market"]}
    )
    due = closes.filter(pl.col("close") <= settled).group_by("market").agg(due=pl.max("date"))
    supplied = (
        commit.log.items()
        .join(failed.select(*SERIES, "fallback", "market", passed=_PASSED), SERIES)
        .join(tx.read(tables.SERIES, failed[ID]).select(*SERIES, "last"), SERIES)
        .join(due, "market")
        .filter(pl.col("passed") < _PASSED, pl.col("last") >= pl.col("due"))
        .sort("symbol")
    )
    if supplied.is_empty():
        return
    # The cause stays, since the next run orders its requests by it.
    tx.put(tables.RUN_ITEMS, tables.RUN_ITEMS.conform(supplied.with_columns(status=pl.lit(SUCCEEDED))))
    commit.log.record(supplied.clear())  # this counts the run's failures again
    for (source, name), rows in supplied.group_by("source", "fallback", maintain_order=True):
        commit.log.add_message(
            f"The fallback {name} supplied {rows.height:,} series that {source} did not: {rows['reason'][0]}"
        )
