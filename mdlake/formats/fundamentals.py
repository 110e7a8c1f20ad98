"""Reading fundamentals from a screener's export, an index's list or the user's own table.

A market value is stored in whole units of its currency, so its multiple must be stated or clear.
"""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import polars as pl

from mdlake.formats.columns import plain, role_of
from mdlake.formats.dates import parse_days
from mdlake.formats.numbers import SIGNS, parse_numbers, says_nothing, unreadable
from mdlake.formats.options import Options
from mdlake.formats.own_columns import (
    find_decimal_mark,
    is_among,
    numeric_columns,
    read_own,
    require_decimal_mark,
)
from mdlake.formats.sources import Source
from mdlake.formats.symbols import PLACE_HEADINGS, find_columns, place_symbols
from mdlake.formats.tables import Table, frame_table, tables_by_file
from mdlake.model.errors import InputError
from mdlake.model.fundamentals import EVENTS, FIGURES, LABELS
from mdlake.model.markets import Market
from mdlake.model.symbols import FIAT
from mdlake.providers.registry import find_listing

_SIGNS = SIGNS | {"US$": "USD", "$": "USD"}
_CURRENCY = re.compile(rf"[A-Z]{{0,2}}\$|[€£₺₹₩]|(?<![A-Za-z])(?i:{'|'.join(sorted(FIAT))}|TL)(?![A-Za-z])")
_DOLLARS = {"CAD", "AUD", "NZD", "HKD", "SGD", "TWD", "MXN", "ARS", "CLP", "COP"}  # all written $ at home
_SCALE_WORD = re.compile(r"(?i)\b(thousand|million|billion|crore|lakh)s\b|^(thousand|million|billion|crore)$")
_SMALLEST_TYPICAL_VALUE = 5e6  # above the largest company's value in millions
_FAR_APART = 300  # more than pence for pounds, and less than thousands for units

_ANY_DATE = "asof asofdate date tarih fecha datum"
# Where a table has several, the earlier name wins.
HEADINGS = {
    "symbol": "symbol ticker",
    "known": f"known updated lastupdated {_ANY_DATE} published publishdate publicationdate",
    "name": "name longname companyname company security securityname shortname description",
    "sector": "sector gicssector sektor",
    "industry": "industry gicssubindustry gicsindustry subindustry",
    "exchange": "exchange",
    "currency": "currency marketcapitalizationcurrency",
    "market_value": "marketvalue marketcap marketcapitalization marketcapitalisation mktcap piyasadegeri",
    "shares": "shares sharesoutstanding outstandingshares sharesout totalcommonsharesoutstanding",
    "pe": "pe peratio trailingpe priceearnings pricetoearnings pricetoearningsratio fk",
    "forward_pe": "forwardpe fwdpe",
    "price_to_book": "pricetobook pricebook pb pbratio pricetobookratio pddd",
    "price_to_sales": "pricetosales pricesales ps psratio pricetosalesratio pricetosalestrailing12months",
    "ev_to_ebitda": "evtoebitda evebitda enterprisetoebitda",
    "next_earnings": "nextearnings nextearningsdate earningsdate upcomingearningsdate",
    "next_ex_dividend": "nextexdividend exdividenddate exdividend exdivdate exdate",
}
_EXCHANGE = {"exchange": PLACE_HEADINGS["exchange"]}
_BESIDE = {"price": "price close last lastsale lastprice", "unit": "unit units scale"}
_RANKED = {
    name: (rank, field) for field, names in HEADINGS.items() for rank, name in enumerate(names.split())
}
_QUALIFIER = re.compile(
    r"(?i)\s*[(\[](.*)[)\]]\s*$|[\s_,]+((?:in[ _])?[$€£]?(?:thousands?|[mb]illions?|mn|bn|[kmb]|ttm))$"
)
_SCALES = {
    word: scale
    for scale, words in {
        1.0: "units",
        1e3: "k thousand thousands 000 000s",
        1e6: "m mn mm mln mil million millions",
        1e9: "b bn bil billion billions",
        1e12: "t tn trillion trillions",
    }.items()
    for word in words.split()
}
_HARMLESS = {"", "ttm", "mrq", "intraday", "x"}
# In a table with one of these columns, "market value" and "shares" are those of a holding.
_OF_HOLDINGS = re.compile(r"weight|quantity|costbasis|notionalvalue|ofnetassets|sharesheld")


