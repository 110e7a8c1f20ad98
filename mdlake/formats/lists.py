"""Reading lists of symbols.

A watchlist may be typed, or exported from a screener or from TradingView. A universe's memberships may be a
plain list, rows with dates, a log of changes, or dated lists.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import date
from itertools import chain
from pathlib import Path

import polars as pl

from mdlake.formats import fundamentals, holdings, tradingview
from mdlake.formats.columns import plain, ranked_role, role_of
from mdlake.formats.dates import parse_days
from mdlake.formats.options import Options
from mdlake.formats.symbols import PLACE_HEADINGS, find_columns, place_symbols
from mdlake.formats.tables import Table, TextTable, tables_by_file
from mdlake.model.errors import InputError, UsageError
from mdlake.model.markets import Market

_COMMENT = re.compile(r"###[^,\n]*|(?:#|//).*")  # a watchlist's section ends at the next comma
_SYMBOL = re.compile(r"[\w^=./:&!$+-]+")
_LONGEST_TICKER = 5
_DETAILS = {name: fundamentals.HEADINGS[name] for name in ("name", "sector", "industry")}
_HEADINGS = _DETAILS | PLACE_HEADINGS | {"kind": "assetclass", "weight": "weight"}
_KNOWN = {name for names in _HEADINGS.values() for name in names.split()}
# A fund's holdings list its cash under the ticker USD, which is also a fund's.
_NO_SECURITY = r"(?i)^(cash|money market|futures|forwards|fx|swaps)\b"

_MEMBERSHIP_HEADINGS = {
    "symbol": "symbol symbols ticker tickers code constituent constituents member members",
    "date": "date day effectivedate asof asofdate",
    "from": "from start first since startdate fromdate datefrom dateadded datefirstadded addeddate joined",
    "to": "to end last until thru through enddate todate dateto",
    "left": "dateremoved removeddate left",
    "added": "added add additions addedticker addedsymbol tickeradded",
    "removed": "removed remove removals deleted deletions removedticker removedsymbol tickerremoved",
    "action": "action event change type",
}
_ROLES = {name: role for role, names in _MEMBERSHIP_HEADINGS.items() for name in names.split()}
_SYMBOL_ROLES = ("symbol", "added", "removed")
_JOINS = dict.fromkeys("add added addition in join joined inclusion +".split(), True) | dict.fromkeys(
    "remove removed removal delete deleted deletion out drop dropped leave left exclusion -".split(), False
)
_FEW_CHANGES = 10
_BLANK = ["", "-", "none", "present", "current"]


def read_symbols(path: str | Path, encoding: str | None = None, market: Market | None = None) -> list[str]:
    """Read the symbols in a file, or in standard input for "-", in order and each once."""
    return read_watchlist(path, encoding, market)["symbol"].to_list()


def read_watchlist(
    path: str | Path, encoding: str | None = None, market: Market | None = None
) -> pl.DataFrame:
    """Read a row for each symbol, with the `name`, `sector` and `industry` that the file has.

    `market` is the one that the user chose for bare tickers.
    """
    return _read_list(path, encoding, market).drop("as_of", strict=False)


def _read_list(path: str | Path, encoding: str | None, market: Market | None) -> pl.DataFrame:
    """Read a watchlist. A fund's holdings also get the column `as_of`."""
    Options(encoding=encoding)
    lists = [_symbol_frame([])]
    try:
        for tables in tables_by_file(Path(path), encoding):
            for rows in _lists(tables):
                rows = rows.with_columns(pl.Series("symbol", map(_canonical, rows["symbol"]), pl.String))
                details = [name for name in (*_DETAILS, "as_of") if name in rows]
                lists.append(rows.select(place_symbols(rows, market), *details))
    except InputError as error:
        raise UsageError(f"{path}: {error}") from None
    if (found := pl.concat(lists, how="diagonal")).is_empty():
        raise UsageError(f"{path} holds no symbols. Write one a line, or give a table a Symbol column.")
    return found.unique("symbol", keep="first", maintain_order=True)


def _symbol_frame(symbols: Iterable[str]) -> pl.DataFrame:
    return pl.Series("symbol", symbols, pl.String).to_frame()


def _lists(tables: list[Table]) -> list[pl.DataFrame]:
    if headed := [found for table in tables if (found := _under_header(table)) is not None]:
        return headed
    if isinstance(tables[0], TextTable):
        return [_symbol_frame(_split_symbols(b"".join(tables[0].texts(0)).decode("utf-8")))]
    rows = (row for table in tables for block in table.blocks(0, 0) for row in block.rows())
    lines = (",".join(str(cell) for cell in row if cell is not None) for row in rows)
    return [_symbol_frame(_split_symbols("\n".join(lines)))]


