"""Canonical symbols, and what each one says about its instrument.

A canonical symbol is in upper case. A US ticker shows its issue after a full stop: BRK.B is a share class,
C.PRK a preferred series, ACHR.WS and GRP.WS.A warrants, AIIA.U a unit and AIIA.RT a right. A further .WI
means when issued, and .CL called.
"""

import re
from dataclasses import dataclass
from functools import lru_cache

from mdlake.model.enums import AssetClass, InstrumentType
from mdlake.model.errors import UsageError
from mdlake.model.markets import MARKETS, Market

FIAT = frozenset(
    "AED ARS AUD BRL CAD CHF CLP CNH CNY COP CZK DKK EUR GBP HKD HUF IDR ILS INR JPY KRW MXN MYR NOK NZD "
    "PHP PLN RON RUB SAR SEK SGD THB TRY TWD USD ZAR XAG XAU XPD XPT "
    "BMD EGP ISK KWD KZT LKR NGN PEN PKR QAR RSD UAH VES VND".split()
)
CRYPTO_QUOTES = frozenset("USDT USDC FDUSD BUSD TUSD USDE USD1 DAI BTC ETH BNB SOL".split())

_SHAPE = re.compile(r"[A-Z0-9][A-Z0-9.&_-]{0,39}")
# A coin may be named in any script.
_PAIR_SHAPE = re.compile(r"[^\W_][\w.]{0,29}-[A-Z0-9]{3,9}(\.PERP)?")
_STABLECOIN = re.compile(r"[A-Z]{0,3}(USD|EUR)[A-Z0-9]{0,2}")
_WELL_KNOWN = {"VIX": "US", "US10Y": "US", "DXY": "FUT"}
# Where several markets share a benchmark, the first one listed is its home.
_INDEX_MARKETS = {market.benchmark: market.code for market in reversed(MARKETS.values())} | {
    "XU030.IDX": "XIST",
    "STOXX50.IDX": "XETR",
}
_KIND_SUFFIXES = {"IDX": AssetClass.MACRO, "FUT": AssetClass.FUTURE, "PERP": AssetClass.CRYPTO}
_MARKET_CLASSES = {"CRYPTO": AssetClass.CRYPTO, "FX": AssetClass.FX, "FUT": AssetClass.FUTURE}

# The consolidated tape's (CQS) spelling, in which a lower-case letter names the issue: CpK, AIIAr, WFw.
_CQS = re.compile(r"([A-Z]+)(?:(p)([A-Z]?)|(r))?(w)?(\.[A-Z.]+)?")
_ISSUE = re.compile(r"([A-Z]+)(?:(\.PR)([A-Z]?)|(\.RT))?(\.WI)?(\.[A-Z.]+)?")
_TYPES_BY_FORM = {
    r"[A-Z]+\.PR[A-Z]?(\.[A-Z]+)?": InstrumentType.PREFERRED,
    r"[A-Z]+\.WS(\.[A-Z]+)*": InstrumentType.WARRANT,
    r"[A-Z]+\.U": InstrumentType.UNIT,
    r"[A-Z]+\.RT(\.[A-Z]+)?": InstrumentType.RIGHT,
}
# The tickers on which US exchanges test their systems. They have prices, but nothing trades.
TEST_TICKER = r"^(Z[A-Z]ZZ[CT]|[A-Z]TEST|ZXYZ|ZBZX|ZEXIT|ZIEXT|ZXIET|ZTST|ZVV|CBO|CBX|IGZ)(\.|$)"

# Well-known lists of stocks, without their punctuation, and the symbol of each one's index.
_LISTS = {
    **dict.fromkeys(["SP500", "SNP500", "SANDP500"], "^GSPC"),
    **dict.fromkeys(["NASDAQ100", "NDX100"], "^NDX"),
    **dict.fromkeys(["DOW30", "DOWJONES"], "^DJI"),
    "RUSSELL1000": "^RUI",
    "RUSSELL2000": "^RUT",
    "RUSSELL3000": "^RUA",
    "FTSE100": "^FTSE",
    "DAX40": "^GDAXI",
    "CAC40": "^FCHI",
    "IBEX35": "^IBEX",
    "BIST30": "XU030.IS",
    "BIST100": "XU100.IS",
    "NIFTY50": "^NSEI",
    "NIKKEI225": "^N225",
}


