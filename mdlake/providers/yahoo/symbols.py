"""Convert between Yahoo's symbols and canonical ones."""

import re

from mdlake.model.enums import AssetClass
from mdlake.model.markets import MARKETS, Market
from mdlake.model.symbols import Listing, identify


def _table(pairs: str) -> tuple[dict[str, str], dict[str, str]]:
    """Parse `ours:theirs` pairs into a dictionary for each direction."""
    theirs = dict(pair.split(":") for pair in pairs.split())
    return theirs, {value: key for key, value in theirs.items()}


_SUFFIXES, _MARKET_CODES = _table(
    "XIST:IS XMAD:MC XLON:L XETR:DE XFRA:F XPAR:PA XAMS:AS XBRU:BR XLIS:LS XMIL:MI XSWX:SW XWBO:VI XSTO:ST "
    "XCSE:CO XHEL:HE XOSL:OL XWAR:WA XTSE:TO XTSX:V XMEX:MX BVMF:SA XTKS:T XHKG:HK XSHG:SS XSHE:SZ XKRX:KS "
    "XTAI:TW XSES:SI XIDX:JK XBOM:BO XNSE:NS XASX:AX XNZE:NZ XJSE:JO ILSE:IL AQSE:AQ CHIX:XC XDUB:IR "
    "XBER:BE XBRE:BM XDUS:DU XHAM:HM XHAN:HA XMUN:MU XSTU:SG ENXT:NX CEUX:XD ETLX:TI XICE:IC XTAL:TL XRIS:RG "
    "XLIT:VS XPRA:PR XBUD:BD XBSE:RO XATH:AT XMOS:ME XCNQ:CN NEOE:NE XBUE:BA XSGO:SN XBOG:CL BVCA:CR "
    "BJSE:BJ XKOS:KQ ROCO:TWO XKLS:KL XBKK:BK XPHS:PS XSTC:VN XKAR:KA XCOL:CM CHIA:XA XTAE:TA XSAU:SR "
    "XDFM:AE DSMD:QA XKUW:KW XCAI:CA"
)
# These letters mean a Japanese exchange only after a Japanese ticker. After others, .F is Frankfurt.
_JAPANESE_SUFFIXES, _JAPANESE_CODES = _table("XNGO:N XSAP:S XFKA:F")
_JAPANESE_TICKER = re.compile(r"[1-9][0-9]{2}[0-9A-Z]")
# One delivery month of a future, such as CLZ26.NYM.
_CONTRACT = re.compile(r"[A-Z0-9]+\.(CBT|CME|CMX|NYB|NYM)")
# Any other index is its ticker after a caret.
_INDICES, _INDEX_SYMBOLS = _table(
    "VIX:^VIX US10Y:^TNX DXY:DX-Y.NYB XU100.IDX:XU100.IS XU030.IDX:XU030.IS DAX.IDX:^GDAXI CAC40.IDX:^FCHI "
    "BEL20.IDX:^BFX PSI20.IDX:PSI20.LS FTSEMIB.IDX:FTSEMIB.MI SMI.IDX:^SSMI OMXS30.IDX:^OMX "
    "OSEBX.IDX:OSEBX.OL WIG20.IDX:WIG20.WA TSX.IDX:^GSPTSE IPC.IDX:^MXX IBOV.IDX:^BVSP SSEC.IDX:000001.SS "
    "KOSPI.IDX:^KS11 TAIEX.IDX:^TWII JCI.IDX:^JKSE SENSEX.IDX:^BSESN NIFTY.IDX:^NSEI ASX200.IDX:^AXJO "
    "JTOPI.IDX:^J200.JO STOXX50.IDX:^STOXX50E BUX.IDX:^BUX.BD ATHEX.IDX:GD.AT IMOEX.IDX:IMOEX.ME "
    "KOSDAQ.IDX:^KQ11 SET.IDX:^SET.BK PSEI.IDX:PSEI.PS VNINDEX.IDX:^VNINDEX.VN TA125.IDX:^TA125.TA "
    "TASI.IDX:^TASI.SR"
)
_ISTANBUL_INDEX = re.compile(r"X[A-Z0-9]{4}")
_SHARE_CLASS = re.compile(r"[A-Z]|UN")
# What follows a US ticker's root, without separators: a preferred series, a warrant, a unit or a right.
_US_ISSUES = [
    # any vendor's spelling, ours, Yahoo's
    (re.compile(r"(?:PR|P|\$|\^(?=.))([A-Z]?)"), "PR{}", "P{}"),
    (re.compile(r"(?:WS|WT|W|\+)()"), "WS", "WT"),
    (re.compile(r"(?:WS|WT|\+)([A-Z])"), "WS.{}", "WT{}"),
    (re.compile(r"(?:UN|U|=)()"), "U", "UN"),
    (re.compile(r"(?:RT|RI|R)()"), "RT", "RI"),
]
_US_TICKER = re.compile(r"([A-Z]+)(?:[./-]|(?=[$^+=]))(.+)")
# With --market US these endings are a US listing's own, though Yahoo also uses them for exchanges.
_US_ENDING = re.compile(r"[A-Z]+\.([A-Z]|PR|(PR[A-Z]?\.)?CL)")
_CANADA = {"XTSE", "XTSX", "XCNQ", "NEOE"}
_CANADIAN_SERIES = re.compile(r"[.-](?:(P)R[.-]?|(PF|WT|DB)[.-])([A-Z])$")


