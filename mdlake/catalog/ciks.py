"""Which company at the SEC each US stock belongs to. Its CIK is its mapping for the provider `sec`.

A mapping is trusted, whoever made it. So one is made from the SEC's list only with care: that list has
today's tickers, and gives a company's preferred shares, warrants and notes the same CIK as its stock.
"""

import re
from collections.abc import Mapping
from datetime import date, timedelta
from typing import TYPE_CHECKING, Any

import polars as pl

from mdlake.catalog import mappings
from mdlake.catalog.types import types_of
from mdlake.model.enums import AssetClass
from mdlake.model.errors import UsageError
from mdlake.model.metrics import NO_CIK, SEC
from mdlake.model.schemas import ID
from mdlake.store import tables
from mdlake.store.snapshot import Snapshot
from mdlake.store.tables.fundamentals import FILERS
from mdlake.store.transaction import Transaction

if TYPE_CHECKING:
    from mdlake.providers.sec.submissions import Filer, Listed

Stock = Mapping[str, Any]  # a row of `unmatched`
_COMMON = ["stock", "adr"]
_RECENT = timedelta(days=30)
_LEGAL_WORDS = set("the inc incorporated corp corporation co company ltd limited plc and new de".split())
_REMEDY = "If you know its CIK, give it with `mdlake map SYMBOL sec CIK`."
IS_MAPPED = pl.col("known").is_between(
    pl.col("first").fill_null(date.min), pl.col("last").fill_null(date.max)
)


def mapped(snapshot: Snapshot, ids: list[int] | None) -> pl.DataFrame:
    """List the CIKs with their `first` and `last` days, their instruments, and their rows of `filers`."""
    rows = _mappings(snapshot, ids).filter(pl.col("cik") != NO_CIK)
    listed = snapshot.read(tables.INSTRUMENTS, ids, columns=[ID, "symbol", "active", "delisted"])
    return rows.join(listed, ID).join(snapshot.read(FILERS, ids), [ID, "cik"], "left").sort(ID, "first")


def unmatched(snapshot: Snapshot, ids: list[int] | None) -> pl.DataFrame:
    """List the US stocks without a CIK, with the day of their `last_bar` and when one was `asked` for."""
    stocks = snapshot.read(tables.INSTRUMENTS, ids).filter(
        "active", market="US", asset_class=AssetClass.EQUITY.value
    )
    return (
        stocks.join(_mappings(snapshot, ids), ID, "anti")
        .join(types_of(snapshot), ID, "left")
        .filter(pl.col("type").is_in(_COMMON).fill_null(True))
        .join(snapshot.read(tables.SERIES, ids).group_by(ID).agg(last_bar=pl.max("last")), ID, "left")
        .filter(pl.col("provider").is_not_null() | pl.col("last_bar").is_not_null())  # not just a past member
        .join(snapshot.read(FILERS, ids).filter(pl.col("cik").is_null()).select(ID, "asked"), ID, "left")
        .select(ID, "symbol", "name", "type", "delisted", "last_bar", "asked")
        .sort(ID)
    )


def _mappings(snapshot: Snapshot, ids: list[int] | None) -> pl.DataFrame:
    rows = snapshot.read(tables.PROVIDER_SYMBOLS, ids).filter(provider=SEC)
    return rows.select(ID, "first", "last", cik="provider_symbol")


def find_in(tickers: "Mapping[str, Listed]", stock: Stock) -> "Listed | str":
    """Return the stock's entry in today's list, or the reason why it has none."""
    ticker = stock["symbol"].replace(".", "-")
    if stock["delisted"]:
        return f"It was delisted, and the SEC lists only today's tickers. {_REMEDY}"
    if not (entry := tickers.get(ticker)):
        return f"The SEC lists no company under this ticker. {_REMEDY}"
    if stock["type"] is None and not _is_share_class(ticker, entry.main_ticker):
        return f"It may not be its company's common stock. {_REMEDY}"
    return entry


