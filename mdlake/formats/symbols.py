"""Symbols and exchanges as files write them.

- `symbol_in` finds the symbol in the name of a file or sheet.
- `canonical_spelling` translates vendors' spellings, and `market_named` their names for exchanges.
- `Placing` and `place_symbols` choose the market of a bare ticker, which is one that names no market. SAN,
  for example, is three different companies.
"""

import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache, lru_cache

import polars as pl

from mdlake.formats import tradingview
from mdlake.formats.columns import find_roles, plain
from mdlake.formats.numbers import says_nothing
from mdlake.formats.options import Options
from mdlake.formats.vendors import Vendor
from mdlake.model.enums import AssetClass
from mdlake.model.errors import InputError
from mdlake.model.fundamentals import SUB_UNITS
from mdlake.model.markets import ALIASES, MARKETS, Market
from mdlake.model.symbols import CRYPTO_QUOTES, FIAT, Listing, as_pair, upper_case
from mdlake.providers.registry import find_listing, recognise

_VENDORS = (
    "wiki eod quandl yahoo yahoofinance yf tiingo binance bitstamp coinbase kraken okx bybit fx oanda fxcm"
)
_FILE_WORDS = frozenset(
    "actions adj adjusted all bar bars candles chart copy daily data day dividends download export file full "
    "historical historicaldata historicalquotes history hour hourly iday import input intraday klines min "
    "minute new nt ohlc ohlcv out output price prices quotes raw sample sheet splits stock stocks table temp "
    "test tmp trade week weekly".split()
)
_COUNTED = re.compile(
    r"\d+(m|min|mins|minutes?|h|hr|hours?|d|days?|w|wk|y|yr)|[mhdw]\d+|sheet\d+|[a-z]{3}\d{4}"
)
_INVESTING = re.compile(
    r"(?i)^(datos hist.ricos (del?|de la) )|( (stock price history|historical data|ge.mi. verileri)).*$"
)
_STOOQ_MARKETS = {"us": "US", "uk": "XLON", "de": "XETR", "jp": "XTKS", "hk": "XHKG"}
_CHINESE_MARKETS = {"SH": "XSHG", "SZ": "XSHE", "BJ": "BJSE"}
_BLOOMBERG_MARKETS = tradingview.parse_pairs(
    "US=US UN=US UW=US UQ=US UP=US LN=XLON GY=XETR FP=XPAR NA=XAMS SM=XMAD IM=XMIL SW=XSWX "
    "SS=XSTO TI=XIST CN=XTSE JP=XTKS JT=XTKS HK=XHKG AU=XASX"
)
_PRICED_IN_DOLLARS = ("EUR", "GBP", "AUD", "NZD", "XAU", "XAG", "XPT", "XPD")

# Yahoo's codes and other short names. The single letters are those of Nasdaq's symbol directory.
_SHORT_NAMES = {
    "US": "USA NMS NGM NCM NAS NYQ PCX ASE BTS PNK OQB OQX IEX ARCA A N P Q V Z",
    "XIST": "IST",
    "XMAD": "MCE",
    "XLON": "LON",
    "ILSE": "IOB",
    "XETR": "GER ETR",
    "XFRA": "FRA",
    "XPAR": "PAR EPA",
    "XAMS": "AMS",
    "XBRU": "BRU",
    "XLIS": "LIS",
    "XMIL": "BIT",
    "XSWX": "EBS SWX",
    "XSTO": "STO",
    "XCSE": "CPH",
    "XHEL": "HEL",
    "XWAR": "WSE",
    "XTSE": "TOR",
    "XTSX": "VAN",
    "BVMF": "SAO B3",
    "XTKS": "JPX TYO",
    "XHKG": "HKG HKSE",
    "XSHG": "SHH SH",
    "XSHE": "SHZ SZ",
    "BJSE": "BJ",
    "XKRX": "KSC KOSPI",
    "XKOS": "KOE",
    "XTAI": "TAI",
    "XSES": "SES",
    "XNSE": "NSI",
    "XTAE": "TLV",
}
_CODES = {name: code for code, names in _SHORT_NAMES.items() for name in names.split()} | ALIASES
# Vendors use these for different exchanges: TSE is Tokyo to some and Toronto to others.
_AMBIGUOUS = {"TSE", "CSE", "PSE", "KSE", "FSE", "OSE"}
# Words in longer names, other than the markets' own names.
_EXCHANGE_WORDS = {
    "nationalstockexchangeofindia": "XNSE",
    "italiana": "XMIL",
    "swiss": "XSWX",
    "gretai": "ROCO",
    "taipei": "ROCO",
    "saudi": "XSAU",
    "wiener": "XWBO",
}
_EXCHANGE_WORDS |= {plain(each.name): code for code, each in MARKETS.items() if not each.round_the_clock}
_AMERICAN = re.compile(r"(nyse|nasdaq|newyork|otc|cboe|bats)(?!.*(omx|nordic|baltic|euronext|first))")

