"""What the name of a file, sheet or column says: a symbol, a timeframe or a zone."""

import re

from mdlake.formats import tradingview
from mdlake.formats.vendors import Vendor
from mdlake.model.errors import UsageError
from mdlake.model.symbols import CRYPTO_QUOTES, FIAT, as_pair
from mdlake.model.timeframes import Timeframe
from mdlake.providers.registry import recognise

_VENDORS = (
    "wiki eod quandl yahoo yahoofinance yf tiingo binance bitstamp coinbase kraken okx bybit fx oanda fxcm"
)
_WORDS = frozenset(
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
_BLOOMBERG_MARKETS = dict(
    pair.split("=")
    for pair in "US=US UN=US UW=US UQ=US UP=US LN=XLON GY=XETR FP=XPAR NA=XAMS SM=XMAD IM=XMIL SW=XSWX "
    "SS=XSTO TI=XIST CN=XTSE JP=XTKS JT=XTKS HK=XHKG AU=XASX".split()
)
_MINOR_UNITS = {"GBX": "GBp", "ZAC": "ZAc", "ILA": "ILA", "KWF": "KWF"}
_PRICED_IN_DOLLARS = ("EUR", "GBP", "AUD", "NZD", "XAU", "XAG", "XPT", "XPD")
_ZONES = {
    **dict.fromkeys(["ET", "EST", "EDT"], "America/New_York"),
    **dict.fromkeys(["CET", "CEST"], "Europe/Berlin"),
    "CT": "America/Chicago",
    "EET": "Europe/Athens",
}
_TIMEFRAMES = {
    name: timeframe
    for timeframe, names in {
        Timeframe.M1: "1m 1min m1 minute",
        Timeframe.M5: "5m 5min m5",
        Timeframe.M15: "15m 15min m15",
        Timeframe.M30: "30m 30min m30",
        Timeframe.H1: "1h 60m 60min h1 hourly hour",
        Timeframe.H4: "4h h4",
        Timeframe.D1: "1d d1 daily",
        Timeframe.W1: "1w 1wk w1 weekly",
    }.items()
    for name in names.split()
}


def timeframe_in(name: str) -> Timeframe | None:
    found = {_TIMEFRAMES[word] for word in re.split(r"[\W_]+", name.lower()) if word in _TIMEFRAMES}
    return found.pop() if len(found) == 1 else None


def zone_in(name: str) -> str | None:
    if found := re.search(r"(?i)(?:utc|gmt)\s*(?:([-+])0?(1[0-2]|\d)(?::?00)?\b(?!:)|(?!\s*[-+]))", name):
        return f"Etc/GMT{-int(found[1] + found[2]):+}" if found[1] else "UTC"  # these count westwards
    return next((_ZONES[word] for word in re.split(r"[\W_]+", name.upper()) if word in _ZONES), None)


def currency_code(text: str) -> str | None:
    """Spell a currency or a quote unit as the catalog does. Return None for any other text."""
    if text in _MINOR_UNITS.values():
        return text
    return _MINOR_UNITS.get(text.upper(), text.upper() if text.upper() in FIAT else None)


def symbol_in(name: str, vendor: Vendor) -> str | None:
    """The symbol in a name such as daily_adjusted_AAPL or IBE-MC-1d. A company's name is not one."""
    if (
        vendor.stem
        and (found := re.fullmatch(vendor.stem, name, re.IGNORECASE))
        and "symbol" in found.groupdict()
    ):
        *ticker, country = found["symbol"].split("_")
        if vendor.name == "stooq":
            return f"{'.'.join(ticker)}.{_STOOQ_MARKETS[country.lower()]}".upper().removesuffix(".US")
        return found["symbol"].upper()
    if symbol := from_terminal(name):
        return symbol
    name = _INVESTING.sub("", re.sub(r" ?\(\d+\)$|, \w+$", "", name))
    words = _lead(re.findall(r"[^\s_,()-]+", name))
    if len(words) > 1 and (listed := tradingview.recognise(words[0], ".".join(words[1:]))):
        return listed
    if len(words) > 1 and words[1].upper() in CRYPTO_QUOTES | FIAT:
        return f"{words[0]}-{words[1]}".upper()
    if len(words) > 1 and (words[-1] in ("D", "W", "M", "H") or (words[-1].isdigit() and as_pair(words[0]))):
        words.pop()  # the timeframe, as a letter or in minutes
    if len(words) > 1 and re.fullmatch(r"[A-Z]{1,2}", words[1]) and not words[0].islower():
        words = [f"{words[0]}.{words[1]}", *words[2:]]
        if not _is_symbol(words[0]):
            return None
    if not words or (words[1:] and not (words[0].isupper() and all(word.islower() for word in words[1:]))):
        return None
    word = words[0]
    if chinese := with_chinese_market(word.upper()):
        return chinese
    if pair := as_pair(word.upper().rstrip("0123456789")):
        return pair
    ticker = re.split(r"[.=]", word.lstrip("^"))[0]
    spelt_as_one = word == word.upper() or (word.islower() and len(ticker) <= 5)
    return word.upper() if spelt_as_one and re.fullmatch(r"(?a)\^?[\w.=&]{1,20}", word) else None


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


def _is_symbol(text: str) -> bool:
    try:
        return bool(with_chinese_market(text) or recognise(text))
    except UsageError:
        return False


def _lead(words: list[str]) -> list[str]:
    """The first run of words that are not about the file. A first word in capitals, even DAY, is not."""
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
    return bool(lower in _WORDS or _COUNTED.fullmatch(lower) or dated or word in ("d", "w"))