@dataclass(frozen=True)
class Listing:
    """What a symbol stands for, apart from any lake or provider."""

    symbol: str
    ticker: str  # the symbol without its market or kind: THYAO, BRK.B, IBEX, BTC-USDT
    asset_class: AssetClass
    market: Market
    currency: str | None


def identify(text: str, market: Market | None = None, asset_class: AssetClass | None = None) -> Listing:
    """Read a canonical symbol. `market` and `asset_class` apply to a ticker that does not name its own."""
    symbol = upper_case(text)
    if asset_class is None and market is not None:
        asset_class = _MARKET_CLASSES.get(market.code)
    is_coin = (asset_class or _pair_class(symbol.removesuffix(".PERP"))) is AssetClass.CRYPTO
    if not _SHAPE.fullmatch(symbol) and not (is_coin and _PAIR_SHAPE.fullmatch(symbol)):
        raise UsageError(
            f"{text!r} is not a symbol. Write it like AAPL, BRK.B, THYAO.XIST, BTC-USDT, EUR-USD or IBEX.IDX."
        )
    ticker, _, suffix = symbol.rpartition(".")
    if ticker and suffix in _KIND_SUFFIXES:
        return _listing(symbol, ticker, _KIND_SUFFIXES[suffix], market)
    if ticker and suffix in MARKETS and suffix not in _MARKET_CLASSES:
        return _on_exchange(ticker, MARKETS[suffix])
    if symbol in _WELL_KNOWN and asset_class is not AssetClass.EQUITY:
        currency = "%" if symbol == "US10Y" else None
        return Listing(symbol, symbol, AssetClass.MACRO, MARKETS[_WELL_KNOWN[symbol]], currency)
    match asset_class or _pair_class(symbol):
        case AssetClass.MACRO:
            return _listing(f"{symbol}.IDX", symbol, AssetClass.MACRO, market)
        case AssetClass.FUTURE if not (market and market.futures):
            return _listing(f"{symbol}.FUT", symbol, AssetClass.FUTURE, market)
        case AssetClass.CRYPTO | AssetClass.FX as kind:
            pair = split_pair(symbol) or symbol
            return _listing(pair, pair, kind, market)
    return _on_exchange(symbol, market or MARKETS["US"])


def from_cqs(text: str) -> str:
    """Rewrite a US ticker from the consolidated tape's spelling in ours: CpK is C.PRK, and CPK stays CPK."""
    if not (parts := _CQS.fullmatch(text)):
        return text
    root, preferred, series, right, when_issued, rest = parts.groups("")
    return f"{root}{preferred and '.PR'}{series}{right and '.RT'}{when_issued and '.WI'}{rest}"


def to_cqs(ticker: str) -> str:
    """Rewrite a canonical US ticker in the consolidated tape's spelling: C.PRK is CpK."""
    if not (parts := _ISSUE.fullmatch(ticker)):
        return ticker
    root, preferred, series, right, when_issued, rest = parts.groups("")
    return f"{root}{preferred and 'p'}{series}{right and 'r'}{when_issued and 'w'}{rest}"


def upper_case(text: str) -> str:
    """Put a symbol from a user or a file in upper case, without making CpK into CPK, another company."""
    text = text.strip()
    # Two letters, such as Hp, are more likely a capitalised word than a preferred share.
    return (text if text.isupper() or len(text) <= 2 else from_cqs(text)).upper()


