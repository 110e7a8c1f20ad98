"""Whether what a provider says of a symbol contradicts the catalog."""

from datetime import datetime, timedelta
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from mdlake.model.listing import Listing
from mdlake.model.markets import MARKETS
from mdlake.model.terms import AssetClass

WRONG_MARKET = "wrong market"
# The VIX is calculated in Chicago, and some providers keep Bogotá's prices in New York time.
_NEARBY = timedelta(hours=1)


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