def spell(listing: Listing) -> str | None:
    """Return Yahoo's symbol for a listing, or None if it has none."""
    ticker, code = listing.ticker, listing.market.code
    match listing.asset_class:
        case AssetClass.MACRO if code == "XIST" or (ticker.isdigit() and code in _SUFFIXES):
            return f"{ticker}.{_SUFFIXES[code]}"
        case AssetClass.MACRO:
            return _INDICES.get(listing.symbol, f"^{ticker}")
        case AssetClass.FUTURE if code == "FUT":
            return ticker if _CONTRACT.fullmatch(ticker) else f"{ticker}=F"
        case AssetClass.FX:
            return f"{ticker.removeprefix('USD-').replace('-', '')}=X"
        case AssetClass.CRYPTO:
            return None if listing.symbol.endswith(".PERP") else ticker
    if code == "US":
        return _us_spellings(ticker)[1]
    if code == "XHKG" and ticker.isdigit():
        ticker = ticker.lstrip("0").zfill(4)
    ticker = _local_ticker(ticker, code).replace(".", "-")
    suffix = _SUFFIXES.get(code) or _JAPANESE_SUFFIXES.get(code)
    return f"{ticker}.{suffix}" if suffix else None


def recognise(text: str, market: Market | None, asset_class: AssetClass | None) -> Listing:
    """Parse an upper-case symbol that may be Yahoo's. Its own suffix takes precedence over the hints."""
    if text in _INDEX_SYMBOLS:
        return identify(_INDEX_SYMBOLS[text])
    if text.startswith("^") and text[1:]:
        return identify(f"{text[1:]}.IDX", _exchange(text) or market)
    if text.endswith(".IDX"):
        return identify(text, _exchange(text.removesuffix(".IDX")) or market)
    if text.endswith("=F") or _CONTRACT.fullmatch(text):
        return identify(f"{text.removesuffix('=F')}.FUT")
    if text.endswith("=X") and len(text) in (5, 8):
        return identify(f"{text[:-5] or 'USD'}-{text[-5:-2]}", asset_class=AssetClass.FX)
    in_us = market is not None and market.code == "US"
    if (exchange := _exchange(text)) and not (in_us and _US_ENDING.fullmatch(text)):
        ticker, market = text.rpartition(".")[0], exchange
        is_istanbul_index = market.code == "XIST" and _ISTANBUL_INDEX.fullmatch(ticker)
        text = f"{ticker}.{'IDX' if asset_class is AssetClass.MACRO or is_istanbul_index else market.code}"
    elif re.search(r"[/$^+=]", text) and (market is None or in_us):
        text = _us_spellings(text)[0]
    listing = identify(text, market, asset_class)
    if listing.asset_class is not AssetClass.EQUITY:
        return listing
    code = listing.market.code
    ticker = _us_spellings(listing.ticker)[0] if code == "US" else _local_ticker(listing.ticker, code)
    return listing if ticker == listing.ticker else identify(f"{ticker}.{code}")


def _exchange(text: str) -> Market | None:
    """Find the exchange that a symbol's Yahoo suffix stands for."""
    ticker, _, suffix = text.rpartition(".")
    if suffix in _JAPANESE_CODES and _JAPANESE_TICKER.fullmatch(ticker):
        return MARKETS[_JAPANESE_CODES[suffix]]
    return MARKETS[_MARKET_CODES[suffix]] if ticker and suffix in _MARKET_CODES else None


def _us_spellings(ticker: str) -> tuple[str, str]:
    """Return a US ticker in our spelling and in Yahoo's: BAC.PR.A is BAC.PRA and BAC-PA."""
    if parts := _US_TICKER.fullmatch(ticker):
        root, ending = parts.groups()
        if ticker == f"{root}-PR":  # Yahoo's name for the series R
            return f"{root}.PRR", ticker
        for pattern, ours, yahoos in _US_ISSUES:
            if issue := pattern.fullmatch(re.sub(r"(?<=\w\w)[./-](?=\w$)", "", ending)):
                return f"{root}.{ours.format(issue[1])}", f"{root}-{yahoos.format(issue[1])}"
        if _SHARE_CLASS.fullmatch(ending):
            return f"{root}.{ending}", f"{root}-{ending}"
    return ticker, ticker.replace(".", "-")


def _local_ticker(ticker: str, code: str) -> str:
    """Return a ticker outside the US in our spelling. The hyphen in BAJAJ-AUTO is part of the name."""
    ticker = ticker.rstrip(".")  # London pads short tickers with a full stop
    if code in _CANADA:
        ticker = _CANADIAN_SERIES.sub(r"-\1\2\3", ticker)
    root, _, tail = ticker.rpartition("-")
    return f"{root}.{tail}" if root and _SHARE_CLASS.fullmatch(tail) else ticker