def _under_header(table: Table) -> pl.DataFrame | None:
    """Read the rows below a header that has a symbol column. None if there is no such header."""
    for at, header in enumerate(table.head):
        if (column := _symbol_column(table, at)) is None:
            continue
        if sum(map(bool, header)) == 1 and isinstance(table, TextTable):
            return _symbol_frame(_split_symbols(b"".join(table.texts(at + 1)).decode("utf-8")))
        if not (blocks := list(table.blocks(at + 1, len(header)))):
            return _symbol_frame([])
        cells = pl.concat(blocks).select(pl.all().cast(pl.String).str.strip_chars().replace("", None))
        if column:  # an unquoted comma before the symbol would move it
            table.refuse_overflow(cells, table.first_line(at + 1))
        symbol = pl.col(str(column)).str.strip_prefix("=").str.strip_chars("\"'")
        remark = symbol.str.contains(" ") & (pl.sum_horizontal(pl.all().is_not_null()) == 1)
        cells = cells.filter(
            ~symbol.is_in(["", "-", header[column]]), ~remark, ~symbol.str.contains("^(#|CASH_)")
        )
        rows = cells.select(symbol=symbol, **find_columns(header, cells, _HEADINGS))
        if day := holdings.holdings_date(table, at):
            rows = holdings.held_securities(rows).with_columns(as_of=day)
        return rows.remove(pl.col("kind").str.contains(_NO_SECURITY)) if "kind" in rows else rows
    return None


def _symbol_column(table: Table, at: int) -> int | None:
    """Find the symbol column, if this row of the table's head is a header."""
    row = table.head[at]
    roles = {column: ranked_role(plain(cell).removesuffix("s")) for column, cell in enumerate(row)}
    ranks = {column: role[1] for column, role in roles.items() if role and role[0] == "symbol"}
    ranks |= {column: 0 for column, cell in enumerate(row) if plain(cell) == "holdingticker"}
    if not ranks or (row[0].startswith("#") and 0 in ranks):
        return None
    column = min(ranks, key=ranks.__getitem__)
    labels_a_cell = row[column].endswith(":") and sum(map(bool, row)) == 2  # as in "Ticker Symbol: SPY"
    return None if labels_a_cell or _is_ticker(row[column], table, at) else column


def _is_ticker(word: str, table: Table, at: int) -> bool:
    """Tell the tickers SYM and PAIR from the headings, by the cells around them."""
    beside = [cell for cell in table.head[at] if cell and cell != word]
    if len(word) > _LONGEST_TICKER or not word.isalpha():
        return False
    if any(plain(cell) in _KNOWN or (len(cell) > 3 and role_of(cell)) for cell in beside):
        return False
    rows = [_COMMENT.sub("", " ".join(row)).strip() for row in table.head]
    if word.isupper() or (not beside and any(map(_SYMBOL.fullmatch, rows[:at]))):
        return True
    return word.islower() and " ".join(rows[:at] + beside + rows[at + 1 :]).islower()


def _split_symbols(text: str) -> Iterator[str]:
    for number, line in enumerate(text.splitlines(), 1):
        bare = re.sub(r"^\s*([-*\N{BULLET}]|\d+[.)])\s+", "", _COMMENT.sub("", line))
        words = [word for word in re.split(r"""=?"|[\s,;|'\[\]]""", bare) if word]
        # Symbols are typed in one case, so mixed case on a line is a title or a company's name.
        prose = len(words) > 1 and re.search(r"[A-Z][a-z]", bare)
        if prose or not all(map(_SYMBOL.fullmatch, words)):
            raise InputError(
                f"Line {number}, {line.strip()[:60]!r}, is not a list of symbols. Start a comment with #, "
                "or give the table a header with a Symbol column."
            )
        yield from words


def _canonical(symbol: str) -> str:
    found = re.fullmatch(r"(?:(\w+):)?([^/:]+)", symbol.upper())
    return (tradingview.recognise(found[1] or "", found[2]) if found else None) or symbol


@dataclass(frozen=True)
class Memberships:
    """A universe's members. `rows` has `symbol`, and other columns that depend on the `form`.

    A list has no others, spans have `first, last`, and events have `date, joins`. Snapshots have `date`, and
    so do a fund's holdings, which are one snapshot.
    """

    form: str
    rows: pl.DataFrame

    def members_on(self, day: date) -> pl.DataFrame:
        """Turn a list of current members, with or without their joining dates, into a snapshot."""
        if self.form not in ("list", "holdings") and not (
            self.form == "spans" and self.rows["last"].is_null().all()
        ):
            raise UsageError("The file has dates of its own, so leave out --on.")
        return self.rows.select("symbol", date=day)


def read_memberships(
    path: str | Path,
    encoding: str | None = None,
    date_format: str | None = None,
    market: Market | None = None,
) -> Memberships:
    """Read a table of dated memberships or, failing that, a plain list of symbols."""
    Options(encoding=encoding, date_format=date_format)
    file = Path(path).expanduser()
    try:
        # Standard input can be read only once, and is taken for a list.
        for table in chain.from_iterable(tables_by_file(file, encoding) if file.is_file() else []):
            if (cells := _dated_cells(table, market)) is not None:
                return _as_memberships(cells, date_format)
    except InputError as error:
        raise UsageError(f"{path}: {error}") from None
    rows = _read_list(path, encoding, market)
    if "as_of" in rows and rows["as_of"].n_unique() == 1:
        return Memberships("holdings", rows.select("symbol", date="as_of"))
    return Memberships("list", rows.select("symbol"))


