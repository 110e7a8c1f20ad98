"""What is streamed, and over which connections."""

from collections.abc import Sequence
from dataclasses import dataclass

from mdlake.live.venues import VENUES
from mdlake.model.markets import Market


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
    """One feed's share of a venue's subscriptions."""

    name: str
    venue: str
    subscriptions: tuple[Subscription, ...]
    twinned: bool = False  # another route carries the same


def routes(subscriptions: Sequence[Subscription], redundant: bool) -> list[Route]:
    found = []
    for name, venue in VENUES.items():
        own, size = [each for each in subscriptions if each.venue == name], venue.pairs_per_socket
        for number, start in enumerate(range(0, len(own), size), start=1):
            label = f"{name}-{number}" if len(own) > size else name
            for twin in ("/a", "/b") if redundant else ("",):
                found.append(Route(label + twin, name, tuple(own[start : start + size]), redundant))
    return found
