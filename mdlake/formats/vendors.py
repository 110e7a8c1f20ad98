"""Recognising a vendor's files, and what is known about them that they do not state. The first match wins."""

import re
from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path

from mdlake.model.enums import AssetClass, Basis


@dataclass(frozen=True)
class Vendor:
    name: str
    basis: Basis = Basis.UNKNOWN
    # A file is the vendor's if it meets all of these that are given.
    has: str = ""  # plain column names, in any order
    header: str = ""  # a pattern for all the plain column names, joined by commas
    row: str = ""  # a pattern for the first row of a file with no header, joined by semicolons
    stem: str = ""  # a pattern for the file's name, which may give its `symbol` and `day`
    # What follows from that.
    zone: str | None = None  # of times that name none; otherwise they are the exchange's
    local_clock: bool = False  # times are in a zone that the user or a broker chose
    marks_bar_end: bool = False
    scale: int = 1
    market: str | None = None
    asset_class: AssetClass | None = None
    suffix: str = ""
    guessed: bool = False  # nothing shows whether it is the spot pair or the perpetual
    until: date | None = None  # after this day the same columns came split-adjusted
    not_bars: str = ""
    name_is_an_id: bool = False  # its column called name does not tell instruments apart
    base: str = ""  # each column is named for a currency, and holds the price of this one

    def from_stem(self, stem: str, part: str) -> str | None:
        """Read the `symbol` or the `day` from a file's name, if this vendor writes it there."""
        found = re.fullmatch(self.stem, stem, re.IGNORECASE)
        return found.groupdict().get(part) if found else None

    def matches(self, names: list[str] | None, row: list[str], stem: str) -> bool:
        return bool(
            (not self.has or (names and set(self.has.split()) <= set(names)))
            and (not self.header or (names and re.fullmatch(self.header, ",".join(filter(None, names)))))
            and (not self.row or (names is None and re.fullmatch(self.row, ";".join(row))))
            and (not self.stem or re.fullmatch(self.stem, stem, re.IGNORECASE))
        )


_TRADED, _SPLITS, _TOTAL, _CRYPTO = Basis.TRADED, Basis.SPLITS, Basis.TOTAL, AssetClass.CRYPTO
_LEAN_DAY = r"(?P<day>\d{8})_(?P<symbol>.+)_(minute|second)_trade"
_STOOQ = r"(?P<symbol>[^_]+(_[a-z])?_(us|uk|de|jp|hk))_[dw]( ?\(\d+\))?"

