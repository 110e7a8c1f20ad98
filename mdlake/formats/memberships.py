"""A universe's members as people have them: a list, rows with dates, changes, or dated lists."""

from dataclasses import dataclass
from datetime import date
from itertools import chain
from pathlib import Path

import polars as pl

from mdlake.formats import listing_places
from mdlake.formats.columns import plain
from mdlake.formats.file_types import tables_by_file
from mdlake.formats.options import Options
from mdlake.formats.tables import Table
from mdlake.formats.timestamps import parse_days
from mdlake.formats.watchlists import read_symbols
from mdlake.model.errors import InputError, UsageError
from mdlake.model.markets import Market

_HEADINGS = {
    "symbol": "symbol symbols ticker tickers code constituent constituents member members",
    "date": "date day effectivedate asof asofdate",
    "from": "from start first since startdate fromdate datefrom dateadded datefirstadded addeddate joined",
    "to": "to end last until thru through enddate todate dateto",
    "left": "dateremoved removeddate left",
    "added": "added add additions addedticker addedsymbol tickeradded",
    "removed": "removed remove removals deleted deletions removedticker removedsymbol tickerremoved",
    "action": "action event change type",
}
_ROLES = {name: role for role, names in _HEADINGS.items() for name in names.split()}
_JOINS = dict.fromkeys("add added addition in join joined inclusion +".split(), True) | dict.fromkeys(
    "remove removed removal delete deleted deletion out drop dropped leave left exclusion -".split(), False
)
_BLANK = ["", "-", "none", "present", "current"]


@dataclass(frozen=True)
class Memberships:
    """`rows` has `symbol`, and for each `form` other columns.

    list: none. spans: `first, last`. events: `date, joins`. snapshots: `date`.
    """

    form: str
    rows: pl.DataFrame

    def members_on(self, day: date) -> pl.DataFrame:
        """A list of current members, with or without the days that they joined, as a snapshot."""
        if self.form != "list" and not (self.form == "spans" and self.rows["last"].is_null().all()):
            raise UsageError("The file has dates of its own, so leave out --on.")
        return self.rows.select("symbol", date=day)


def read_memberships(
    path: str | Path,
    encoding: str | None = None,
    date_format: str | None = None,
    market: Market | None = None,
) -> Memberships:
    Options(encoding=encoding, date_format=date_format)
    file = Path(path).expanduser()
    try:
        # Standard input can be read only once, and is taken for a list.
        for table in chain.from_iterable(tables_by_file(file, encoding) if file.is_file() else []):
            if (cells := _dated_cells(table, market)) is not None:
                return _understood(cells, date_format)
    except InputError as error:
        raise UsageError(f"{path}: {error}") from None
    return Memberships("list", pl.DataFrame({"symbol": read_symbols(path, encoding, market)}))


def _dated_cells(table: Table, market: Market | None) -> pl.DataFrame | None:
    """The columns by role, with blanks as null, if a header names symbols and dates."""
    for at, row in enumerate(table.head):
        roles = {
            _ROLES[plain(cell)]: str(n) for n, cell in reversed(list(enumerate(row))) if plain(cell) in _ROLES
        }
        if "symbol" in roles and "date" not in roles:  # then these two hold dates
            roles = {{"added": "from", "removed": "left"}.get(role, role): n for role, n in roles.items()}
        if roles.keys() & {"symbol", "added", "removed"} and roles.keys() & {"date", "from", "to", "left"}:
            texts = {role: pl.col(n).cast(pl.String).str.strip_chars() for role, n in roles.items()}
            filled = {
                role: pl.when(
                    ~text.str.to_lowercase().is_in(_BLANK) | (text == "-") & (role == "action")
                ).then(text)
                for role, text in texts.items()
            }
            blank = pl.all_horizontal(cell.is_null() for cell in filled.values())
            blocks = list(table.blocks(at + 1, len(row)))
            cells = pl.concat(blocks).filter(~blank) if blocks else None
            if cells is None or cells.is_empty():
                raise InputError("It has a header and no members.")
            cells = cells.select(**filled, **listing_places.find_columns(row, cells, listing_places.HEADINGS))
            return cells.with_columns(
                listing_places.place_symbols(cells.with_columns(symbol=role), market).alias(role)
                for role in ("symbol", "added", "removed")
                if role in roles
            )
    return None


def _understood(cells: pl.DataFrame, date_format: str | None) -> Memberships:
    dated = [role for role in ("date", "from", "to", "left") if role in cells.columns]
    days = _days(
        pl.concat(cells[role] for role in dated).drop_nulls().unique(maintain_order=True), date_format
    )
    cells = cells.with_columns(pl.col(dated).replace_strict(days, default=None, return_dtype=pl.Date))
    if "symbol" in cells.columns and dated != ["date"]:
        column = {
            role: pl.col(role) if role in dated else pl.lit(None, pl.Date) for role in ("from", "to", "left")
        }
        last = pl.coalesce(column["to"], column["left"] - pl.duration(days=1))
        spans = _one_a_row(cells.select("symbol", first=column["from"], last=last))
        for symbol, first, end in spans.filter(pl.col("first") > pl.col("last")).iter_rows():
            raise InputError(f"{symbol} would leave on {end}, before it joins on {first}.")
        return Memberships("spans", spans)
    if "date" not in dated or cells["date"].has_nulls():
        raise InputError("Every change or list in it needs a date, in a column named date.")
    if changes := [role for role in ("added", "removed") if role in cells.columns]:
        events = pl.concat(cells.select("date", symbol=role, joins=role == "added") for role in changes)
        return Memberships("events", _one_a_row(events))
    words = set(
        cells.get_column("action", default=pl.Series(dtype=pl.String)).fill_null("").str.to_lowercase()
    )
    if not words & _JOINS.keys():
        return Memberships("snapshots", _one_a_row(cells.select("date", "symbol")))
    if unknown := words - _JOINS.keys():
        raise InputError(f"{unknown.pop()!r} is no change of membership. Write added or removed.")
    joins = pl.col("action").str.to_lowercase().replace_strict(_JOINS)
    return Memberships("events", _one_a_row(cells.select("date", "symbol", joins=joins)))


def _days(texts: pl.Series, date_format: str | None) -> dict[str, date]:
    days = dict(zip(texts, parse_days(texts, date_format), strict=True))
    if bad := next((text for text, day in days.items() if day is None), None):
        raise InputError(f"{bad!r} is not a date. Write it like 2024-03-01, or pass --date-format.")
    return days


def _one_a_row(rows: pl.DataFrame) -> pl.DataFrame:
    """A cell may join several symbols."""
    symbols = pl.col("symbol").str.extract_all(r"""[^\s,;|'"\[\]]+""")
    return rows.with_columns(symbols).explode("symbol").drop_nulls("symbol")