def _is_share_class(ticker: str, main: str) -> bool:
    """Tell whether a ticker is the main one, or another class like GOOG beside GOOGL."""
    if ticker == main:  # a company may list nothing but a preferred share, a unit or a warrant
        return not re.fullmatch(r"[A-Z]+-[A-Z]{2,}|[A-Z]+-P|[A-Z]{4}[MNOPRUWZ]", ticker)
    is_lettered = re.fullmatch(r"[A-Z]+-[ABC]|[A-Z]{4}[ABCK]|GOOGL", ticker) and ticker[:2] == main[:2]
    return bool(is_lettered) or ticker == main[:-1]


def needs_history(stock: Stock, today: date) -> bool:
    """Tell whether the ticker could have changed hands since the stock's last bar."""
    return stock["last_bar"] is not None and stock["last_bar"] < today - _RECENT


def doubt_about(stock: Stock, entry: "Listed", filer: "Filer | None") -> str | None:
    """Say why the ticker's company of today may not be the one whose bars the lake has, if it may not."""
    last = stock["last_bar"]
    if filer is None:
        # This is weaker than the checks below, since the stock's name may come from a list of today too.
        if _plain(stock["name"] or "") == _plain(entry.name):
            return None
        return (
            "Its bars have ended, so its ticker may be another company's by now. Set `contact` under "
            f"[providers.sec] to have that checked. {_REMEDY}"
        )
    if filer.first_filed and filer.first_filed > last:
        return f"Its ticker now belongs to a company that first filed after its last bar. {_REMEDY}"
    if any(until > last and _plain(name) != _plain(filer.name or "") for name, until in filer.former_names):
        return f"Its ticker now belongs to a company that took its name after its last bar. {_REMEDY}"
    return None


def _plain(name: str) -> str:
    words = re.findall(r"[a-z0-9]+", re.sub(r"/\w+/?$", "", name.lower()))
    return "".join(word for word in words if word not in _LEGAL_WORDS)


def record(tx: Transaction, found: Mapping[int, str]) -> None:
    """Store these CIKs for the instruments that still have none."""
    rows = pl.DataFrame([*found.items()], {ID: pl.Int32, "provider_symbol": pl.String}, orient="row")
    rows = rows.join(tx.read(tables.INSTRUMENTS, found), ID, "semi").join(_mappings(tx, None), ID, "anti")
    mappings.add(tx, rows.with_columns(provider=pl.lit(SEC)))
    tx.delete(FILERS, rows.select(ID))


def assign(tx: Transaction, instrument_id: int, text: str, dates: tuple[date | None, date | None]) -> None:
    """Set an instrument's CIK by hand, for the filings made on the given dates."""
    if not (digits := re.fullmatch(r"(?i)(?:cik)?0*([0-9]{1,10})", text.strip())):
        raise UsageError(
            f"{text!r} is not a CIK. Give the company's number at the SEC, such as 320193, or 0 for none."
        )
    mappings.assign(tx, instrument_id, SEC, digits[1].zfill(10), *dates)
    follow_mappings(tx, instrument_id)


def follow_mappings(tx: Transaction, instrument_id: int) -> None:
    """Drop the filings of a company that the instrument no longer maps to, and have its own read again."""
    filed = tx.read(tables.METRICS, [instrument_id]).drop_nulls("cik")
    kept = filed.join(_mappings(tx, [instrument_id]), [ID, "cik"]).filter(IS_MAPPED)
    key = list(tables.METRICS.key)
    tx.delete(tables.METRICS, filed.select(key).join(kept, key, "anti", nulls_equal=True))
    own = tx.read(FILERS, [instrument_id])
    tx.swap(
        FILERS,
        own.select(ID),
        own.join(_mappings(tx, [instrument_id]), [ID, "cik"], "semi").drop("asked", "filing"),
    )


def forget(tx: Transaction, instrument_id: int) -> None:
    """Drop an instrument's CIK and filings, once it has turned out to be two companies."""
    tx.delete(tables.PROVIDER_SYMBOLS, pl.DataFrame({ID: [instrument_id], "provider": SEC}))
    follow_mappings(tx, instrument_id)
