"""Comparing the stored daily history with what a provider serves today. Nothing is written."""

from collections.abc import Iterator
from contextlib import closing

import polars as pl

from mdlake.catalog.instruments import listing_of
from mdlake.events import Progress
from mdlake.ledger.runs import open_pool
from mdlake.model.enums import Rank
from mdlake.model.schemas import ID, PRICES
from mdlake.model.timeframes import Timeframe
from mdlake.pipeline import Context
from mdlake.pipeline.fetch import fetch
from mdlake.pipeline.plan import FetchTask
from mdlake.providers.contract import Page, Request
from mdlake.providers.registry import provider_class
from mdlake.repair.verify import Problem
from mdlake.store import tables
from mdlake.store.snapshot import Snapshot

_CHECK = "history"
# One source should repeat itself exactly; two see slightly different trades.
_SAME_SOURCE, _OTHER_SOURCE = 2e-6, 5e-3


def compare_history(
    context: Context, snapshot: Snapshot, ids: list[int] | None, provider: str | None
) -> list[Problem]:
    """Compare with `provider`, or else with each instrument's own provider."""
    daily = snapshot.read(tables.SERIES, ids).filter(pl.col("bars") > 0, timeframe=Timeframe.D1.value)
    mapped = snapshot.read(tables.PROVIDER_SYMBOLS).filter(pl.col("last").is_null())
    spellings = {
        (instrument_id, name): symbol
        for instrument_id, name, symbol in mapped.select(ID, "provider", "provider_symbol").iter_rows()
    }
    problems, tasks, now = [], [], context.clock()
    for row in snapshot.read(tables.INSTRUMENTS, daily[ID]).iter_rows(named=True):
        name, listing = provider or row["provider"], listing_of(row)
        serves = name and listing.asset_class in provider_class(name).asset_classes
        if serves and (symbol := spellings.get((row[ID], name)) or provider_class(name).spell(listing)):
            request = Request(listing, symbol, Timeframe.D1, None, now, now)
            tasks.append(FetchTask(row[ID], listing.symbol, name, Timeframe.D1, [request]))
        elif ids is not None:
            problems.append(
                Problem(_CHECK, listing.symbol, "no provider to compare it with", "pass --provider")
            )
    if not tasks and not problems:
        return [Problem(_CHECK, "", "no instrument with daily bars has a provider", "pass --provider")]
    pool = open_pool(context.store, context.clock)
    with closing(pool), closing(fetch(pool, context.settings, tasks)) as replies:
        for done, reply in enumerate(replies, 1):
            context.store.bus.publish(Progress("Comparing history", done, len(tasks)))
            task, fetched = reply.task, reply.fetched
            if fetched.error:
                problems.append(
                    Problem(_CHECK, task.symbol, f"not compared: {fetched.error}", "try again later")
                )
            elif fetched.page:
                problems += _differences(snapshot, task, fetched.page)
    return sorted(problems)


def _differences(snapshot: Snapshot, task: FetchTask, page: Page) -> Iterator[Problem]:
    instrument_id, symbol, provider = task.instrument_id, task.symbol, task.provider
    stored = snapshot.read(tables.bars(Timeframe.D1), [instrument_id])
    first, last = stored["date"][0], stored["date"][-1]
    inside = pl.col("date").is_between(first, last)
    tolerance = pl.when(source=provider).then(_SAME_SOURCE).otherwise(_OTHER_SOURCE)
    not_fixed = pl.col("rank").ne_missing(Rank.FIX.value)
    # The user has already seen these rows in quarantine, or has removed them.
    dealt_with = pl.concat(
        snapshot.read(table, [instrument_id]).select("date", "kind", "timeframe")
        for table in (tables.QUARANTINE, tables.REMOVALS)
    )

    def differs(name: str) -> pl.Expr:
        # A provider's zero stands for a price that it does not know.
        return (pl.col(name) - pl.col(f"{name}_served").replace(0, None)).abs() > tolerance * pl.col(
            name
        ).abs()

    def problem(rows: pl.DataFrame, what: str) -> Problem:
        day = rows["date"].min()
        return Problem(_CHECK, symbol, what, f"mdlake refresh {symbol} --start {day!s}, or mdlake fix")

    served = (
        page.bars.filter(inside).drop_nulls("close").join(dealt_with.filter(timeframe="1d"), "date", "anti")
    )
    both = stored.filter(not_fixed).join(served, "date", suffix="_served", maintain_order="left")
    if not (differing := both.filter(pl.any_horizontal(map(differs, PRICES)))).is_empty():
        name = next(
            name for name in ("close", "open", "high", "low") if differing[:1].select(differs(name)).item()
        )
        day, ours, theirs = differing.select("date", name, f"{name}_served").row(0)
        example = f"on {day} the {name} is {ours:g}, not {theirs:g}"
        yield problem(
            differing,
            f"{differing.height:,} bars differ from {provider}'s; {example}",
        )
    if not (absent := served.join(stored, "date", "anti")).is_empty():
        yield problem(
            absent,
            f"{provider} has {absent.height:,} bars that the lake lacks, from {absent['date'].min()!s}",
        )

    if page.action_dates:
        covered = inside & pl.col("date").is_between(*page.action_dates)
        actions = (
            snapshot.read(tables.ACTIONS, [instrument_id])
            .join(page.actions, ["date", "kind"], "full", suffix="_served", coalesce=True)
            .join(dealt_with, ["date", "kind"], "anti")
            .filter(covered, not_fixed, differs("value").fill_null(True))
            .sort("date")
        )
        if not actions.is_empty():
            day, kind, ours, theirs = actions.select("date", "kind", "value", "value_served").row(0)
            example = f"the {kind} on {day} is {ours or 'absent'}, not {theirs or 'absent'}"
            yield problem(actions, f"{actions.height:,} actions differ from {provider}'s; {example}")