VENDORS = [
    Vendor("mdlake", _TOTAL, has="factor"),
    Vendor("mdlake", _TRADED, has="basis source"),
    Vendor("mdlake", _TRADED, has="kind value"),
    Vendor("quandl", _TRADED, has="exdividend splitratio", market="US"),
    Vendor("tiingo", _TRADED, has="divcash splitfactor"),
    Vendor("alphavantage", _TRADED, has="adjustedclose dividendamount"),
    Vendor("import", has="dividend"),
    Vendor("import", has="split"),
    Vendor("yahoo", _TRADED, header="date,open,high,low,close,volume,adjclose", until=date(2017, 5, 17)),
    Vendor("yahoo", _SPLITS, has="adjclose close"),
    Vendor("yahoo", _TOTAL, has="close dividends stocksplits"),
    Vendor("yahoo", _TOTAL, header="(price|date|datetime),close,high,low,open,volume(,ticker)?"),
    Vendor("yahoo", _SPLITS, header="date(,dividends|,stocksplits|,capitalgains)+"),
    Vendor("nasdaq", _SPLITS, has="closelast", market="US"),
    Vendor("nasdaq", header="date,close,volume,open,high,low"),
    Vendor("nse", _TRADED, has="series tottrdqty", market="XNSE"),
    Vendor("nse", _TRADED, has="series ttltrdqnty", market="XNSE"),
    Vendor("nse", _TRADED, has="tckrsymb sctysrs", market="XNSE"),
    Vendor("amfi", _TRADED, has="schemecode netassetvalue", market="XNSE"),
    Vendor("ecb", _TRADED, header="date,usd,jpy,(bgn|czk),.*", asset_class=AssetClass.FX, base="EUR"),
    Vendor("fred", _TRADED, header="observationdate,.+", market="US", asset_class=AssetClass.MACRO),
    Vendor("coinmarketcap", has="timeopen timeclose timehigh", name_is_an_id=True),
    Vendor("investing", header=r"\w+,(price|simdi|ultimo|zuletzt|dernier)(,\w+){3},(vol|hac),\w+(,\w+)?"),
    Vendor("stooq", _TOTAL, has="date close", stem=_STOOQ),
    Vendor("stooq", has="zamkniecie", stem=_STOOQ),
    Vendor("stooq", _TOTAL, has="ticker per openint", local_clock=True),
    Vendor("metatrader", has="tickvol", local_clock=True),
    Vendor("metatrader", row=r"\d{4}\.\d\d\.\d\d[; ]\d\d:\d\d;.*", local_clock=True),
    Vendor("tradingview", has="time close", stem=r"[^_]+_.+, \w+( \(\d+\)|_\w+)?"),
    Vendor("dukascopy", has="localtime", local_clock=True),
    Vendor("dukascopy", has="gmttime"),
    Vendor("ibkr", has="average barcount", local_clock=True),
    Vendor("cryptodatadownload", _TRADED, has="unix symbol", zone="UTC"),
    Vendor("binance", _TRADED, has="opentime count takerbuyvolume ignore", asset_class=_CRYPTO),
    Vendor("binance", _TRADED, row=r"\d{13,16}(;[\d.]+){5};\d{13,16}(;[\d.]+){5}", asset_class=_CRYPTO),
    Vendor("freqtrade", _TRADED, stem=r"[A-Z\d]+_(USDT?|USDC|BTC|ETH|EUR)-\d+[mhdw]", zone="UTC"),
    Vendor("lean", stem=r"\d{8}_.+_(quote_tick|quote)", not_bars="quotes"),
    Vendor("lean", row=r"\d{8};[\d.]+;[\d.]+;[\d.]+", not_bars="Lean's adjustment factors"),
    Vendor("lean", row=r"\d{8};[a-z][a-z.\d]*(;\w+)?", not_bars="Lean's history of a ticker"),
    Vendor("lean", _TRADED, row=r"\d+(;\d+){5}", stem=_LEAN_DAY, scale=10_000, market="US"),
    Vendor("lean", _TRADED, row=r"\d{8} \d\d:\d\d(;\d+){5}", scale=10_000, market="US"),
    Vendor("histdata", row=r"\d{8} \d{6};.*", stem=r"DAT_ASCII_(?P<symbol>[A-Z]+)_M1_\d+", zone="Etc/GMT+5"),
    Vendor("ninjatrader", _TRADED, row=r"\d{8} \d{6}(;[\d.]+){5}", zone="UTC", marks_bar_end=True),
]
UNKNOWN_VENDOR = Vendor("import")
FRED = next(vendor for vendor in VENDORS if vendor.name == "fred")


def find_vendor(names: list[str] | None, row: list[str], stem: str, path: str) -> Vendor:
    vendor = next((vendor for vendor in VENDORS if vendor.matches(names, row, stem)), UNKNOWN_VENDOR)
    if vendor.name != "binance":
        return vendor
    # The archive gives only its futures files a header, and only since mid-2022.
    section = archive_section(path)
    in_spot_folder = "spot" in Path(path.lower()).parts[:-1]
    futures = section == "futures" if section else names is not None and not in_spot_folder
    return replace(vendor, suffix=".PERP" if futures else "", guessed=section is None)


def archive_section(path: str) -> str | None:
    """Return "spot" or "futures" if a file is in the folders of Binance's archive, such as futures/um."""
    whole = Path(path).absolute().as_posix().lower().replace(": ", "/")
    sections = re.findall(r"/(spot(?=/(?:daily|monthly)/)|futures(?=/[uc]m/))", whole)
    return sections[-1] if sections else None


def binance_note(futures: bool) -> str:
    if futures:
        return (
            "Its path or columns are those of Binance's futures, so it is a perpetual. If not, pass --symbol."
        )
    return "It was taken as spot. Binance's futures before mid-2022 look alike, and need --symbol PAIR.PERP."