def type_by_form(ticker: str) -> InstrumentType | None:
    """Tell a US ticker's type from its ending, if it has one that says so, or from being a benchmark."""
    if ticker in ("SPY", "QQQ"):
        return InstrumentType.ETF
    forms = _TYPES_BY_FORM.items() if "." in ticker else ()
    return next((kind for form, kind in forms if re.fullmatch(form, ticker)), None)


def numbered(listing: Listing, number: int) -> str:
    """Make the symbol for an instrument that had a ticker earlier: AAA.1, SAN.1.XMAD, LUNA.1-USDT."""
    paired = listing.asset_class in (AssetClass.CRYPTO, AssetClass.FX)
    base = listing.ticker.partition("-")[0] if paired else listing.ticker
    symbol = listing.symbol.replace(base, f"{base}.{number}", 1)
    return identify(symbol, listing.market, listing.asset_class).symbol


def split_pair(name: str) -> str | None:
    """Write BTCUSDT as BTC-USDT, if it ends in a known quote currency."""
    if "-" in name:
        return name
    # BTCBUSD could end in USD or BUSD, and BNBUSD too: a base of three letters or more decides.
    quotes = [quote for quote in CRYPTO_QUOTES | FIAT if name.endswith(quote) and len(name) > len(quote)]
    quote = max(quotes, key=lambda quote: (len(name) - len(quote) >= 3, len(quote)), default=None)
    return f"{name.removesuffix(quote).rstrip('_')}-{quote}" if quote else None


@lru_cache(maxsize=4096)
def as_pair(symbol: str) -> str | None:
    """Write EURUSD as EUR-USD and BTCUSDT as BTC-USDT. No US ticker is that long."""
    pair = split_pair(symbol) if len(symbol) >= 6 and symbol.isalnum() else None
    base, _, quote = (pair or "").partition("-")
    return pair if quote in CRYPTO_QUOTES | {"USD"} or (quote and base in CRYPTO_QUOTES | FIAT) else None


def refuse_list_name(text: str) -> None:
    """Raise an error if a user gave the name of a list of stocks where a ticker belongs."""
    name = re.sub(r"[\s&_-]", "", text.upper())
    if name in ("USSTOCKS", "USETFS"):
        raise UsageError(f"{text!r} is a list, not a ticker. Run `mdlake add --list us-{name[2:].lower()}`.")
    if name in _LISTS:
        from_file = f"save their tickers in a file and run `mdlake add --file FILE --universe {name.lower()}`"
        raise UsageError(
            f"{text!r} is a list of stocks, not a ticker. To add its members, "
            f"{'run `mdlake add --list sp500`' if _LISTS[name] == '^GSPC' else from_file}. "
            f"For the index itself, run `mdlake add '{_LISTS[name]}'`."
        )


def _pair_class(symbol: str) -> AssetClass | None:
    base, _, quote = symbol.partition("-")
    if base in FIAT and quote in FIAT:
        return AssetClass.FX
    known_quote = quote in FIAT or quote in CRYPTO_QUOTES or _STABLECOIN.fullmatch(quote)
    return AssetClass.CRYPTO if known_quote else None


def _on_exchange(ticker: str, market: Market) -> Listing:
    symbol = ticker if market.code == "US" else f"{ticker}.{market.code}"
    asset_class = AssetClass.FUTURE if market.futures else AssetClass.EQUITY
    return Listing(symbol, ticker, asset_class, market, market.currency)


def _listing(symbol: str, ticker: str, asset_class: AssetClass, market: Market | None) -> Listing:
    if asset_class is AssetClass.MACRO:
        home = MARKETS[_INDEX_MARKETS[symbol]] if symbol in _INDEX_MARKETS else market or MARKETS["US"]
        return Listing(symbol, ticker, asset_class, home, None)
    if asset_class is AssetClass.FUTURE:
        return Listing(symbol, ticker, asset_class, MARKETS["FUT"], "USD")
    return Listing(symbol, ticker, asset_class, MARKETS[asset_class], ticker.partition("-")[2] or None)