@dataclass(frozen=True)
class FundamentalsFile:
    rows: pl.DataFrame  # `symbol`, perhaps `known`, and the fields that the file has
    own: pl.DataFrame  # for the same rows: the other numbers under their headings, and perhaps `period_end`
    notes: list[str]  # on the columns that were not used


def read_fundamentals(
    path: Path | pl.DataFrame, options: Options, dated: bool, own_names: Collection[str]
) -> FundamentalsFile:
    """Read the file. Its other numbers are read too if it has a date column, or the user has `dated` it."""
    try:
        for table in _tables(path, options.encoding):
            for at, row in enumerate(table.head):
                found = _headings(row)
                has_dates, fields = dated or "known" in found, found.keys() - {"symbol", "known"}
                if "symbol" in found and (fields or has_dates):
                    file = _read(table, at, found, options, own_names if has_dates else None)
                    if fields or file.own.width:
                        return file
        raise InputError(
            f"It has no header with a symbol column and one of {', '.join([*LABELS, *FIGURES, *EVENTS])}. "
            "Numbers of your own can have any heading. Name the column that says when they became known "
            "`date`, or pass --on if they all became known on one day."
        )
    except InputError as error:
        raise InputError(f"{path}: {error}" if isinstance(path, Path) else str(error)) from None


def _tables(path: Path | pl.DataFrame, encoding: str | None) -> Iterable[Table]:
    if isinstance(path, Path):
        return chain.from_iterable(tables_by_file(path, encoding))
    return [frame_table(Source("", "", b""), lambda: iter([path]), path, named=True)]


def _headings(row: list[str]) -> dict[str, tuple[int, float | None]]:
    """Find the position of each field's column, and the multiple that its heading names, if any."""
    ranked = []
    of_holdings = any(_OF_HOLDINGS.match(plain(cell)) for cell in row)
    for position, cell in enumerate(row):
        qualifier = _QUALIFIER.search(cell)
        said = (qualifier[1] or qualifier[2] or "") if qualifier else ""
        # "Market cap ($ m)" is read; "P/E (2019)" or "Market cap (crore)" would be read wrongly.
        unit = plain(re.sub(r"(?i)\bin(\b|_)", "", _CURRENCY.sub("", said)))
        name = plain(_CURRENCY.sub("", _QUALIFIER.sub("", cell)))
        found = _RANKED.get(name) or (role_of(cell) == "symbol" and (9, "symbol"))
        if of_holdings and name in ("marketvalue", "shares"):
            continue
        if found and "%" not in cell and (unit in _HARMLESS or unit in _SCALES):
            ranked.append((*found, position, _SCALES.get(unit)))
    return {field: (position, scale) for _, field, position, scale in sorted(ranked, reverse=True)}


def _read(
    table: Table,
    at: int,
    found: dict[str, tuple[int, float | None]],
    options: Options,
    own_names: Collection[str] | None,
) -> FundamentalsFile:
    """Read the rows under a header. Without `own_names`, the user's own numbers are left out."""
    header, first_line = table.head[at], table.first_line(at + 1)
    cells = pl.concat(list(table.blocks(at + 1, len(header))) or [pl.DataFrame()])
    if cells.is_empty():
        raise InputError("It has a header and no rows.")
    table.refuse_overflow(cells, first_line)
    columns = {field: cells[str(position)].alias(field) for field, (position, _) in found.items()}
    used = {position for position, _ in found.values()}
    unused = [
        (cell, cells[str(position)]) for position, cell in enumerate(header) if cell and position not in used
    ]
    numeric = [] if own_names is None else numeric_columns(unused, own_names)
    figures = [column for field, column in columns.items() if field in FIGURES]
    shown = options.decimal or find_decimal_mark([*figures, *(column for _, column in numeric)])[0]
    mark = shown or require_decimal_mark(figures)
    read = []
    for field, column in columns.items():
        if field in FIGURES:
            values = _figures(column, mark, found[field][1])
        elif field in ("known", *EVENTS):
            values = parse_days(column, options.date_format)
        else:
            values = column.cast(pl.String).str.strip_chars()
            if field != "symbol":
                values = values.replace(list(filter(says_nothing, values.drop_nulls().unique())), None)
            read.append(values)
            continue
        if (bad := unreadable(column, values).arg_true()).len():
            raise InputError(
                f"{table.unit.capitalize()} {first_line + bad[0]} has {column[bad[0]]!r} under "
                f"{header[found[field][0]]!r}, which cannot be read. Correct or clear it."
            )
        read.append(values.alias(field))
    rows = pl.DataFrame(read)
    placing = cells.select(rows["symbol"], **find_columns(header, cells, _EXCHANGE))
    rows = rows.with_columns(place_symbols(placing, options.market))
    if "market_value" in found:
        position, scale = found["market_value"]
        beside = cells.select(**find_columns(header, cells, _BESIDE))
        if scale is None:
            remarks = chain(*table.head[:at], beside["unit"].drop_nulls() if "unit" in beside else [])
            _check_whole_units(rows["market_value"], _QUALIFIER.sub("", header[position]), remarks)
        if "shares" in rows:
            prices = parse_numbers(beside["price"], mark) if "price" in beside else None
            _check_against_shares(rows["market_value"] / rows["shares"], prices)
        rows = _with_currency(rows, header[position], columns["market_value"], options.market)
    own, notes = read_own(numeric, unused, shown, options.date_format)
    # Beside known fields, they may be columns of a screener's export that its user does not care about.
    if notes and not found.keys() - {"symbol", "known"}:
        raise InputError(notes[0])
    if ignored := [heading for heading, _ in unused if not is_among(heading, own)]:
        notes.insert(0, f"Columns not used: {', '.join(ignored)}.")
    has_symbol = rows["symbol"] != ""
    rows = rows.filter(has_symbol)
    if "known" in found:
        _check_known(rows["known"], header[found["known"][0]])
    return FundamentalsFile(rows, own.filter(has_symbol) if own.width else own, notes)


