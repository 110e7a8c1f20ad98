"""TradingView's EXCHANGE:TICKER symbols, to and from canonical ones."""

from mdlake.model.enums import AssetClass
from mdlake.model.symbols import Listing, split_pair


def parse_pairs(pairs: str) -> dict[str, str]:
    return dict(pair.split("=") for pair in pairs.split())


# Euronext is one prefix for several markets, so it can be written but not read.
_PREFIXES = parse_pairs(
    "XIST=BIST XMAD=BME XLON=LSE XETR=XETR XFRA=FWB XMIL=MIL XSWX=SIX XWBO=VIE XSTO=OMXSTO XCSE=OMXCOP "
    "XHEL=OMXHEX XOSL=OSL XWAR=GPW XTSE=TSX XTSX=TSXV XMEX=BMV BVMF=BMFBOVESPA XTKS=TSE XHKG=HKEX XSHG=SSE "
    "XSHE=SZSE XKRX=KRX XTAI=TWSE XSES=SGX XIDX=IDX XBOM=BSE XNSE=NSE XASX=ASX XNZE=NZX XJSE=JSE "
    "ILSE=LSIN AQSE=AQUIS XBER=BER XDUS=DUS XHAM=HAM XHAN=HAN XMUN=MUN XSTU=SWB XLUX=LUXSE ETLX=EUROTLX "
    "XICE=OMXICE XTAL=OMXTSE XRIS=OMXRSE XLIT=OMXVSE XPRA=PSECZ XBUD=BET XBSE=BVB XBEL=BELEX XATH=ATHEX "
    "XMOS=RUS XCNQ=CSE NEOE=NEO XBUE=BCBA XSGO=BCS XBOG=BVC XLIM=BVL XNGO=NAG XFKA=FSE XSAP=SAPSE ROCO=TPEX "
    "XKLS=MYX XBKK=SET XPHS=PSE XSTC=HOSE HSTC=HNX XKAR=PSX XCOL=CSELK XTAE=TASE XSAU=TADAWUL XDFM=DFM "
    "XADS=ADX DSMD=QSE XKUW=KSE XCAI=EGX"
)
_EURONEXT = {"XPAR", "XAMS", "XBRU", "XLIS", "XDUB", "ENXT"}
_SERIES = parse_pairs(
    "VIX=TVC:VIX US10Y=TVC:US10Y DXY=TVC:DXY GSPC=SP:SPX IBEX=BME:IBC DJI=DJ:DJI IXIC=NASDAQ:IXIC "
    "NDX=NASDAQ:NDX RUT=TVC:RUT FTSE=TVC:UKX DAX=XETR:DAX CAC40=EURONEXT:PX1 AEX=EURONEXT:AEX "
    "BEL20=EURONEXT:BEL20 PSI20=EURONEXT:PSI20 FTSEMIB=MIL:FTSEMIB SMI=SIX:SMI OMXS30=OMXSTO:OMXS30 "
    "OMXC25=OMXCOP:OMXC25 OMXH25=OMXHEX:OMXH25 OSEBX=OSL:OSEBX WIG20=GPW:WIG20 STOXX50=TVC:SX5E "
    "TSX=TSX:TSX IPC=BMV:ME IBOV=BMFBOVESPA:IBOV N225=TVC:NI225 HSI=TVC:HSI SSEC=SSE:000001 "
    "KOSPI=KRX:KOSPI TAIEX=TWSE:TAIEX STI=TVC:STI JCI=IDX:COMPOSITE SENSEX=BSE:SENSEX NIFTY=NSE:NIFTY "
    "ASX200=ASX:XJO NZ50=NZX:NZ50G JTOPI=JSE:J200 ATX=VIE:ATX "
    "XU100=BIST:XU100"
)
_WELL_KNOWN = {"VIX", "US10Y", "DXY"}
_UNDERSCORED = {"XSTO", "XCSE", "XHEL", "XNSE", "XBOM"}
FUTURES = {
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
_MARKETS = {prefix: code for code, prefix in _PREFIXES.items()} | {"MOEX": "XMOS"}
_SERIES_SYMBOLS = {theirs: ours if ours in _WELL_KNOWN else f"{ours}.IDX" for ours, theirs in _SERIES.items()}
_US = {"NASDAQ", "NYSE", "AMEX", "BATS", "CBOE", "ARCA", "NYSEARCA", "OTC"}
_CRYPTO = {"BINANCE", "KRAKEN", "COINBASE", "OKX", "BYBIT", "BITSTAMP", "BITFINEX", "KUCOIN", "CRYPTO"}
_FX = {"FX", "FX_IDC", "OANDA", "FOREXCOM", "SAXO", "PEPPERSTONE"}


def recognise(prefix: str, ticker: str) -> str | None:
    """Translate a TradingView symbol to a canonical one. Return None if its prefix is unknown."""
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
    """Spell a listing for TradingView. If the venue is unknown, omit it, so that the main listing is used."""
    ticker, code = listing.ticker, listing.market.code
    match listing.asset_class:
        case AssetClass.MACRO:
            return _SERIES.get(ticker, f"BIST:{ticker}" if code == "XIST" else ticker)
        case AssetClass.FUTURE:
            return f"{FUTURES[ticker]}:{ticker}1!" if ticker in FUTURES else f"{ticker}1!"
        case AssetClass.FX:
            return f"FX_IDC:{ticker.replace('-', '')}"
        case AssetClass.CRYPTO:
            venue = "CRYPTO" if listing.symbol.endswith("-USD") else "BINANCE"
            return f"{venue}:{ticker.replace('-', '')}{'.P' if listing.symbol.endswith('.PERP') else ''}"
    if code not in _PREFIXES and code not in _EURONEXT:
        return ticker
    if code == "XLON" and len(ticker) == 2:
        ticker += "."
    elif code in _UNDERSCORED:
        ticker = ticker.translate(str.maketrans(".-&", "___"))
    prefix = "EURONEXT" if code in _EURONEXT else _PREFIXES[code]
    return f"{prefix}:{ticker.lstrip('0') if code == 'XHKG' else ticker}"
