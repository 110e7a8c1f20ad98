"""Which series have fallen behind their market."""

from collections.abc import Iterable
from datetime import datetime, timedelta

import polars as pl

from mdlake.config import GateSettings
from mdlake.model import calendars
from mdlake.model.markets import MARKETS, Market
from mdlake.model.terms import AssetClass
from mdlake.store import tables
from mdlake.store.snapshot import Snapshot
from mdlake.store.tables.gaps import CLOSES
from mdlake.store.transaction import Transaction

_NEEDED, _STORED = timedelta(days=60), timedelta(days=400)


def settling(market: Market, rules: GateSettings) -> timedelta:
    """How long after its close a bar may still be on its way."""
    return timedelta(minutes=0 if market.round_the_clock else rules.settle_minutes)


def closes(snapshot: Snapshot, markets: Iterable[str], now: datetime) -> pl.DataFrame:
    """`market, date, close` of the sessions around `now`: as stored, or else from the calendar."""
    stored, wanted = snapshot.read(CLOSES), set(markets)
    near = pl.col("close").min() <= now - _NEEDED, pl.col("close").max() > now
    usable = stored.filter(pl.col("market").is_in(wanted), *(test.over("market") for test in near))
    return pl.concat([usable, *(_closes(code, now, _STORED) for code in wanted - set(usable["market"]))])


def store_closes(tx: Transaction, now: datetime) -> None:
    markets = tx.read(tables.INSTRUMENTS)["market"].unique()
    ahead = closes(tx, markets, now + _NEEDED).sort(CLOSES.key)
    if not ahead.equals(tx.read(CLOSES)):
        tx.reset(CLOSES, ahead)


def is_stale(sessions: pl.DataFrame, rules: GateSettings, now: datetime) -> pl.Expr:
    """Whether `last` is null, or more of its `market`'s sessions behind than its `asset_class` allows."""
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


def _closes(code: str, now: datetime, reach: timedelta) -> pl.DataFrame:
    found = calendars.sessions(MARKETS[code], (now - reach).date(), (now + reach).date())
    return CLOSES.conform(
        found.filter(~pl.col("thin")).with_columns(year=pl.col("date").dt.year(), market=pl.lit(code))
    )
