"""Company facts from a table as people save it: a screener's export, an index's list, or their own."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import polars as pl

from mdlake.model.errors import InputError
from mdlake.model.facts import EVENTS, FIGURES, LABELS
from mdlake.providers.files import numbers, stamps
from mdlake.providers.files.columns import plain, role_of
from mdlake.providers.files.formats import tables_by_file
from mdlake.providers.files.lists import market_values, places
from mdlake.providers.files.options import Options
from mdlake.providers.files.sources import Source
from mdlake.providers.files.tables import OVERFLOW, Table, frame_table

_ANY_DATE = "asof asofdate date tarih fecha datum"
# Where a table has several, the earlier name wins.
HEADINGS = {
    "symbol": "symbol ticker",
    "known": f"known updated lastupdated {_ANY_DATE}",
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
_EXCHANGE = {"exchange": places.HEADINGS["exchange"]}
_BESIDE = {"price": "price close last lastsale lastprice", "unit": "unit units scale"}
_RANKED = {name: (rank, fact) for fact, names in HEADINGS.items() for rank, name in enumerate(names.split())}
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
class FactFile:
    rows: pl.DataFrame  # `symbol`, perhaps `known`, and the facts that the file has
    ignored: list[str]  # the headings that mean nothing here


def read_facts(path: Path | pl.DataFrame, options: Options) -> FactFile:
    try:
        for table in _tables(path, options.encoding):
            for at, row in enumerate(table.head):
                found = _headings(row)
                if "symbol" in found and found.keys() - {"symbol", "known"}:
                    return _read(table, at, found, options)
        raise InputError(
            f"It has no header with a symbol column and one of {', '.join([*LABELS, *FIGURES, *EVENTS])}."
        )
    except InputError as error:
        raise InputError(f"{path}: {error}" if isinstance(path, Path) else str(error)) from None


def _tables(path: Path | pl.DataFrame, encoding: str | None) -> Iterable[Table]:
    if isinstance(path, Path):
        return chain.from_iterable(tables_by_file(path, encoding))
    return [frame_table(Source("", "", b""), lambda: iter([path]), path, named=True)]


def _headings(row: list[str]) -> dict[str, tuple[int, float | None]]:
    """Find the position of each fact's column, and the multiple that its heading names, if any."""
    ranked = []
    of_holdings = any(_OF_HOLDINGS.match(plain(cell)) for cell in row)
    for position, cell in enumerate(row):
        qualifier = _QUALIFIER.search(cell)
        said = (qualifier[1] or qualifier[2] or "") if qualifier else ""
        # "Market cap ($ m)" is read; "P/E (2019)" or "Market cap (crore)" would be read wrongly.
        unit = plain(re.sub(r"(?i)\bin(\b|_)", "", market_values.CURRENCY.sub("", said)))
        name = plain(market_values.CURRENCY.sub("", _QUALIFIER.sub("", cell)))
        found = _RANKED.get(name) or (role_of(cell) == "symbol" and (9, "symbol"))
        if of_holdings and name in ("marketvalue", "shares"):
            continue
        if found and "%" not in cell and (unit in _HARMLESS or unit in _SCALES):
            ranked.append((*found, position, _SCALES.get(unit)))
    return {fact: (position, scale) for _, fact, position, scale in sorted(ranked, reverse=True)}


def _read(table: Table, at: int, found: dict[str, tuple[int, float | None]], options: Options) -> FactFile:
    header, first_line = table.head[at], table.first_line(at + 1)
    cells = pl.concat(list(table.blocks(at + 1, len(header))) or [pl.DataFrame()])
    if cells.is_empty():
        raise InputError("It has a header and no rows.")
    if OVERFLOW in cells.columns and (long := cells[OVERFLOW].str.strip_chars() != "").any():
        line = first_line + long.arg_true()[0]
        raise InputError(
            f"{table.unit.capitalize()} {line} has more cells than the header. Quote those with commas."
        )
    columns = {fact: cells[str(position)].alias(fact) for fact, (position, _) in found.items()}
    mark = options.decimal or _decimal_mark([column for fact, column in columns.items() if fact in FIGURES])
    read = []
    for fact, column in columns.items():
        if fact in FIGURES:
            values = _figures(column, mark, found[fact][1])
        elif fact in ("known", *EVENTS):
            values = stamps.parse_days(column, options.date_format)
        else:
            values = column.cast(pl.String).str.strip_chars()
            if fact != "symbol":
                values = values.replace(
                    list(filter(numbers.says_nothing, values.drop_nulls().unique())), None
                )
            read.append(values)
            continue
        if (bad := numbers.unreadable(column, values).arg_true()).len():
            raise InputError(
                f"{table.unit.capitalize()} {first_line + bad[0]} has {column[bad[0]]!r} under "
                f"{header[found[fact][0]]!r}, which cannot be read. Correct or clear it."
            )
        read.append(values.alias(fact))
    rows = pl.DataFrame(read)
    placing = cells.select(rows["symbol"], **places.find_columns(header, cells, _EXCHANGE))
    rows = rows.with_columns(places.place_symbols(placing, options.market))
    if "market_value" in found:
        position, scale = found["market_value"]
        beside = cells.select(**places.find_columns(header, cells, _BESIDE))
        if scale is None:
            remarks = chain(*table.head[:at], beside["unit"].drop_nulls() if "unit" in beside else [])
            market_values.check_whole_units(
                rows["market_value"], _QUALIFIER.sub("", header[position]), remarks
            )
        if "shares" in rows:
            prices = numbers.parse_numbers(beside["price"], mark) if "price" in beside else None
            market_values.check_against_shares(rows["market_value"] / rows["shares"], prices)
        rows = market_values.with_currency(rows, header[position], columns["market_value"], options.market)
    rows = rows.filter(pl.col("symbol") != "")
    if "known" in found:
        _check_known(rows["known"], header[found["known"][0]])
    used = {position for position, _ in found.values()}
    return FactFile(rows, [cell for position, cell in enumerate(header) if cell and position not in used])


def _figures(cells: pl.Series, mark: str, scale: float | None) -> pl.Series:
    """Read numbers in the multiple that their heading names, unless a cell such as 1.5B names its own."""
    values = numbers.parse_numbers(cells, mark)
    own = cells.cast(pl.String).str.contains(r"\d\s*[KkMBT]\b").fill_null(False)
    return values.zip_with(own, values * (scale or 1.0))


def _decimal_mark(columns: list[pl.Series]) -> str:
    texts = (cell for column in columns if column.dtype == pl.String for cell in column.drop_nulls())
    mark, doubtful = numbers.decimal_mark(texts)
    if doubtful:
        raise InputError(
            f"{doubtful!r} could have a decimal point or a thousands mark. Pass --decimal . or ,"
        )
    return mark or "."


def _check_known(days: pl.Series, heading: str) -> None:
    """Results come out weeks after their quarter, so taking its end for `known` would show them early."""
    quarter_ends = (days == days.dt.month_end()) & (days.dt.month() % 3 == 0)
    if plain(heading) in _ANY_DATE.split() and days.count() and quarter_ends.all():
        raise InputError(
            f"Every {heading!r} is a quarter's last day, which is before its results were known. Give the "
            "days on which they were published. If these are the days, rename the column to known."
        )
