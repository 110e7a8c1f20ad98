"""The S&P 500's members now and since 1996, from two repositories that volunteers keep on GitHub."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import date, timedelta
from typing import cast

import polars as pl

from mdlake.model.enums import InstrumentType
from mdlake.providers.lists.contract import BadListError, Download, MemberList, as_members, read_table

ORIGIN = "https://raw.githubusercontent.com"
_CURRENT = "/datasets/s-and-p-500-companies/main/data/constituents.csv"
_HISTORY = "/fja05680/sp500/master/sp500_ticker_start_end.csv"
_TOLERANCE = 0.02
_FEW = 3
# From this day on, the history shows a new ticker as an exit and an entry. Earlier rows use later tickers.
_TICKERS_OF_THE_DAY = date(2019, 1, 1)
_TICKER = r"^[A-Z][A-Z0-9]*(\.[A-Z])?$"


def read(download: Download, today: date) -> dict[str, MemberList]:
    members, history = _members(download(_CURRENT)), _history(download(_HISTORY))
    # Neither file marks its end, but the index keeps its size, so each checks the other.
    still_in = history["last"].null_count()
    if abs(members.height - still_in) > max(_FEW, _TOLERANCE * still_in):
        raise BadListError(
            f"a file is cut short, since one has {members.height} current members and the other {still_in}"
        )
    changes = pl.concat([history["first"], history["last"] + timedelta(days=1)])
    history = _with_present_tickers(history, members)
    return {"sp500": MemberList(today, members, _TOLERANCE, members, history, cast(date, changes.max()))}


def _members(body: bytes) -> pl.DataFrame:
    columns = ["Symbol", "Security", "GICS Sector", "GICS Sub-Industry", "Date added", "CIK"]
    rows = read_table(body, "constituents.csv", columns)
    cik = pl.col("CIK").str.extract(r"^(\d{1,10})$").str.zfill(10)
    members = rows.select(
        ticker="Symbol",
        issuer=cik,
        name="Security",
        type=pl.lit(InstrumentType.STOCK.value),
        sector="GICS Sector",
        industry="GICS Sub-Industry",
        cik=cik,
        joined=pl.col("Date added").str.head(10).str.to_date("%Y-%m-%d", strict=False),
    )
    _check(members, "constituents.csv", whole=bool(rows.height) and rows[-1, -1] is not None)
    return as_members(members)


def _history(body: bytes) -> pl.DataFrame:
    rows = read_table(body, "sp500_ticker_start_end.csv", ["ticker", "start_date", "end_date"])
    first, out = (pl.col(name).str.to_date("%Y-%m-%d", strict=False) for name in ("start_date", "end_date"))
    spans = rows.select("ticker", first=first, last=out - timedelta(days=1))
    readable = not spans["first"].has_nulls() and spans["last"].count() == rows["end_date"].count()
    _check(spans, "sp500_ticker_start_end.csv", whole=bool(rows.height) and readable)
    return spans.remove(pl.col("first") > pl.col("last"))


def _with_present_tickers(history: pl.DataFrame, members: pl.DataFrame) -> pl.DataFrame:
    """Add `now`, which links FB's row to META.

    A member that says it joined before its own row begins had other tickers then. They are taken to be
    those of the one unbroken chain of rows that leads back to the day on which it joined.
    """
    rows, oldest = history.rows(), cast(date, history["first"].min())
    ending = defaultdict(list)
    for at, (_, _, last) in enumerate(rows):
        ending[last].append(at)

    def chains(joined: date, first: date) -> Iterator[list[int]]:
        if first == joined:
            yield []
        elif first > max(joined, _TICKERS_OF_THE_DAY):
            for at in ending[first - timedelta(days=1)]:
                yield from ([at, *chain] for chain in chains(joined, rows[at][1]))

    claims = defaultdict(list)
    current = history.filter(pl.col("last").is_null()).join(members.drop_nulls("joined"), "ticker")
    for ticker, joined, first in current.select("ticker", "joined", "first").iter_rows():
        if len(found := list(chains(max(joined, oldest), first))) == 1:
            for at in found[0]:
                claims[at].append(ticker)
    present = [claims[at][0] if len(claims[at]) == 1 else None for at in range(len(rows))]
    return history.with_columns(pl.Series("now", present, pl.String))


def _check(rows: pl.DataFrame, file: str, whole: bool) -> None:
    if not whole or not rows["ticker"].str.contains(_TICKER).fill_null(False).all():
        raise BadListError(f"{file} is cut short, or has a row that cannot be read")
