"""Nasdaq Trader's symbol directory, which has every security that is listed on a US exchange."""

import re
from datetime import date, timedelta

import polars as pl

from mdlake.model.enums import STOCK_TYPES, InstrumentType
from mdlake.model.symbols import from_cqs, type_by_form
from mdlake.providers.lists.contract import BadListError, Download, MemberList, as_members, read_table

ORIGIN = "https://www.nasdaqtrader.com"
_FOLDER = "/dynamic/SymDir/"
_TICKER_COLUMNS = {"nasdaqlisted.txt": "Symbol", "otherlisted.txt": "CQS Symbol"}
LISTS = {"us-stocks": STOCK_TYPES, "us-etfs": (InstrumentType.ETF.value,)}
_TOLERANCE = 0.05
_MOST_APART = timedelta(days=7)
_TICKER = r"^[A-Z][A-Za-z.]{0,13}$"
_FOOTER = re.compile(r"File Creation Time: *(\d{4})(\d{4})")  # month and day, then year

_FUND_MANAGERS = "abrdn|blackrock|eaton vance|gabelli|the gabelli|invesco|john hancock|nuveen|royce|sprott"
# The directory marks ETFs, and only a name tells the other types apart. The first rule that matches wins.
_TYPES_BY_NAME = [
    (InstrumentType.UNIT, r"\bunits?\b.*\bwarrant|\b(corporate|equity) units?\b|- units?\.?$"),
    (InstrumentType.WARRANT, r"\b(warrants?|adw)\b"),
    (InstrumentType.ADR, r"\b(american|global) deposit[ao]ry|\bad[rs]s?\b|\bregistry sh"),
    (InstrumentType.UNIT, r"\bunits?\b.*\b(consist|compris)"),
    (InstrumentType.RIGHT, r"- .*\brights?\b|\brights?($| to | \(|,)"),
    (InstrumentType.NOTE, r"\b(notes?|debentures|bonds|etns?|strats|corts)\b|trust cert|asset-backed trust"),
    (InstrumentType.FUND, r"\bfund common\b"),
    (InstrumentType.PREFERRED, r"\b(preferred|preference|pfd) (stock|shares?|units?|se[cr])|\d%"),
    (InstrumentType.PREFERRED, r"- .*\b(preferred|depositary shares?)\b|capital trust i+$"),
    (InstrumentType.FUND, r"\b(fund|etf|municipals?)\b|\b(income|term|dividend|gold|silver) trust\b"),
    (InstrumentType.FUND, rf"^({_FUND_MANAGERS}) .*\b(trust|beneficial|portfolio)\b"),
]
# Property trusts are companies, though they are named like closed-end funds.
_PROPERTY_TRUST = r"(?i)\b(propert(y|ies)|realty) income trust|real estate (income|investment) trust"
_COMMON_STOCK = r"(?i)( -)? (common stock|common shares|ordinary shares)$"


def read(download: Download, today: date) -> dict[str, MemberList]:
    files = [_read_file(download(_FOLDER + file), file) for file in _TICKER_COLUMNS]
    earliest, latest = sorted(day for day, _ in files)
    if latest - earliest > _MOST_APART:
        raise BadListError(f"one of its files was made on {earliest}, and the other on {latest}")
    rows = pl.concat(rows for _, rows in files)
    tickers = [from_cqs(ticker) for ticker in rows["ticker"]]
    rows = rows.with_columns(
        ticker=pl.Series(tickers, dtype=pl.String),
        by_form=pl.Series(map(type_by_form, tickers), dtype=pl.String),
    )
    name = pl.col("issuer").str.replace(_COMMON_STOCK, "")
    directory = as_members(rows.select("ticker", "issuer", name=name, type=_type()))
    # A when-issued line trades for a few days, beside or before the share itself.
    lasting = directory.remove(pl.col("ticker").str.ends_with(".WI"))
    return {
        name: MemberList(
            min(latest, today), lasting.filter(pl.col("type").is_in(types)), _TOLERANCE, directory
        )
        for name, types in LISTS.items()
    }


def _read_file(body: bytes, file: str) -> tuple[date, pl.DataFrame]:
    """Return the day on which a file was made, and its listings without the test tickers."""
    ticker = _TICKER_COLUMNS[file]
    rows = read_table(body, file, [ticker, "Security Name", "ETF", "Test Issue"], "|")
    footer = _FOOTER.match(rows[-1, 0] or "") if rows.height else None
    try:
        made = date.fromisoformat(footer[2] + footer[1] if footer else "")
    except ValueError:
        raise BadListError(f"{file} is cut short, since it does not end with its creation time") from None
    listed = rows.head(-1).filter(pl.col("Test Issue").ne_missing("Y"), pl.col(ticker).str.contains(_TICKER))
    return made, listed.select(ticker=ticker, issuer="Security Name", etf=pl.col("ETF").eq_missing("Y"))


def _type() -> pl.Expr:
    name = pl.col("issuer").str.replace(_PROPERTY_TRUST, "")
    return pl.coalesce(
        pl.when("etf").then(pl.lit(InstrumentType.ETF.value)),
        "by_form",
        *(
            pl.when(name.str.contains(f"(?i){rule}")).then(pl.lit(kind.value))
            for kind, rule in _TYPES_BY_NAME
        ),
        pl.lit(InstrumentType.STOCK.value),
    )
