"""Lists of symbols as people save them: typed, exported from a screener, or a TradingView watchlist."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import polars as pl

from mdlake.formats import fundamentals, listing_places, tradingview
from mdlake.formats.columns import plain, ranked_role, role_of
from mdlake.formats.file_types import tables_by_file
from mdlake.formats.options import Options
from mdlake.formats.tables import Table, TextTable
from mdlake.model.errors import InputError, UsageError
from mdlake.model.markets import Market

_COMMENT = re.compile(r"###[^,\n]*|(?:#|//).*")  # a watchlist's section ends at the next comma
_SYMBOL = re.compile(r"[\w^=./:&!$+-]+")
_LONGEST_TICKER = 5
_DETAILS = {name: fundamentals.HEADINGS[name] for name in ("name", "sector", "industry")}
_HEADINGS = _DETAILS | listing_places.HEADINGS | {"kind": "assetclass"}
_KNOWN = {name for names in _HEADINGS.values() for name in names.split()} | {"weight"}
# A fund's holdings list its cash under the ticker USD, which is also a fund's.
_NO_SECURITY = r"(?i)^(cash|money market|futures|forwards|fx|swaps)\b"


def read_symbols(path: str | Path, encoding: str | None = None, market: Market | None = None) -> list[str]:
    """Read the symbols in a file, or in standard input for "-", in order and each once."""
    return read_watchlist(path, encoding, market)["symbol"].to_list()


def read_watchlist(
    path: str | Path, encoding: str | None = None, market: Market | None = None
) -> pl.DataFrame:
    """Read a row for each symbol, with the `name`, `sector` and `industry` that the file has.

    `market` is the one that the user chose for bare tickers.
    """
    Options(encoding=encoding)
    lists = [_listing([])]
    try:
        for tables in tables_by_file(Path(path), encoding):
            for rows in _lists(tables):
                rows = rows.with_columns(pl.Series("symbol", map(_canonical, rows["symbol"]), pl.String))
                details = [name for name in _DETAILS if name in rows]
                lists.append(rows.select(listing_places.place_symbols(rows, market), *details))
    except InputError as error:
        raise UsageError(f"{path}: {error}") from None
    if (found := pl.concat(lists, how="diagonal")).is_empty():
        raise UsageError(f"{path} holds no symbols. Write one a line, or give a table a Symbol column.")
    return found.unique("symbol", keep="first", maintain_order=True)


def _canonical(symbol: str) -> str:
    found = re.fullmatch(r"(?:(\w+):)?([^/:]+)", symbol.upper())
    return (tradingview.recognise(found[1] or "", found[2]) if found else None) or symbol


def _listing(symbols: Iterable[str]) -> pl.DataFrame:
    return pl.Series("symbol", symbols, pl.String).to_frame()


def _lists(tables: list[Table]) -> list[pl.DataFrame]:
    if headed := [found for table in tables if (found := _under_header(table)) is not None]:
        return headed
    if isinstance(tables[0], TextTable):
        return [_listing(_typed(b"".join(tables[0].texts(0)).decode("utf-8")))]
    rows = (row for table in tables for block in table.blocks(0, 0) for row in block.rows())
    lines = (",".join(str(cell) for cell in row if cell is not None) for row in rows)
    return [_listing(_typed("\n".join(lines)))]


def _under_header(table: Table) -> pl.DataFrame | None:
    """Read the rows below a header that has a symbol column. None if there is no such header."""
    for at, header in enumerate(table.head):
        if (column := _symbol_column(table, at)) is None:
            continue
        if sum(map(bool, header)) == 1 and isinstance(table, TextTable):
            return _listing(_typed(b"".join(table.texts(at + 1)).decode("utf-8")))
        if not (blocks := list(table.blocks(at + 1, len(header)))):
            return _listing([])
        cells = pl.concat(blocks).select(pl.all().cast(pl.String).str.strip_chars().replace("", None))
        symbol = pl.col(str(column)).str.strip_prefix("=").str.strip_chars("\"'")
        remark = symbol.str.contains(" ") & (pl.sum_horizontal(pl.all().is_not_null()) == 1)
        cells = cells.filter(
            ~symbol.is_in(["", "-", header[column]]), ~remark, ~symbol.str.contains("^(#|CASH_)")
        )
        rows = cells.select(symbol=symbol, **listing_places.find_columns(header, cells, _HEADINGS))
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


def _typed(text: str) -> Iterator[str]:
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