_ELSEWHERE = MARKETS["XLON"]  # any market but the US

# Plain column names, as in `columns`. Of two columns for one role, the earlier name wins.
PLACE_HEADINGS = {
    "exchange": "exchange primaryexchange listingexchange stockexchange exchangeshortname exchangecode "
    "exchangename exch mic borsa borse market",
    "currency": "marketcurrency tradingcurrency pricecurrency currency ccy",
}


def symbol_in(name: str, vendor: Vendor, placing: "Placing") -> str | None:
    """Find the symbol in a name such as daily_adjusted_AAPL or IBE-MC-1d. A company's name is not one."""
    if written := vendor.from_stem(name, "symbol"):
        *root, country = written.split("_")
        if vendor.name == "stooq":
            return f"{'.'.join(root)}.{_STOOQ_MARKETS[country.lower()]}".upper().removesuffix(".US")
        return written.upper()
    if symbol := from_terminal(name):
        return symbol
    name = _INVESTING.sub("", re.sub(r" ?\(\d+\)$|, \w+$", "", name))
    words = _leading_words(re.findall(r"[^\s_,()-]+", name))
    if len(words) > 1 and (listed := tradingview.recognise(words[0], ".".join(words[1:]))):
        return listed
    if len(words) > 1 and words[1].upper() in CRYPTO_QUOTES | FIAT:
        joined = f"{words[0]}-{words[1]}".upper()
        # With --market XETR, SAP_EUR is more likely a share and its currency.
        at_home = placing.market and str(placing.market.currency).upper() == words[1].upper()
        return None if at_home and may_be_a_share(joined) and joined not in name.upper() else joined
    if len(words) > 1 and (words[-1] in ("D", "W", "M", "H") or (words[-1].isdigit() and as_pair(words[0]))):
        words.pop()  # the timeframe, as a letter or in minutes
    if len(words) > 1 and re.fullmatch(r"[A-Z]{1,2}", words[1]) and not words[0].islower():
        words = [f"{words[0]}.{words[1]}", *words[2:]]
        if not (with_chinese_market(words[0]) or find_listing(words[0])):
            return None
    if not words or (words[1:] and not (words[0].isupper() and all(word.islower() for word in words[1:]))):
        return None
    word = words[0]
    if chinese := with_chinese_market(word.upper()):
        return chinese
    if pair := placing.pair(word.upper().rstrip("0123456789")):
        return pair
    ticker = re.split(r"[.=]", word.lstrip("^"))[0]
    like_a_ticker = word == word.upper() or (word.islower() and len(ticker) <= 5)
    return word.upper() if like_a_ticker and re.fullmatch(r"(?a)\^?[\w.=&]{1,20}", word) else None


def _leading_words(words: list[str]) -> list[str]:
    """Take the first run of words that do not describe the file. A first word in capitals never does."""
    lead: list[str] = []
    for at, word in enumerate(words):
        lower = word.lower()
        vendor = lower in _VENDORS.split() and len(words) > at + 1 and not _about_file(words[at + 1], True)
        if vendor or ((lead or not word.isupper()) and _about_file(word, bool(lead) or len(words) == 1)):
            if lead:
                break
        else:
            lead.append(word)
    return lead


def _about_file(word: str, years_too: bool) -> bool:
    lower = word.lower()
    dated = re.fullmatch(r"(19|20)\d{6}|\d{9,}" + (r"|(19|20)\d\d" if years_too else ""), word)
    return bool(lower in _FILE_WORDS or _COUNTED.fullmatch(lower) or dated or word in ("d", "w"))


