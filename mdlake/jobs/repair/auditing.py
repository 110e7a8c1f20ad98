"""Comparing all stored daily history with what a provider serves today. Nothing is written."""

from collections.abc import Iterator
from contextlib import closing

import polars as pl

from mdlake.catalog.instruments import listing_of
from mdlake.config import Settings
from mdlake.events import Bus, Progress
from mdlake.ingest.ledger import Clock
from mdlake.ingest.plan import Order
from mdlake.jobs.nightly.collecting import fetch
from mdlake.jobs.repair.verifying import Problem
from mdlake.model.schemas import ID, PRICES
from mdlake.model.terms import Rank
from mdlake.model.timeframes import Timeframe
from mdlake.providers.contract import Page, Request
from mdlake.providers.pool import ProviderPool
from mdlake.providers.registry import provider_class
from mdlake.store import tables
from mdlake.store.manifest import HIDDEN
from mdlake.store.snapshot import Snapshot

_CHECK = "history"
# One source should repeat itself exactly; two see slightly different trades.
_SAME_SOURCE, _OTHER_SOURCE = 2e-6, 5e-3


def audit(
    snapshot: Snapshot,
    settings: Settings,
    bus: Bus,
    clock: Clock,
    ids: list[int] | None,
    provider: str | None,
) -> list[Problem]:
    """Against `provider`, or else against each instrument's own."""
    daily = snapshot.read(tables.SERIES, ids).filter(pl.col("bars") > 0, timeframe=Timeframe.D1.value)
    mapped = snapshot.read(tables.PROVIDER_SYMBOLS).filter(pl.col("last").is_null())
    spellings = {
        (owner, name): symbol
        for owner, name, symbol in mapped.select(ID, "provider", "provider_symbol").iter_rows()
    }
    problems, orders, now = [], [], clock()
    for row in snapshot.read(tables.INSTRUMENTS, daily[ID]).iter_rows(named=True):
        name, listing = provider or row["provider"], listing_of(row)
        serves = name and listing.asset_class in provider_class(name).asset_classes
        if serves and (symbol := spellings.get((row[ID], name)) or provider_class(name).spell(listing)):
            request = Request(listing, symbol, Timeframe.D1, None, now, now)
            orders.append(Order(row[ID], listing.symbol, name, Timeframe.D1, [request]))
        elif ids is not None:
            problems.append(
                Problem(_CHECK, listing.symbol, "no provider to compare it with", "pass --provider")
            )
    if not orders and not problems:
        return [Problem(_CHECK, "", "no instrument with daily bars has a provider", "pass --provider")]
    pool = ProviderPool(snapshot.root / HIDDEN, clock)
    with closing(pool), closing(fetch(pool, settings, orders)) as arrivals:
        for done, arrival in enumerate(arrivals, 1):
            bus.publish(Progress("Comparing history", done, len(orders)))
            order, fetched = arrival.order, arrival.fetched
            if fetched.error:
                problems.append(
                    Problem(_CHECK, order.symbol, f"not compared: {fetched.error}", "try again later")
                )
            elif fetched.page:
                problems += _differences(snapshot, order, fetched.page)
    return sorted(problems)


def _differences(snapshot: Snapshot, order: Order, page: Page) -> Iterator[Problem]:
    owner, symbol, provider = order.instrument_id, order.symbol, order.provider
    stored = snapshot.read(tables.bars(Timeframe.D1), [owner])
    first, last = stored["date"][0], stored["date"][-1]
    inside = pl.col("date").is_between(first, last)
    tolerance = pl.when(source=provider).then(_SAME_SOURCE).otherwise(_OTHER_SOURCE)
    not_fixed = pl.col("rank").ne_missing(Rank.FIX.value)
    # The user has seen these, or has had the last word on them.
    dealt_with = pl.concat(
        snapshot.read(table, [owner]).select("date", "kind", "timeframe")
        for table in (tables.QUARANTINE, tables.REMOVALS)
    )

    def apart(name: str) -> pl.Expr:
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
    if not (differing := both.filter(pl.any_horizontal(map(apart, PRICES)))).is_empty():
        name = next(
            name for name in ("close", "open", "high", "low") if differing[:1].select(apart(name)).item()
        )
        day, ours, theirs = differing.select("date", name, f"{name}_served").row(0)
        told = f"on {day} the {name} is {ours:g}, not {theirs:g}"
        yield problem(
            differing,
            f"{differing.height:,} bars differ from {provider}'s; {told}",
        )
    if not (absent := served.join(stored, "date", "anti")).is_empty():
        yield problem(
            absent,
            f"{provider} has {absent.height:,} bars that the lake lacks, from {absent['date'].min()!s}",
        )

    if page.action_dates:
        covered = inside & pl.col("date").is_between(*page.action_dates)
        actions = (
            snapshot.read(tables.ACTIONS, [owner])
            .join(page.actions, ["date", "kind"], "full", suffix="_served", coalesce=True)
            .join(dealt_with, ["date", "kind"], "anti")
            .filter(covered, not_fixed, apart("value").fill_null(True))
            .sort("date")
        )
        if not actions.is_empty():
            day, kind, ours, theirs = actions.select("date", "kind", "value", "value_served").row(0)
            told = f"the {kind} on {day} is {ours or 'absent'}, not {theirs or 'absent'}"
            yield problem(actions, f"{actions.height:,} actions differ from {provider}'s; {told}")
