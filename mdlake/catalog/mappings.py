"""Each provider's symbol for an instrument, with the dates on which it applies. A null date is an open end.

`describe_mismatch` checks that a provider's reply is about the instrument that was meant.
"""

from datetime import date, datetime, timedelta
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import polars as pl

from mdlake.catalog.spans import Span
from mdlake.model.enums import AssetClass
from mdlake.model.errors import UsageError
from mdlake.model.markets import MARKETS
from mdlake.model.metrics import SEC
from mdlake.model.schemas import ID
from mdlake.model.symbols import Listing
from mdlake.providers.registry import newest_ticker_only
from mdlake.store import tables
from mdlake.store.snapshot import Snapshot
from mdlake.store.transaction import Transaction

_FIRST, _LAST = pl.col("first").fill_null(date.min), pl.col("last").fill_null(date.max)
_OVERLAPS = (pl.col("last_other").fill_null(date.max) >= _FIRST) & (
    pl.col("first_other").fill_null(date.min) <= _LAST
)

WRONG_MARKET = "wrong market"
# The VIX is calculated in Chicago, and some providers keep Bogotá's prices in New York time.
_NEARBY = timedelta(hours=1)


def applies_on(day: date) -> pl.Expr:
    return (day >= _FIRST) & (day <= _LAST)


def add(tx: Transaction, rows: pl.DataFrame) -> None:
    """Store mappings, unless a provider symbol would stand for two instruments on one day."""
    rows = tables.PROVIDER_SYMBOLS.conform(rows)
    if clashes := find_clashes(tx, rows):
        raise UsageError(next(iter(clashes.values())))
    tx.append(tables.PROVIDER_SYMBOLS, rows)


def find_clashes(snapshot: Snapshot, rows: pl.DataFrame) -> dict[int, str]:
    """Explain, by instrument, why some of `rows` cannot be stored."""
    # A company's share classes have one CIK.
    rows = tables.PROVIDER_SYMBOLS.conform(rows).filter(pl.col("provider") != SEC)
    existing = pl.concat([snapshot.read(tables.PROVIDER_SYMBOLS), rows])
    clashes = rows.join(existing, ["provider", "provider_symbol"], suffix="_other").filter(
        pl.col(ID) != pl.col(f"{ID}_other"), _OVERLAPS
    )
    if clashes.is_empty():
        return {}
    symbols = dict(snapshot.read(tables.INSTRUMENTS, columns=[ID, "symbol"]).iter_rows())
    messages = {}
    for clash in clashes.iter_rows(named=True):
        other = symbols[clash[f"{ID}_other"]]
        days = Span.of(clash["first_other"], clash["last_other"])
        when = "" if days == Span() else f" {days}"
        messages[clash[ID]] = (
            f"{clash['provider']}'s {clash['provider_symbol']} cannot stand for {symbols[clash[ID]]}: it "
            f"stands for {other}{when}. Give {other} another "
            "provider symbol or an end date first, with `mdlake map`."
        )
    return messages


def assign(
    tx: Transaction, instrument_id: int, provider: str, symbol: str, first: date | None, last: date | None
) -> None:
    """Map an instrument on the given dates, in place of its other symbols at that provider."""
    if first and last and first > last:
        raise UsageError(f"The mapping would end on {last}, before it starts on {first}. Swap the dates.")
    own = tx.read(tables.PROVIDER_SYMBOLS, [instrument_id]).filter(provider=provider)
    # Mapping the same symbol again is how its dates are changed.
    others, day, kept = own.filter(pl.col("provider_symbol") != symbol), timedelta(days=1), []
    if first:
        kept.append(others.filter(first > _FIRST).with_columns(last=pl.min_horizontal("last", first - day)))
    if last:
        kept.append(others.filter(last < _LAST).with_columns(first=pl.max_horizontal("first", last + day)))
    new = pl.DataFrame([(instrument_id, provider, symbol, first, last)], own.schema, orient="row")
    tx.delete(tables.PROVIDER_SYMBOLS, new.select(ID, "provider"))
    add(tx, pl.concat([*kept, new]))


