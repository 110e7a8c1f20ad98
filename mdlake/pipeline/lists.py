"""Following lists: the run that adds one, and the steps of a refresh that keep them current.

A refresh updates the lists before it plans (`update_lists`). Once the members' bars are in, it looks for past
members (`find_past_members`), and in its last commit it stops fetching those that have ended (`tidy_up`).
"""

from collections.abc import Collection, Iterator
from contextlib import closing
from datetime import date
from itertools import groupby, islice
from math import isinf

import polars as pl

from mdlake.catalog import lists, past_members, routing
from mdlake.catalog.instruments import listing_of
from mdlake.catalog.list_updates import ListUpdate, apply_list
from mdlake.catalog.past_members import SILENCE
from mdlake.catalog.spans import DAY
from mdlake.events import Progress
from mdlake.ledger.doubts import NIGHT
from mdlake.ledger.runs import LIST, REFRESH
from mdlake.model.calendars import day_start, local_date
from mdlake.model.enums import STOCK_TYPES
from mdlake.model.markets import MARKETS
from mdlake.model.schemas import ID
from mdlake.model.text import counted, name_some
from mdlake.model.timeframes import Timeframe
from mdlake.pipeline import Context
from mdlake.pipeline.commit import Commit
from mdlake.pipeline.plan import spare_requests
from mdlake.pipeline.run import Kind, Run, start_run
from mdlake.providers.contract import Cause, HistoryCost, Request
from mdlake.providers.lists import download, provider_of
from mdlake.providers.lists.contract import MemberList
from mdlake.providers.registry import provider_class, reach
from mdlake.providers.tasks import fetch_all
from mdlake.store import tables

US = MARKETS["US"]
_NO_BARS = [cause.value for cause in Cause if cause.is_final]


def add_list(context: Context, name: str) -> ListUpdate:
    """Download a list and apply it. If that fails, nothing is changed."""
    listed = _download(context, provider_of(name))[name]
    with start_run(context, LIST, Kind.CATALOG) as run, run.last_commit() as commit:
        update = _apply(commit, name, listed)
        past_members.separate_other_companies(commit.tx)
        past_members.ask_again(commit.tx, name)
    return update


def update_lists(run: Run) -> None:
    """Update the lists that the lake follows. A failure is noted in the run, and costs no bars."""
    for provider, group in groupby(lists.followed(run.store.snapshot()), provider_of):
        downloaded = None
        for name in group:
            try:
                downloaded = downloaded or _download(run.context, provider)
                with run.commit(catch_up=False) as commit:
                    _apply(commit, name, downloaded[name])
            except Exception as error:
                with run.commit(catch_up=False) as commit:
                    commit.log.add_message(f"{name} keeps its members, since it was not updated. {error}")


def _download(context: Context, provider: str) -> dict[str, MemberList]:
    context.store.bus.publish(Progress(f"Downloading the list from {provider}", 0, None))
    return download(provider, context.settings.provider(provider), local_date(US, context.clock()))


def _apply(commit: Commit, name: str, listed: MemberList) -> ListUpdate:
    update = apply_list(commit.tx, commit.settings, name, listed, provider_of(name), commit.run)
    commit.log.add_message(*[f"In {name}, {update.changes}."] * bool(update.changes), *update.notes)
    return update


def find_past_members(run: Run, start: date | None, halted: Collection[str]) -> list[int]:
    """Ask the route, and then the fallback, for each past member that it has not been asked for yet.

    Return those that it has, which are fetched from now on. With `start`, leave out those that left earlier.
    """
    found: list[int] = []
    for name in dict.fromkeys(filter(None, [run.settings.routes.equity, run.settings.fallbacks.equity])):
        # No list is reason enough to spend money.
        if name in halted or provider_class(name).history_cost is HistoryCost.MONEY:
            continue
        spare = spare_requests(run, name)
        requests = dict(islice(_samples(run, name, start), None if isinf(spare) else max(int(spare), 0)))
        if not (answers := _ask(run, name, requests)):
            continue
        served = [number for number, has_bars in answers.items() if has_bars]
        with run.commit(catch_up=False) as commit:
            unserved = pl.Series(ID, list(answers.keys() - set(served)), pl.Int32).to_frame()
            past_members.record_unserved(commit.tx, unserved.with_columns(provider=pl.lit(name)))
            routing.start_fetching(commit.tx, run.settings, served, name)
            waiting = f" The next refresh asks for {len(requests) - len(answers):,} more." * (
                len(answers) < len(requests)
            )
            commit.log.add_message(
                f"Asked {name} for {counted(len(answers), 'past member')}, and found bars for "
                f"{len(served):,}.{waiting}"
            )
        found += served
    return found


