"""TradingView's EXCHANGE:TICKER symbols, to and from canonical ones."""

from functools import lru_cache

from mdlake.catalog.symbols import CRYPTO_QUOTES, FIAT, split_pair
from mdlake.model.listing import Listing
from mdlake.model.terms import AssetClass


def _table(pairs: str) -> dict[str, str]:
    return dict(pair.split("=") for pair in pairs.split())


# Euronext is one prefix for four markets, so it can be written but not read.
_PREFIXES = _table(
    "XIST=BIST XMAD=BME XLON=LSE XETR=XETR XFRA=FWB XMIL=MIL XSWX=SIX XWBO=VIE XSTO=OMXSTO XCSE=OMXCOP "
    "XHEL=OMXHEX XOSL=OSL XWAR=GPW XTSE=TSX XTSX=TSXV XMEX=BMV BVMF=BMFBOVESPA XTKS=TSE XHKG=HKEX XSHG=SSE "
    "XSHE=SZSE XKRX=KRX XTAI=TWSE XSES=SGX XIDX=IDX XBOM=BSE XNSE=NSE XASX=ASX XNZE=NZX XJSE=JSE"
)
_EURONEXT = {"XPAR", "XAMS", "XBRU", "XLIS"}
_SERIES = _table(
    "VIX=TVC:VIX US10Y=TVC:US10Y DXY=TVC:DXY GSPC.IDX=SP:SPX IBEX.IDX=BME:IBC XU100.IDX=BIST:XU100"
)
_MARKETS = {prefix: code for code, prefix in _PREFIXES.items()}
_SERIES_SYMBOLS = {theirs: ours for ours, theirs in _SERIES.items()}
_US = {"NASDAQ", "NYSE", "AMEX", "BATS", "CBOE", "ARCA", "NYSEARCA", "OTC"}
_CRYPTO = {"BINANCE", "KRAKEN", "COINBASE", "OKX", "BYBIT", "BITSTAMP", "BITFINEX", "KUCOIN", "CRYPTO"}
_FX = {"FX", "FX_IDC", "OANDA", "FOREXCOM", "SAXO", "PEPPERSTONE"}


def recognise(prefix: str, ticker: str) -> str | None:
    if known := _SERIES_SYMBOLS.get(f"{prefix}:{ticker}"):
        return known
    if ticker.endswith("1!"):
        return f"{ticker.removesuffix('1!')}.FUT"
    if prefix in _US:
        return ticker
    if prefix in _MARKETS:
        ticker = ticker.zfill(4) if prefix == "HKEX" else ticker
        return f"{ticker.rstrip('.').replace('_', '.')}.{_MARKETS[prefix]}"
    if prefix in _CRYPTO | _FX and (pair := split_pair(ticker.removesuffix(".P"))):
        return f"{pair}.PERP" if ticker.endswith(".P") else pair
    return None


def spell(listing: Listing) -> str:
    """With no prefix where the venue is not known: TradingView then takes its main listing."""
    ticker, code = listing.ticker, listing.market.code
    match listing.asset_class:
        case AssetClass.MACRO:
            return _SERIES.get(listing.symbol, ticker)
        case AssetClass.FUTURE:
            return f"{ticker}1!"
        case AssetClass.FX:
            return f"FX_IDC:{ticker.replace('-', '')}"
        case AssetClass.CRYPTO:
            return f"BINANCE:{ticker.replace('-', '')}{'.P' if listing.symbol.endswith('.PERP') else ''}"
    if code == "US":
        return ticker
    prefix = "EURONEXT" if code in _EURONEXT else _PREFIXES[code]
    return f"{prefix}:{ticker.lstrip('0') if code == 'XHKG' else ticker}"


@lru_cache(maxsize=4096)
def as_pair(symbol: str) -> str | None:
    """EURUSD as EUR-USD and BTCUSDT as BTC-USDT, the way charts write pairs. No US ticker is that long."""
    pair = split_pair(symbol) if len(symbol) >= 6 and symbol.isalnum() else None
    base, _, quote = (pair or "").partition("-")
    return pair if quote in CRYPTO_QUOTES | {"USD"} or (quote and base in CRYPTO_QUOTES | FIAT) else None
