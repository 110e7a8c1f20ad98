"""Between canonical symbols and ccxt's."""

import re

from mdlake.model.listing import Listing
from mdlake.model.terms import AssetClass

# A quote currency has three letters or more, and is no preferred series or warrant: BRK/B, BAC/PRA.
_PAIR = re.compile(r"([^\W_][\w.]*)/(?!(?:PR|WS)[A-Z]$)([A-Z0-9]{3,})(:[A-Z0-9]+)?")


def recognise(text: str) -> str | None:
    """The canonical symbol for a spot pair or perpetual in ccxt's spelling; None for any other text."""
    if not (match := _PAIR.fullmatch(text.strip().upper())):
        return None
    base, quote, settlement = match.groups()
    return f"{base}-{quote}.PERP" if settlement else f"{base}-{quote}"


def spell(listing: Listing) -> str | None:
    """ccxt's symbol for a spot pair; None for anything else."""
    base, _, quote = listing.ticker.rpartition("-")
    spot = listing.asset_class is AssetClass.CRYPTO and listing.symbol == listing.ticker
    return f"{base}/{quote}" if spot and base and quote else None
