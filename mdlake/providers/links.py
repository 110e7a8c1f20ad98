"""An instrument's pages at Yahoo and TradingView."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import quote

from mdlake.model.errors import UsageError
from mdlake.model.listing import Listing
from mdlake.model.terms import AssetClass
from mdlake.providers.files import tradingview
from mdlake.providers.registry import recognise
from mdlake.providers.yahoo import spelling

_VENUES = {"binance_archive": "BINANCE"} | {
    name: name.upper() for name in ("binance", "kraken", "coinbase", "okx", "bybit")
}
_DOLLAR_COINS = ("USDT", "USDC", "FDUSD", "BUSD", "TUSD", "DAI")
_US_PREFIXES = {"NASDAQ": "NASDAQ", "NYSE": "NYSE", "AMEX": "AMEX", "ARCA": "AMEX", "CBOE": "CBOE"}
_UNDERSCORED = {"XSTO", "XCSE", "XHEL", "XNSE", "XBOM"}
_INDICES = dict(
    pair.split("=")
    for pair in (
        "DJI=DJ:DJI IXIC=NASDAQ:IXIC NDX=NASDAQ:NDX RUT=TVC:RUT FTSE=TVC:UKX DAX=XETR:DAX CAC40=EURONEXT:PX1 "
        "AEX=EURONEXT:AEX BEL20=EURONEXT:BEL20 PSI20=EURONEXT:PSI20 FTSEMIB=MIL:FTSEMIB SMI=SIX:SMI "
        "OMXS30=OMXSTO:OMXS30 OMXC25=OMXCOP:OMXC25 OMXH25=OMXHEX:OMXH25 OSEBX=OSL:OSEBX WIG20=GPW:WIG20 "
        "STOXX50=TVC:SX5E TSX=TSX:TSX IPC=BMV:ME IBOV=BMFBOVESPA:IBOV N225=TVC:NI225 HSI=TVC:HSI "
        "SSEC=SSE:000001 KOSPI=KRX:KOSPI TAIEX=TWSE:TAIEX STI=TVC:STI JCI=IDX:COMPOSITE SENSEX=BSE:SENSEX "
        "NIFTY=NSE:NIFTY ASX200=ASX:XJO NZ50=NZX:NZ50G JTOPI=JSE:J200 ATX=VIE:ATX"
    ).split()
)
_FUTURES = {
    root: prefix
    for prefix, roots in {
        "CME_MINI": "ES NQ RTY MES MNQ",
        "CBOT_MINI": "YM",
        "NYMEX": "CL NG RB HO PL PA",
        "COMEX": "GC SI HG",
        "CBOT": "ZB ZN ZF ZT ZC ZS ZW",
    }.items()
    for root in roots.split()
}


@dataclass(frozen=True)
class Links:
    """None where the site has no page that is surely this instrument's."""

    yahoo: str | None = None
    tradingview: str | None = None


def links_of(
    listing: Listing, provider: str | None, symbols: Mapping[str, str], exchange: str | None
) -> Links:
    """`symbols` are today's, by provider. `exchange` is where a US share is listed, if that is known."""
    source = provider if provider in _VENUES else "yahoo"
    traded = listing
    if source in symbols and symbols[source] != spelling.spell(listing):
        # After a change of ticker, the mapping has the one that is in use.
        with suppress(UsageError):
            traded = recognise(symbols[source], listing.market, listing.asset_class)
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
    return spelling.spell(listing)


def _tradingview_symbol(listing: Listing, provider: str | None, exchange: str | None) -> str:
    prefix, _, ticker = tradingview.spell(listing).rpartition(":")
    code = listing.market.code
    match listing.asset_class:
        case AssetClass.MACRO if ticker in _INDICES and not prefix:
            return _INDICES[ticker]
        case AssetClass.MACRO if code == "XIST":
            prefix = "BIST"
        case AssetClass.CRYPTO:
            in_dollars = listing.symbol.endswith("-USD")
            prefix = _VENUES.get(provider or "", "CRYPTO" if in_dollars else prefix)
        case AssetClass.FUTURE:
            prefix = _FUTURES.get(listing.ticker, "")
        case AssetClass.EQUITY if code == "US":
            prefix = _US_PREFIXES.get((exchange or "").upper(), "")
        case AssetClass.EQUITY if code == "XLON" and len(ticker) == 2:
            ticker += "."
        case AssetClass.EQUITY if code in _UNDERSCORED:
            ticker = ticker.translate(str.maketrans(".-&", "___"))
    return f"{prefix}:{ticker}" if prefix else ticker