@dataclass(frozen=True)
class Placing:
    """The market and asset class that the user or the vendor gives to a table's bare tickers."""

    market: Market | None
    asset_class: AssetClass | None

    @classmethod
    def of(cls, vendor: Vendor, options: Options) -> "Placing":
        # A ticker with no market is a US one already, and saying so would make KMR.L one too.
        market = MARKETS[vendor.market] if vendor.market and vendor.market != "US" else None
        return cls(options.market or market, options.asset_class or vendor.asset_class)

    def listing(self, symbol: str) -> Listing | None:
        """Parse a symbol, or return None. The loader reports such a symbol, and goes on with the others."""
        return find_listing(symbol, self.market, self.asset_class)

    def pair(self, name: str) -> str | None:
        """Write BTCUSDT as BTC-USDT, but leave a name such as HYUNDAI alone in a market of shares."""
        of_shares = self.asset_class is AssetClass.EQUITY or (self.market and not self.market.round_the_clock)
        pair = as_pair(name)
        return None if pair and of_shares and may_be_a_share(pair) else pair

    def is_bare(self, symbol: str) -> bool:
        """Test whether a symbol is in the US only because nothing names its market."""
        listing = self.listing(symbol)
        if self.market or (listing.market.code != "US" if listing else "." in symbol):
            return False
        moved = find_listing(symbol, _ELSEWHERE, self.asset_class)
        return bool(moved and moved.market == _ELSEWHERE)

    def zones(self, symbols: pl.Series) -> dict[str, list[str]]:
        """Group symbols by the time zone of their market."""
        found: dict[str, list[str]] = {}
        for symbol in symbols.unique():
            if listing := self.listing(symbol):
                found.setdefault(listing.market.zone, []).append(symbol)
        return found


def may_be_a_share(pair: str) -> bool:
    """Test for a pair that may be a ticker cut in two, such as HYUN-DAI or GEN-SOL."""
    base, _, quote = pair.partition("-")
    return "USD" not in quote and base not in CRYPTO_QUOTES | FIAT


def canonical_spelling(symbol: str, placing: Placing, vendor: Vendor) -> str:
    """Rewrite a symbol from a table's cell as the lake spells it."""
    # Full-width letters, or the stop that ends a line, make no other company. But RR. is London's.
    symbol = unicodedata.normalize("NFKC", symbol)
    if upper_case(symbol) != symbol.strip().upper():  # CpK is a US preferred share, and CPK another company
        return f"{upper_case(symbol)}.US"
    symbol = (symbol if vendor.name == "mdlake" else from_terminal(symbol) or symbol).upper()
    symbol = symbol if len(symbol) == len("RR.") and placing.market is None else symbol.rstrip(".")
    if vendor.name == "mdlake":  # a lake writes no market after a US ticker, whatever its form
        return symbol if placing.listing(symbol) else f"{symbol}.US"
    symbol = with_chinese_market(symbol) or symbol
    symbol = pair_or_ticker(symbol, placing)
    return re.sub(r"^([A-Z]+)[_/ ]([A-Z])$", r"\1.\2", symbol) + vendor.suffix  # BRK_A, BRK/A and BRK A


def pair_or_ticker(symbol: str, placing: Placing) -> str:
    """Write BTCUSDT as BTC-USDT, unless the symbol is known to be a share."""
    if placing.market or placing.asset_class is AssetClass.EQUITY:
        return symbol
    return re.sub(r"^XBT-", "BTC-", as_pair(symbol.upper()) or symbol)  # Kraken's name for it


def from_terminal(name: str) -> str | None:
    """Translate Bloomberg's spelling (SPX Index) or Refinitiv's (AAPL.O, .SPX, EUR=), and no other."""
    if found := re.fullmatch(r"(?:\.([A-Z][A-Z\d]+)|([A-Z][A-Z\d]+) Index)", name):
        return f"^{found[1] or found[2]}"
    if found := re.fullmatch(r"([A-Z]{3})([A-Z]{3})?(=| Curncy)", name):
        base, quote = found[1], found[2]
        return f"{base}-{quote or 'USD'}" if quote or base in _PRICED_IN_DOLLARS else f"USD-{base}"
    if found := re.fullmatch(r"([A-Z]+)\.(O|OQ|N)", name):
        return found[1]
    if (found := re.fullmatch(r"([A-Z\d/]+) ([A-Z]{2}) Equity", name)) and found[2] in _BLOOMBERG_MARKETS:
        return f"{found[1].strip('/').replace('/', '.')}.{_BLOOMBERG_MARKETS[found[2]]}".removesuffix(".US")
    return None


