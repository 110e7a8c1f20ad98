"""An instrument's pages at Yahoo and TradingView."""

from collections.abc import Mapping
from dataclasses import dataclass
from urllib.parse import quote

from mdlake.formats import tradingview
from mdlake.model.enums import AssetClass
from mdlake.model.symbols import Listing
from mdlake.providers.registry import find_listing
from mdlake.providers.yahoo.symbols import spell

_VENUES = {"binance_archive": "BINANCE"} | {
    name: name.upper() for name in ("binance", "kraken", "coinbase", "okx", "bybit")
}
_DOLLAR_COINS = ("USDT", "USDC", "FDUSD", "BUSD", "TUSD", "DAI")
_US_PREFIXES = {"NASDAQ": "NASDAQ", "NYSE": "NYSE", "AMEX": "AMEX", "ARCA": "AMEX", "CBOE": "CBOE"}


@dataclass(frozen=True)
class Links:
    """The addresses of an instrument's pages. One is None if the site has no page that is surely its own."""

    yahoo: str | None = None
    tradingview: str | None = None


def links_of(
    listing: Listing, provider: str | None, symbols: Mapping[str, str], exchange: str | None
) -> Links:
    """Build the links from today's `symbols`, by provider, and a US share's `exchange`, if it is known."""
    source = provider if provider in _VENUES else "yahoo"
    traded = listing
    if source in symbols and symbols[source] != spell(listing):
        # After a change of ticker, the mapping has the one that is in use.
        traded = find_listing(symbols[source], listing.market, listing.asset_class) or listing
    at_yahoo = symbols.get("yahoo") or _yahoo_symbol(traded)
    chart = _tradingview_symbol(traded, provider, exchange)
    return Links(
        at_yahoo and f"https://finance.yahoo.com/quote/{quote(at_yahoo, safe='')}/",
        f"https://www.tradingview.com/chart/?symbol={quote(chart, safe='')}",
    )


def _yahoo_symbol(listing: Listing) -> str | None:
    base, _, unit = listing.ticker.rpartition("-")
    if listing.asset_class is AssetClass.CRYPTO and unit in _DOLLAR_COINS:
        return f"{base}-USD"  # Yahoo prices coins in dollars
    return spell(listing)


def _tradingview_symbol(listing: Listing, provider: str | None, exchange: str | None) -> str:
    """Spell a listing for TradingView, with its venue if that is known."""
    prefix, _, ticker = tradingview.spell(listing).rpartition(":")
    if listing.asset_class is AssetClass.CRYPTO:
        prefix = _VENUES.get(provider or "", prefix)
    elif listing.asset_class is AssetClass.EQUITY and listing.market.code == "US":
        prefix = _US_PREFIXES.get((exchange or "").upper(), "")
    return f"{prefix}:{ticker}" if prefix else ticker