def _dated_cells(table: Table, market: Market | None) -> pl.DataFrame | None:
    """Select the columns by role, with blanks as null, if a header names symbols and dates."""
    for at, row in enumerate(table.head):
        roles = {
            _ROLES[plain(cell)]: str(n) for n, cell in reversed(list(enumerate(row))) if plain(cell) in _ROLES
        }
        if "symbol" in roles and "date" not in roles:  # then these two hold dates
            roles = {{"added": "from", "removed": "left"}.get(role, role): n for role, n in roles.items()}
        if roles.keys() & _SYMBOL_ROLES and roles.keys() & {"date", "from", "to", "left"}:
            texts = {role: pl.col(n).cast(pl.String).str.strip_chars() for role, n in roles.items()}
            filled = {role: pl.when(_is_filled(text, role)).then(text) for role, text in texts.items()}
            blank = pl.all_horizontal(cell.is_null() for cell in filled.values())
            blocks = list(table.blocks(at + 1, len(row)))
            cells = pl.concat(blocks).filter(~blank) if blocks else None
            if cells is None or cells.is_empty():
                raise InputError("It has a header and no members.")
            if str(len(row) - 1) in map(roles.get, _SYMBOL_ROLES):  # further symbols would be lost
                table.refuse_overflow(pl.concat(blocks), table.first_line(at + 1))
            cells = cells.select(**filled, **find_columns(row, cells, PLACE_HEADINGS))
            return cells.with_columns(
                place_symbols(cells.with_columns(symbol=role), market).alias(role)
                for role in _SYMBOL_ROLES
                if role in roles
            )
    return None


def _is_filled(text: pl.Expr, role: str) -> pl.Expr:
    """Test for a cell that is not blank. In the column of actions, a dash means a removal."""
    return ~text.str.to_lowercase().is_in(_BLANK) | ((text == "-") & (role == "action"))


def _as_memberships(cells: pl.DataFrame, date_format: str | None) -> Memberships:
    dated = [role for role in ("date", "from", "to", "left") if role in cells.columns]
    days = _days(
        pl.concat(cells[role] for role in dated).drop_nulls().unique(maintain_order=True), date_format
    )
    cells = cells.with_columns(pl.col(dated).replace_strict(days, default=None, return_dtype=pl.Date))
    if {"from", "to"} <= set(dated) and "left" not in dated and _ends_are_first_days_out(cells):
        cells, dated = cells.rename({"to": "left"}), [*dated, "left"]
        dated.remove("to")
    if "symbol" in cells.columns and dated != ["date"]:
        column = {
            role: pl.col(role) if role in dated else pl.lit(None, pl.Date) for role in ("from", "to", "left")
        }
        last = pl.coalesce(column["to"], column["left"] - pl.duration(days=1))
        spans = _one_symbol_per_row(cells.select("symbol", first=column["from"], last=last))
        for symbol, first, end in spans.filter(pl.col("first") > pl.col("last")).iter_rows():
            raise InputError(f"{symbol} would leave on {end}, before it joins on {first}.")
        return Memberships("spans", spans)
    if "date" not in dated or cells["date"].has_nulls():
        raise InputError("Every change or list in it needs a date, in a column named date.")
    if changes := [role for role in ("added", "removed") if role in cells.columns]:
        events = pl.concat(cells.select("date", symbol=role, joins=role == "added") for role in changes)
        return Memberships("events", _one_symbol_per_row(events))
    words = set(
        cells.get_column("action", default=pl.Series(dtype=pl.String)).fill_null("").str.to_lowercase()
    )
    if not words & _JOINS.keys():
        return Memberships("snapshots", _one_symbol_per_row(cells.select("date", "symbol")))
    if unknown := words - _JOINS.keys():
        raise InputError(f"{unknown.pop()!r} is no change of membership. Write added or removed.")
    joins = pl.col("action").str.to_lowercase().replace_strict(_JOINS)
    return Memberships("events", _one_symbol_per_row(cells.select("date", "symbol", joins=joins)))


def _ends_are_first_days_out(cells: pl.DataFrame) -> bool:
    """Tell whether, on most end dates, as many members start as end. An index keeps its size that way."""
    ends, starts = (cells.drop_nulls(role).group_by(day=role).len() for role in ("to", "from"))
    return ends.join(starts, ["day", "len"], "semi").height > max(ends.height / 2, _FEW_CHANGES)


def _days(texts: pl.Series, date_format: str | None) -> dict[str, date]:
    days = dict(zip(texts, parse_days(texts, date_format), strict=True))
    if bad := next((text for text, day in days.items() if day is None), None):
        raise InputError(f"{bad!r} is not a date. Write it like 2024-03-01, or pass --date-format.")
    return days


def _one_symbol_per_row(rows: pl.DataFrame) -> pl.DataFrame:
    """Split the cells that hold several symbols."""
    symbols = pl.col("symbol").str.extract_all(r"""[^\s,;|'"\[\]]+""")
    return rows.with_columns(symbols).explode("symbol").drop_nulls("symbol")