def switch(tx: Transaction, instrument_id: int, provider: str, symbol: str, day: date) -> None:
    """Use another symbol from `day` on, and leave the days before as they are."""
    own = tx.read(tables.PROVIDER_SYMBOLS, [instrument_id]).filter(provider=provider)
    before = own.filter(day > _FIRST).with_columns(last=pl.min_horizontal("last", day - timedelta(days=1)))
    new = pl.DataFrame([(instrument_id, provider, symbol, day, None)], own.schema, orient="row")
    tx.delete(tables.PROVIDER_SYMBOLS, new.select(ID, "provider"))
    add(tx, pl.concat([before, new]))


def hand_over(tx: Transaction, old: int, into: int, day: date | None) -> None:
    """Give `into` the mappings of `old`: where it has none, and where a provider needs them before `day`."""
    theirs, ours = (tx.read(tables.PROVIDER_SYMBOLS, [each]) for each in (old, into))
    theirs = theirs.with_columns(pl.lit(into, pl.Int32).alias(ID))
    tx.delete(tables.PROVIDER_SYMBOLS, pl.DataFrame({ID: [old]}))
    add(tx, theirs.join(ours, "provider", "anti"))
    for _, provider, symbol, first, last in theirs.join(ours, "provider", "semi").iter_rows():
        if same := ours.filter(provider=provider, provider_symbol=symbol).select("first", "last").rows():
            spans = [Span.of(*days) for days in [(first, last), *same]]
            assign(tx, into, provider, symbol, *Span(min(spans).first, max(s.last for s in spans)).stored)
        elif day and not newest_ticker_only(provider) and (first or date.min) < day:
            assign(tx, into, provider, symbol, first, min(last or date.max, day - timedelta(days=1)))


def retire(tx: Transaction, instrument_id: int, last: date) -> None:
    """End an instrument's provider symbols, so that the ticker's next instrument can use them."""
    own = tx.read(tables.PROVIDER_SYMBOLS, [instrument_id])
    with_history = [provider for provider in own["provider"] if not newest_ticker_only(provider)]
    dated = own.filter(pl.col("provider").is_in(with_history), last >= _FIRST)
    tx.swap(tables.PROVIDER_SYMBOLS, own.select(ID), dated.with_columns(last=pl.min_horizontal("last", last)))


def describe_mismatch(
    listing: Listing, provider: str, zone: str | None, asset_class: AssetClass | None, now: datetime
) -> str | None:
    """Say how a reply's zone or asset class differs from the listing's, if it does, and what to do."""
    market = listing.market
    if asset_class not in (None, listing.asset_class):
        problem = f"calls it {asset_class}, and the lake has it as {listing.asset_class}"
        option = f"--asset-class {asset_class}"
    elif zone and not market.round_the_clock and _hours_apart(zone, market.zone, now) > _NEARBY:
        problem = f"has it trading in {zone}, and the lake has it on {market.code}, in {market.zone}"
        codes = [code for code, each in MARKETS.items() if each.zone == zone and not each.round_the_clock]
        option = f"--market {codes[0] if codes else 'CODE'}"
    else:
        return None
    return (
        f"{provider} {problem}. If it means another instrument, correct its symbol with `mdlake map`. "
        f"If the lake is wrong, use `mdlake remove --purge` and add it again with {option}."
    )


def _hours_apart(zone: str, other: str, now: datetime) -> timedelta:
    try:
        first, second = (now.astimezone(ZoneInfo(name)).replace(tzinfo=None) for name in (zone, other))
    except (ZoneInfoNotFoundError, ValueError):  # a zone that nobody knows contradicts nothing
        return timedelta(0)
    return abs(first - second)
