"""Which series have fallen behind their market."""

from collections.abc import Iterable, Mapping
from datetime import date, datetime, timedelta

import polars as pl

from mdlake.config import GateSettings
from mdlake.gaps.sessions import observed_days
from mdlake.ledger.runs import REFRESH, SUCCEEDED
from mdlake.model import calendars
from mdlake.model.enums import AssetClass
from mdlake.model.markets import LONGEST_CLOSURE, MARKETS, Market
from mdlake.model.schemas import ID, INSTANT
from mdlake.store import tables
from mdlake.store.snapshot import Snapshot
from mdlake.store.tables.gaps import CLOSES
from mdlake.store.transaction import Transaction

_NEEDED, _STORED = timedelta(days=60), timedelta(days=400)


def is_stale(sessions: pl.DataFrame, rules: GateSettings, now: datetime) -> pl.Expr:
    """Test whether `last` is null, or more sessions behind its `market` than its `asset_class` allows."""
    closed = sessions.filter(pl.col("close") <= now).sort("date").group_by("market").agg("date")
    due = {
        f"{code} {kind}": days[-rules.rules(kind).stale_after_days - 1 :][0]
        for code, days in closed.iter_rows()
        for kind in AssetClass
    }
    deadline = pl.format("{} {}", "market", "asset_class").replace_strict(
        due, default=None, return_dtype=pl.Date
    )
    return (pl.col("last") < deadline).fill_null(True)


def stale_markets(
    snapshot: Snapshot, rules: GateSettings, days: Mapping[str, date], now: datetime
) -> list[str]:
    """List the markets that are fetched, and whose day in `days` is further back than the rules allow."""
    behind = {code: day for code, day in days.items() if day < now.date() - timedelta(days=1)}
    if not behind:
        return []
    fetched = snapshot.read(tables.INSTRUMENTS).filter(
        "active", pl.col("provider").is_not_null(), pl.col("market").is_in(list(behind))
    )
    if fetched.is_empty():
        return []
    kinds = fetched.select("market", "asset_class", last=pl.col("market").replace_strict(behind)).unique()
    return sorted(set(kinds.filter(is_stale(closes(snapshot, kinds["market"], now), rules, now))["market"]))


def closes(snapshot: Snapshot, markets: Iterable[str], now: datetime) -> pl.DataFrame:
    """Return `market, date, close` for the sessions around `now`, from the store if it has them."""
    stored, wanted = snapshot.read(CLOSES), set(markets)
    near = pl.col("close").min() <= now - _NEEDED, pl.col("close").max() > now
    usable = stored.filter(pl.col("market").is_in(wanted), *(test.over("market") for test in near))
    return pl.concat([usable, *(_closes(snapshot, code, now) for code in wanted - set(usable["market"]))])


def store_session_closes(tx: Transaction, now: datetime) -> None:
    """Store the sessions around `now`. Where no calendar covers them, each run may show another holiday."""
    markets = set(tx.read(tables.INSTRUMENTS)["market"])
    recent = (now - _NEEDED).date(), now.date()
    unsure = {code for code in markets if not calendars.sessions(MARKETS[code], *recent)["known"].all()}
    kept = closes(tx, markets - unsure, now + _NEEDED)
    ahead = pl.concat([kept, *(_closes(tx, code, now) for code in unsure)]).sort(CLOSES.key)
    if not ahead.equals(tx.read(CLOSES)):
        tx.reset(CLOSES, ahead)


def settling(market: Market, rules: GateSettings) -> timedelta:
    """Return how long after its close a bar may still change or arrive."""
    return timedelta(minutes=0 if market.round_the_clock else rules.settle_minutes)


def _closes(snapshot: Snapshot, code: str, now: datetime) -> pl.DataFrame:
    market, first = MARKETS[code], (now - _STORED).date()
    found = calendars.sessions(market, first, (now + _STORED).date()).filter(~pl.col("thin"))
    if not found.filter(pl.col("close") <= now)["known"].all():
        found = found.update(observed_days(snapshot, market, first), on="date")
        found = found.filter("trading", pl.col("known") | ~_seems_a_holiday(snapshot, code))
    return CLOSES.conform(found.with_columns(year=pl.col("date").dt.year(), market=pl.lit(code)))


def _seems_a_holiday(snapshot: Snapshot, code: str) -> pl.Expr:
    """Test for the days since a market's newest bar on which a refresh found nothing for any instrument."""
    ids = snapshot.read(tables.INSTRUMENTS, columns=[ID, "market"]).filter(market=code)[ID]
    newest = snapshot.read(tables.SERIES, ids).select(pl.max("last")).item()
    if newest is None:
        return pl.lit(False)
    runs = snapshot.read(tables.RUNS, columns=["run", "command", "started"]).filter(
        pl.col("command").str.starts_with(REFRESH), pl.col("started").dt.date() > newest
    )
    items = snapshot.read(tables.RUN_ITEMS, runs["run"], columns=["run", ID, "status"])
    answered = runs.join(items.filter(pl.col(ID).is_in(ids.implode()), status=SUCCEEDED), "run", "semi")
    asked = pl.col("close") <= pl.lit(answered["started"].max(), INSTANT)
    return (asked & pl.col("date").is_between(newest, newest + LONGEST_CLOSURE, "right")).fill_null(False)