def with_chinese_market(symbol: str) -> str | None:
    """Translate SH600519, SH.600519 and 600519.SH, as Chinese vendors write them."""
    found = re.fullmatch(r"(SH|SZ|BJ)[.#]?(\d{6})", symbol) or re.fullmatch(
        r"(?=.*(SH|BJ))(\d{6})\...", symbol
    )
    return found and f"{found[2]}.{_CHINESE_MARKETS[found[1]]}"


@lru_cache(maxsize=256)
def market_named(exchange: str) -> Market | None:
    """Find the market that a file's name for an exchange stands for, if only one can be meant."""
    code, letters = exchange.strip().upper(), plain(exchange)
    if code in _AMBIGUOUS:
        return None
    if market := MARKETS.get(_CODES.get(code, code)):
        return market
    if symbol := tradingview.recognise(code, "X"):
        return recognise(symbol).market
    if words := [word for word in _EXCHANGE_WORDS if word in letters]:
        return MARKETS[_EXCHANGE_WORDS[max(words, key=len)]]
    return MARKETS["US"] if _AMERICAN.match(letters) else None


def place_symbols(rows: pl.DataFrame, market: Market | None) -> pl.Series:
    """Return each row's `symbol`, with its market written in if its `exchange` names one.

    `market` is the user's choice for the other bare tickers. Their `currency` must not contradict it.
    """
    if not {"exchange", "currency"} & set(rows.columns):
        return rows["symbol"]
    blank = rows["symbol"].clear(rows.height)
    cells = zip(*(rows.get_column(name, default=blank) for name in ("symbol", *PLACE_HEADINGS)), strict=True)
    placed = cache(_place_symbol)
    return pl.Series("symbol", [row[0] and placed(*row, market) for row in cells], pl.String)


def _place_symbol(symbol: str, exchange: str | None, currency: str | None, market: Market | None) -> str:
    exchange, currency = (None if says_nothing(cell or "") else cell for cell in (exchange, currency))
    if exchange and (home := market_named(exchange)):
        placed = canonical_in(symbol, home)
        if placed is None or home.code != "US":
            return placed or symbol
        return symbol if canonical_in(symbol, market) == placed else f"{placed}.US"
    if not (exchange or currency) or not _is_bare(symbol):
        return symbol
    if exchange and (pair := tradingview.recognise(exchange.upper(), symbol.upper())) and "-" in pair:
        return pair
    if exchange and not market:
        raise InputError(
            f"It puts {symbol} on {exchange!r}, which names no single exchange that mdlake knows. Write the "
            "market's code there, such as XLON, or pass --market for the rows that have no known exchange."
        )
    assumed = market or MARKETS["US"]
    major = _major_currency(currency or "")
    if not exchange and assumed.currency and major != _major_currency(assumed.currency):
        fitting = [code for code, each in MARKETS.items() if _major_currency(each.currency or "") == major]
        raise InputError(
            f"It prices {symbol} in {currency}, and {assumed.code} trades in {assumed.currency}. Pass the "
            f"right market, such as --market {fitting[0] if fitting else 'XLON'}, or add an Exchange column."
        )
    return symbol


def canonical_in(symbol: str, market: Market | None) -> str | None:
    return listing.symbol if (listing := find_listing(symbol, market)) else None


def _is_bare(symbol: str) -> bool:
    """Test whether a symbol names no market, by reading it on two different ones."""
    return canonical_in(symbol, MARKETS["XMAD"]) != canonical_in(symbol, MARKETS["XPAR"])


def _major_currency(unit: str) -> str:
    return SUB_UNITS[unit][0] if unit in SUB_UNITS else unit.upper()


def find_columns(header: list[str], cells: pl.DataFrame, headings: Mapping[str, str]) -> dict[str, pl.Expr]:
    """Select as text the column for each role in `headings` that the header has."""
    names = [plain(cell) for cell in header]
    # A column named Market may hold segments, such as Prime, instead of exchanges.
    if "market" in names:
        named = cells[str(names.index("market"))].cast(pl.String).drop_nulls().unique()
        if not any(map(market_named, named)):
            names = ["" if name == "market" else name for name in names]
    found = find_roles(names, headings)
    return {role: pl.col(str(at)).cast(pl.String).str.strip_chars() for role, at in found.items()}
