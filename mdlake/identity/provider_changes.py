"""Applying the renames and delistings that a provider lists.

A provider names only a ticker and a date. Tickers are reused, and its dates can be days off, so the stored
bars decide what a change means:

- Bars that stop there belong to the company that was renamed or delisted.
- Bars that pause there and go on weeks later belong to two companies, which are split.
- Bars that begin at a rename get their earlier history under the old ticker.
- Bars that go on without a pause are left alone, as when a company only moves to another exchange. They
  are split only if another company was renamed to that ticker.
"""

from collections.abc import Collection
from contextlib import suppress
from datetime import date, timedelta
from typing import Any

import polars as pl

from mdlake.catalog import instruments, mappings, renames, routing, tickers, types
from mdlake.catalog.delistings import set_delisting
from mdlake.catalog.spans import DAY, Span, within, without
from mdlake.catalog.tickers import Tickers, TickerSpan
from mdlake.identity import delist, merge
from mdlake.ingest.edit import Edit
from mdlake.model.errors import UsageError
from mdlake.model.markets import MARKETS
from mdlake.model.schemas import ID
from mdlake.model.symbols import identify
from mdlake.model.text import name_some
from mdlake.model.timeframes import Timeframe
from mdlake.pipeline.commit import Commit
from mdlake.pipeline.listing_changes import fetch_changes, were_read
from mdlake.pipeline.run import Run
from mdlake.pipeline.whole_market import progress
from mdlake.pipeline.whole_market.progress import Source
from mdlake.providers.contract import Cause
from mdlake.providers.registry import newest_ticker_only
from mdlake.store import tables
from mdlake.store.series import advance_fetched, rewind_fetched
from mdlake.store.snapshot import Snapshot
from mdlake.store.tables.market_days import LISTING_CHANGES, MARKET_SYMBOLS

_SLACK = timedelta(days=7)  # how far off a provider's date may be
_PAUSE = timedelta(days=14)
_DAY, _BAR = pl.col("date"), pl.col("bar")
_BARS = tables.bars(Timeframe.D1)
_LATEST = timedelta(days=60)  # how late a list may show a rename

Row = dict[str, Any]


def follow_listings(run: Run, ids: list[int] | None, halted: Collection[str]) -> list[int]:
    """Fetch and apply the changes to these instruments. Return those that now have more bars to fetch."""
    catalog = run.store.snapshot().read(tables.INSTRUMENTS, ids).filter("active").drop_nulls("provider")
    again = []
    for source in map(Source._make, catalog.select("provider", "market").unique().sort("*").iter_rows()):
        provider = run.providers.open(source.provider, run.settings.provider(source.provider))
        if source.market in provider.bulk.listing_changes and source.provider not in halted:
            again += _Follower(run, source, ids).follow()
    return again


