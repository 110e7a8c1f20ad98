"""Choose which instruments to stream, and divide them among connections."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date

import polars as pl

from mdlake.catalog import mappings, resolver, routing
from mdlake.config import Settings
from mdlake.live.venues import VENUES
from mdlake.model.enums import AssetClass
from mdlake.model.errors import UsageError
from mdlake.model.markets import MARKETS, Market
from mdlake.model.schemas import ID
from mdlake.store import tables
from mdlake.store.snapshot import Snapshot

_SIGNED = (AssetClass.FUTURE, AssetClass.MACRO)


@dataclass(frozen=True)
class Subscription:
    instrument: int
    symbol: str
    venue: str
    provider_symbol: str
    market: Market
    signed: bool = False  # its price may fall below zero


@dataclass(frozen=True)
class Route:
    """The subscriptions that one feed carries."""

    name: str
    venue: str
    subscriptions: tuple[Subscription, ...]
    twinned: bool = False  # a second route carries the same subscriptions


def subscriptions(snapshot: Snapshot, settings: Settings, today: date) -> list[Subscription]:
    """List the instruments to stream, each from its own provider. The default is every crypto pair."""
    symbols: Sequence[str] = settings.stream.symbols
    instruments = snapshot.read(tables.INSTRUMENTS, resolver.resolve(snapshot, symbols) if symbols else None)
    if not symbols:
        instruments = instruments.filter("active", pl.col("delisted").is_null(), asset_class="CRYPTO")
    current = snapshot.read(tables.PROVIDER_SYMBOLS).filter(mappings.applies_on(today))
    mapped = {(row[0], row[1]): row[2] for row in current.iter_rows()}
    found = []
    for row in instruments.iter_rows(named=True):
        # As a refresh would, follow [routes] unless the provider was chosen for this instrument.
        symbol, routed = row["symbol"], settings.routes.provider(row["asset_class"])
        venue = row["provider"] if row["pinned"] else routed
        if not symbols and not (row["provider"] and venue in VENUES):
            continue
        if row["delisted"] and row["delisted"] <= today:
            raise UsageError(f"{symbol} was delisted on {row['delisted']}, so it has no ticks. Leave it out.")
        spelling = mapped.get((row[ID], venue)) or routing.spell(venue, row, symbol)
        if venue not in VENUES or not spelling:
            raise UsageError(
                f"{symbol} comes from {venue}, which has no live feed for it. Move it to one of "
                f"{', '.join(VENUES)} with `mdlake map`, or leave it out."
            )
        signed = row["asset_class"] in _SIGNED
        found.append(Subscription(row[ID], symbol, venue, spelling, MARKETS[row["market"]], signed))
    if not found:
        raise UsageError(
            "This lake has no crypto pair with a live feed. Add one with `mdlake add BTC-USDT`, "
            "or name what to stream: `mdlake stream SPY`."
        )
    return found


def routes(subscriptions: Sequence[Subscription], redundant: bool) -> list[Route]:
    """Divide the subscriptions among each venue's connections. With `redundant`, give each a twin."""
    found = []
    for name, venue in VENUES.items():
        own, size = [each for each in subscriptions if each.venue == name], venue.pairs_per_socket
        for number, start in enumerate(range(0, len(own), size), start=1):
            label = f"{name}-{number}" if len(own) > size else name
            for twin in ("/a", "/b") if redundant else ("",):
                found.append(Route(label + twin, name, tuple(own[start : start + size]), redundant))
    return found
