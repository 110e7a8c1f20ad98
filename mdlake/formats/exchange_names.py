"""Exchanges as files name them: by code, by city, or in a vendor's own abbreviation."""

import re
from functools import lru_cache

from mdlake.formats import tradingview
from mdlake.formats.columns import plain
from mdlake.model.markets import ALIASES, MARKETS, Market
from mdlake.providers.registry import recognise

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
_WORDS = {
    "nationalstockexchangeofindia": "XNSE",
    "italiana": "XMIL",
    "swiss": "XSWX",
    "gretai": "ROCO",
    "taipei": "ROCO",
    "saudi": "XSAU",
    "wiener": "XWBO",
}
_WORDS |= {plain(each.name): code for code, each in MARKETS.items() if not each.round_the_clock}
_AMERICAN = re.compile(r"(nyse|nasdaq|newyork|otc|cboe|bats)(?!.*(omx|nordic|baltic|euronext|first))")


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
    if words := [word for word in _WORDS if word in letters]:
        return MARKETS[_WORDS[max(words, key=len)]]
    return MARKETS["US"] if _AMERICAN.match(letters) else None