class _Follower:
    def __init__(self, run: Run, source: Source, ids: list[int] | None) -> None:
        self._run, self._source, self._ids = run, source, ids
        self._again: list[int] = []
        self._moved: set[int] = (
            set()
        )  # the instruments that no longer have the ticker that they were paired by
        self._done: dict[str, list[str]] = {}  # the symbols, by what was done to them

    def follow(self) -> list[int]:
        run, source, notes = self._run, self._source, []
        own = self._instruments(run.store.snapshot())
        stopped = own.filter(pl.col("last_bar") < pl.col("last"), pl.col("delisted").is_null())
        # Naming a few symbols should cost no request for the rest of the market.
        is_due = self._ids is None or stopped.height or not were_read(run.store.snapshot(), source)
        if is_due and (error := fetch_changes(run, source, tuple(stopped["provider_symbol"]))):
            notes.append(f"Renames and delistings were not read: {error}")
        for step, ticker in ((self._end, "ticker"), (self._begin, "new_ticker")):
            for change in self._changes(ticker).iter_rows(named=True):
                try:
                    step(change)
                except UsageError as refusal:
                    notes.append(f"{source.provider} lists a change of {change['ticker']}, but {refusal}")
                    with run.commit(catch_up=False) as commit:
                        self._mark(commit, change)
        self._correct_late_renames()
        notes += [f"{what}: {name_some(symbols)}." for what, symbols in self._done.items()]
        if notes:
            with run.commit(catch_up=False) as commit:
                commit.log.add_message(*notes)
        return self._again

    def _instruments(self, snapshot: Snapshot) -> pl.DataFrame:
        """List the instruments with their `last_bar`, and the `first` and `last` day that was asked for."""
        provider, market = self._source
        series = snapshot.read(tables.SERIES).filter(timeframe=Timeframe.D1.value)
        return (
            snapshot.read(tables.INSTRUMENTS, self._ids)
            .filter("active", provider=provider, market=market)
            .select(ID, "symbol", "delisted", own_ticker=pl.col("symbol").str.strip_suffix(f".{market}"))
            .join(series.select(ID, last_bar="last"), ID)
            .join(progress.fetched_days(snapshot, provider), ID)
        )

    def _changes(self, ticker: str) -> pl.DataFrame:
        """Pair each open change with the instrument that has its `ticker`, and with the bars around it."""
        snapshot = self._run.store.snapshot()
        listed = self._source.read(snapshot, LISTING_CHANGES).remove("applied")
        paired = listed.join(self._instruments(snapshot), left_on=ticker, right_on="own_ticker")
        days = snapshot.read(_BARS, paired[ID].unique(), columns=[ID, "date"])
        edge = _DAY + _SLACK if ticker == "ticker" else _DAY - _SLACK
        around = (
            paired.select(ID, "date")
            .join(days.select(ID, bar="date"), ID)
            .group_by(ID, "date")
            .agg(before=_BAR.filter(edge > _BAR).max(), after=_BAR.filter(edge <= _BAR).min())
        )
        # Newest first, since a split leaves the older bars with the same instrument.
        return paired.join(around, [ID, "date"]).sort("date", "ticker", descending=[True, False])

    def _end(self, change: Row) -> None:
        """Apply a change to the instrument that has the ticker which ended."""
        day, before, after = change["date"], change["before"], change["after"]
        if before is None or change[ID] in self._moved:
            return
        if after and after - before > _PAUSE:
            self._split(change, max(day, before + DAY))
            with self._run.commit(catch_up=False) as commit:
                self._mark(commit, change)
        # A bar after the listed day leaves open whether trading has stopped, so wait a week.
        elif not after and change["last"] >= (day if before < day else before + _SLACK):
            if change["new_ticker"]:
                self._rename(change, before + DAY if day - before <= _SLACK else day)
            else:
                self._delist(change, max(day, before + DAY))

    def _delist(self, change: Row, day: date) -> None:
        with self._run.commit(catch_up=False) as commit:
            self._mark(commit, change)
            if not change["delisted"]:
                set_delisting(commit.tx, change[ID], day)
                commit.log.withdraw_failures([change[ID]], Cause.UNKNOWN_SYMBOL.value)
                self._note("Delisted", change["symbol"])

    def _rename(self, change: Row, day: date) -> None:
        instrument_id, new = change[ID], identify(change["new_ticker"], MARKETS[self._source.market]).symbol
        if twin := self._twin(new, day):
            merge.merge(self._run.context, instrument_id, twin)
        with self._run.commit(catch_up=False) as commit:
            self._mark(commit, change)
            if twin:
                instrument_id = twin
            else:
                if change["delisted"]:
                    set_delisting(commit.tx, instrument_id, None)
                commit.log.add_message(*renames.rename(commit.tx, instrument_id, new, day))
                self._fetch_again(commit, instrument_id, day)
            commit.log.withdraw_failures([instrument_id], Cause.UNKNOWN_SYMBOL.value)
        self._moved.add(change[ID])
        self._note("Renamed", f"{change['symbol']} to {new}")

    def _twin(self, symbol: str, day: date) -> int | None:
        """Find the instrument that has a ticker from `day` on, since a list may have added it separately.

        If the provider has earlier bars under that ticker too, they are another company's, and are split off.
        """
        snapshot, provider = self._run.store.snapshot(), self._source.provider
        found = snapshot.read(tables.INSTRUMENTS).filter(pl.col("delisted").is_null(), symbol=symbol)
        if found.is_empty():
            return None
        days = snapshot.read(_BARS, found[ID], columns=[ID, "date", "source"]).filter(source=provider)["date"]
        if newest_ticker_only(provider) or days.is_empty() or days[0] >= day - _SLACK:
            return int(found[ID].item())
        self._moved.add(earlier := found[ID].item())
        if days[-1] >= day:
            return self._split({ID: earlier, "symbol": symbol, "last_bar": days[-1]}, day)
        with self._run.commit(catch_up=False) as commit:
            set_delisting(commit.tx, earlier, days[-1] + DAY)
        return None

    def _begin(self, change: Row) -> None:
        """Apply a rename to the instrument that has the new ticker, if the lake lacks the old one."""
        day, before, after = change["date"], change["before"], change["after"]
        if not after or after > day + _SLACK or newest_ticker_only(self._source.provider):
            return
        if before and after - before > _PAUSE:
            change = change | {ID: self._split(change, after)}
        elif before or change["first"] > day - _SLACK:
            return
        with self._run.commit(catch_up=False) as commit:
            if not Tickers(commit.tx).knows(identify(change["ticker"], MARKETS[self._source.market]).symbol):
                self._mark(commit, change)
                self._add_earlier_ticker(commit, change, after)

    def _add_earlier_ticker(self, commit: Commit, change: Row, day: date) -> None:
        tx, instrument_id, provider = commit.tx, change[ID], self._source.provider
        row, old = (
            instruments.row_of(tx, instrument_id),
            identify(change["ticker"], MARKETS[self._source.market]),
        )
        later = [
            each._replace(span=span)
            for each in Tickers(tx).of(instrument_id)
            for span in within([each.span], Span(day))
        ]
        tickers.record(
            tx, {instrument_id: [TickerSpan(Span(last=day - DAY), old.symbol, instrument_id), *later]}
        )
        if spelled := routing.spell(provider, row, old.symbol):
            mappings.assign(tx, instrument_id, provider, spelled, None, day - DAY)
            fetched = progress.fetched_days(tx, provider).filter(pl.col(ID) == instrument_id)
            progress.record_fetched(tx, provider, fetched.with_columns(first=day, loading=True))
            self._again.append(instrument_id)
        self._note("Given their history under an earlier ticker", row["symbol"])

    def _correct_late_renames(self) -> None:
        """Move a rename back to the day on which the market first had the new ticker.

        A list shows a new ticker only when it is next downloaded, which can be days late. The old ticker
        must have stopped on that day, or else have passed to another company.
        """
        snapshot, provider = self._run.store.snapshot(), self._source.provider
        own = snapshot.read(tables.PROVIDER_SYMBOLS, self._ids).filter(provider=provider)
        seen = self._source.read(snapshot, MARKET_SYMBOLS).select("provider_symbol", seen="first")
        late = own.filter(pl.len().over(ID) > 1, pl.col("last").is_null()).join(seen, "provider_symbol")
        late = late.filter(pl.col("seen").is_between(pl.col("first") - _LATEST, "first", "left"))
        for instrument_id, symbol, stated, day in late.select(ID, "provider_symbol", "first", "seen").rows():
            bars, known = snapshot.read(_BARS, [instrument_id], day - _SLACK, stated - DAY), Tickers(snapshot)
            *earlier, newest = known.of(instrument_id)
            if bars.is_empty() or not earlier or newest.span.first != stated:
                continue
            successors = [each for each in known.under(earlier[-1].ticker) if each.span.first == stated]
            if bars["date"][-1] >= day and not successors:
                continue
            with suppress(UsageError), self._run.commit(catch_up=False) as commit:
                if successors:
                    actions = commit.tx.read(tables.ACTIONS, [instrument_id], day, stated - DAY)
                    others = {Timeframe.D1: bars.filter(day <= _DAY)}
                    commit.edit(Edit(remove_bars=others, remove_actions=actions), counted=False)
                self._begin_earlier(commit, instrument_id, symbol, day)
                for each in successors:
                    for spelled in own.filter(pl.col(ID) == each.instrument_id, first=stated)[
                        "provider_symbol"
                    ]:
                        self._begin_earlier(commit, each.instrument_id, spelled, day)

    def _begin_earlier(self, commit: Commit, instrument_id: int, symbol: str, day: date) -> None:
        """Let an instrument's newest ticker, which the provider spells `symbol`, begin on `day`."""
        tx, provider = commit.tx, self._source.provider
        *earlier, newest = Tickers(tx).of(instrument_id)
        kept = [each._replace(span=span) for each in earlier for span in without([each.span], Span(day))]
        tickers.record(tx, {instrument_id: [*kept, newest._replace(span=Span(day, newest.span.last))]})
        mappings.switch(tx, instrument_id, provider, symbol, day)
        self._fetch_again(commit, instrument_id, day)

    def _fetch_again(self, commit: Commit, instrument_id: int, day: date) -> None:
        since = pl.DataFrame({ID: [instrument_id], "since": [day]}, {ID: pl.Int32, "since": pl.Date})
        rewind_fetched(commit.tx, Timeframe.D1, since)
        self._again.append(instrument_id)

    def _split(self, change: Row, day: date) -> int:
        """Move the bars from `day` on to a new instrument, which is the company that has the ticker now."""
        earlier, provider = change[ID], self._source.provider
        delist.split(self._run.context, earlier, day)
        with self._run.commit(catch_up=False) as commit:
            tx = commit.tx
            later = Tickers(tx).instrument_on(change["symbol"], day)
            as_later = pl.lit(later, pl.Int32).alias(ID)
            fetched = progress.fetched_days(tx, provider).filter(pl.col(ID) == earlier)
            progress.record_fetched(tx, provider, fetched.with_columns(as_later, loading=False))
            reached = pl.DataFrame({"date": [change["last_bar"]]}).with_columns(as_later)
            advance_fetched(tx, Timeframe.D1, reached, [])
            known = dict(types.types_of(tx).iter_rows())
            types.record(tx, {later: known.get(earlier)}, provider)
        self._note("Split from an earlier company with the same ticker", change["symbol"])
        return later

    def _mark(self, commit: Commit, change: Row) -> None:
        listed = self._source.read(commit.tx, LISTING_CHANGES)
        own = listed.filter(ticker=change["ticker"], date=change["date"])
        commit.tx.put(LISTING_CHANGES, own.with_columns(applied=True))

    def _note(self, what: str, symbol: str) -> None:
        self._done.setdefault(what, []).append(symbol)