def _samples(run: Run, name: str, start: date | None) -> Iterator[tuple[int, Request]]:
    """Yield a request for two weeks of each past member's membership, the latest leavers first.

    They are the first weeks that the provider can be expected to have. A company that took the ticker later
    has no bars for them.
    """
    snapshot, now = run.store.snapshot(), run.clock()
    if (wanted := past_members.to_look_for(snapshot)).is_empty():
        return
    depth, usual = reach(name, Timeframe.D1, run.settings), past_members.history_start(snapshot)
    oldest = max(start or date.min, (now - depth).date() + DAY if depth else date.min)
    for row in wanted.filter(~pl.col("asked").list.contains(name), pl.col("last") >= oldest).to_dicts():
        if symbol := routing.spell(name, row, row["symbol"]):
            first = max(row["first"] or date.min, oldest, min(usual or date.max, row["last"] - SILENCE))
            since, until = (day_start(US, day) for day in (first, min(first + SILENCE, row["last"]) + DAY))
            yield row[ID], Request(listing_of(row), symbol, Timeframe.D1, since, until, now)


def _ask(run: Run, name: str, requests: dict[int, Request]) -> dict[int, bool]:
    """Return whether a provider has a stock's bars for each request that it answered. No bar is stored."""
    if not requests:
        return {}
    provider, answers = run.providers.open(name, run.settings.provider(name)), {}
    ids = {id(request): number for number, request in requests.items()}
    with closing(fetch_all([(provider, request) for request in requests.values()])) as replies:
        for done, reply in enumerate(replies, 1):
            run.store.bus.publish(Progress("Looking for past members", done, len(requests)))
            if reply.error is None or reply.error.cause.is_final:
                page = reply.page
                answers[ids[id(reply.request)]] = bool(
                    page and page.bars.height and page.type in (None, *STOCK_TYPES)
                )
    return answers


def tidy_up(commit: Commit) -> None:
    """Check past memberships against the bars that have come, and retire the past members that have ended."""
    if not lists.followed(commit.tx):
        return
    past_members.separate_other_companies(commit.tx)
    if ended := past_members.retire(commit.tx, _without_new_bars(commit)):
        commit.log.add_message(
            f"Marked {counted(len(ended), 'past member')} as delisted, for lack of new bars: "
            f"{name_some(ended)}."
        )


def _without_new_bars(commit: Commit) -> pl.Series:
    """Find the instruments whose provider has shown that it has no newer bars than the lake.

    Either it sent their last bars tonight, or it had nothing on two nights running. One empty reply could be
    the provider's mistake.
    """
    runs = commit.tx.read(tables.RUNS).filter(
        pl.col("command").is_in([REFRESH, f"{REFRESH} {US.code}"]),
        pl.col("started") <= commit.clock() - NIGHT,
    )
    answered = pl.col("cause").is_in([*_NO_BARS, "stale"]).fill_null(True), pl.col("quarantined") == 0
    tonight, before = (
        items.filter(*answered, timeframe=Timeframe.D1.value)
        for items in (commit.log.items(), commit.tx.read(tables.RUN_ITEMS, runs["run"].tail(1)))
    )
    return tonight.filter(
        (pl.col("received") > 0) | pl.col(ID).is_in(before.filter(inserted=0)[ID].implode())
    )[ID]