def _figures(cells: pl.Series, mark: str, scale: float | None) -> pl.Series:
    """Read numbers in the multiple that their heading names, unless a cell such as 1.5B names its own."""
    values = parse_numbers(cells, mark)
    own = cells.cast(pl.String).str.contains(r"\d\s*[KkMBT]\b").fill_null(False)
    return values.zip_with(own, values * (scale or 1.0))


def _check_whole_units(values: pl.Series, heading: str, remarks: Iterable[str]) -> None:
    """Refuse values whose heading names no multiple, if their size or the file's `remarks` suggest one."""
    remedy = f"Name it in the heading: '{heading} (billions)', or (millions), (thousands) or (units)."
    if remark := next(filter(_SCALE_WORD.search, remarks), None):
        raise InputError(f"It says {remark[:60]!r}, but not which columns have that multiple. {remedy}")
    typical = pl.select(pl.lit(values.filter(values > 0)).median()).item()
    if typical and typical < _SMALLEST_TYPICAL_VALUE:
        raise InputError(
            f"A typical {heading!r} in it is {typical:,.0f}, which is too little for a company unless it is "
            f"in some multiple. {remedy}"
        )


def _check_against_shares(per_share: pl.Series, prices: pl.Series | None) -> None:
    """Refuse a file in which the market value of one share is mostly far from its price."""
    if prices is None:
        wrong = per_share > _SMALLEST_TYPICAL_VALUE  # no share costs that much
    else:
        wrong = ~(per_share / prices).is_between(1 / _FAR_APART, _FAR_APART)
    if 2 * wrong.sum() > wrong.count():
        raise InputError(
            "Its market values are far from its shares times their price, so one of them is in thousands or "
            "millions. Name the multiple in that heading, like 'Shares (millions)'."
        )


def _with_currency(rows: pl.DataFrame, heading: str, cells: pl.Series, market: Market | None) -> pl.DataFrame:
    """Take a market value's currency from its cell or its heading, before any currency column."""

    def currency(symbol: str | None, cell: str | None) -> str | None:
        if not (sign := _CURRENCY.search(cell or "") or _CURRENCY.search(heading)):
            return None
        if sign[0] == "$" and (own := find_listing(symbol or "", market)) and own.currency in _DOLLARS:
            return own.currency
        return _SIGNS.get(sign[0].upper(), sign[0].upper())

    stated = pl.Series("currency", map(currency, rows["symbol"], cells.cast(pl.String)), pl.String)
    if not stated.count():
        return rows
    return rows.with_columns(stated.fill_null(rows["currency"]) if "currency" in rows else stated)


def _check_known(days: pl.Series, heading: str) -> None:
    """Refuse quarter ends as `known` dates. Results come out weeks later, so they would show early."""
    quarter_ends = (days == days.dt.month_end()) & (days.dt.month() % 3 == 0)
    if plain(heading) in _ANY_DATE.split() and days.count() and quarter_ends.all():
        raise InputError(
            f"Every {heading!r} is a quarter's last day, which is before its results were known. Give the "
            "days on which they were published. If these are the days, rename the column to known."
        )
