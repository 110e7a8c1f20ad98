"""Finding the header among titles and blank rows, and matching its names to roles."""

import re
from dataclasses import dataclass

from mdlake.formats.columns import IGNORED, parse_columns, plain, ranked_role, role_of
from mdlake.formats.names import from_terminal
from mdlake.formats.numbers import looks_numeric
from mdlake.formats.tables import Head, Table
from mdlake.formats.timestamps import looks_like_stamp
from mdlake.model.errors import InputError, suggest
from mdlake.model.schemas import PRICES
from mdlake.model.symbols import FIAT

Roles = dict[str, int]
_FLATTENED = re.compile(r"\('([^']*)', '([^']*)'\)")  # how pandas writes two header rows as one
_TICKER = re.compile(r"\^?[\dA-Z][\dA-Z.=/-]*")


class NotBars(InputError):
    """The table is about something else. Beside other sheets of a workbook, that is no fault."""


@dataclass(frozen=True)
class Header:
    names: list[str]  # empty if the table has none
    tickers: list[str]  # a second row that puts each column under a symbol
    skip: int  # rows before the data
    symbol: str | None = None  # if it or a title above it names one


def find_header(table: Table, columns: str | None) -> Header:
    head = table.head
    given = {plain(name) for name in parse_columns(columns).values() if not name.isdigit()} - {""}

    def known(row: list[str]) -> int:
        names = [name for name, _ in _levels(row)]
        return len({role_of(name) or plain(name) for name in names if role_of(name) or plain(name) in given})

    first_data = len(head)
    best, most = None, 1
    for at, row in enumerate(head):
        over_tickers = at + 1 < len(head) and plain("".join(head[at + 1][:1])) == "ticker"
        if (count := known(row) + (over_tickers and row[:1] == ["Price"])) > most:
            best, most = at, count
        if most >= len(PRICES) or (count < 2 and _is_data(row)):
            first_data = at
            break
    if best is None:
        above = [row for row in head[:first_data] if any(row) and not looks_like_stamp(row[0])]
        if above and (first_data == len(head) or _could_name(above[-1], head[first_data])):
            if first_data == len(head) and not any(looks_numeric(cell) for row in above for cell in row):
                raise NotBars("It has no header such as Date,Open,High,Low,Close and no rows of numbers.")
            best = head.index(above[-1] if first_data < len(head) else max(above, key=len))
        else:
            return Header([], [], first_data)
    return _with_levels(head, best)


def assign(header: Header, ticker: str, rows: Head, columns: str | None) -> Roles:
    """Columns by role: those that the user named, then the best-named of the rest."""
    width = len(rows[0])
    given = parse_columns(columns)
    chosen = {role: position(name, header.names, width) for role, name in given.items() if name != IGNORED}
    candidates: dict[str, list[tuple[int, int]]] = {}
    for at, name in enumerate(header.names):
        mine = not ticker or header.tickers[at] in ("", ticker)
        if mine and at not in chosen.values() and (found := ranked_role(name)) and found[0] not in given:
            candidates.setdefault(found[0], []).append((found[1], at))
    for role, ranked in candidates.items():
        (rank, at), *others = sorted(ranked)
        for other_rank, other in others:
            a, b = ([row[column] for row in rows] for column in (at, other))
            # "Volume BTC" comes before "Volume USDT"; any other tie is not ours to break.
            units = role == "volume" and plain(header.names[at]) != plain(header.names[other])
            if other_rank == rank and a != b and not units:
                raise InputError(
                    f"Columns {at + 1} ({header.names[at]}) and {other + 1} ({header.names[other]}) could "
                    f"both be the {role}. Choose with --columns {role}={at + 1}."
                )
            if role == "date" and "time" not in candidates and plain(header.names[other]) == "timestamp":
                chosen.setdefault("time", other)
        chosen[role] = at
    return chosen


def _could_name(row: list[str], data: list[str]) -> bool:
    """Tell a header of unknown names from a title."""
    names_each = len(row) == len(data) and all(row[1:]) and role_of(row[0] or "date") == "date"
    return names_each or sum(map(bool, row)) >= len(PRICES)


def _is_data(row: list[str]) -> bool:
    numbers = sum(map(looks_numeric, row))
    return numbers >= len(PRICES) or (
        len(row) > 1 and looks_like_stamp(row[0]) and len(row[1]) > 0 and numbers > 0
    )


def _with_levels(head: Head, at: int) -> Header:
    """yfinance writes a row of tickers above or below the names, and then a row that names the index."""
    names, tickers = (list(level) for level in zip(*_levels(head[at]), strict=True))
    skip = at + 1
    if any(tickers):
        return Header(names, tickers, skip, next(filter(None, tickers)))
    below = [n for n in range(skip, len(head)) if any(head[n])]
    if at and (label := _label_of_tickers(head[at - 1], names, {"ticker", "symbols"})) is not None:
        tickers = list(head[at - 1])
    elif below and (label := _label_of_tickers(head[below[0]], names, {"ticker", "symbols", ""})) is not None:
        tickers, skip = list(head[below[0]]), below.pop(0) + 1
    else:
        return Header(names, [], skip, _titled_symbol(head[:at]))
    tickers[label] = ""
    if below and [role_of(cell) for cell in head[below[0]] if cell] == ["date"]:
        skip = below[0] + 1
    if "date" not in map(role_of, names):
        names[label] = "Date"
    return Header(names, tickers, skip, next(filter(None, tickers)))


def _levels(row: list[str]) -> list[tuple[str, str]]:
    """Each cell's name, and its ticker if it holds both."""
    pairs = [(found[1], found[2]) if (found := _FLATTENED.fullmatch(cell)) else (cell, "") for cell in row]
    if any(role_of(second) == "high" and len(second) > 1 for _, second in pairs):
        return [(second, first) if second else (first, "") for first, second in pairs]
    return pairs


def _label_of_tickers(row: list[str], names: list[str], labels: set[str]) -> int | None:
    """If the row puts columns under tickers, which of its cells is the row's own label."""
    label = next((at for at, cell in enumerate(row) if plain(cell) in labels), None)
    if label is None or len(row) != len(names):
        return None
    cells = [cell for at, cell in enumerate(row) if cell and at != label]
    # With no label, the row could as well give each column's unit.
    spelt = all(_TICKER.fullmatch(cell) and cell not in FIAT and not looks_numeric(cell) for cell in cells)
    closes_only = bool(row[label]) and {role_of(name) for name in names} <= {"close", "adj_close", "volume"}
    enough = len(cells) >= (1 if closes_only else len(PRICES)) * len(set(cells)) > 0
    return label if enough and (row[label] or spelt) else None


def _titled_symbol(titles: Head) -> str | None:
    lines = (" ".join(filter(None, row)) for row in titles)
    for line in lines:
        if found := re.fullmatch(r"(?i:#?\s*(symbol|ticker|security))[\s:=]+(.+)", line):
            named = _TICKER.fullmatch(found[2]) and found[1].lower() != "security"
            if symbol := from_terminal(found[2]) or (found[2] if named else None):
                return symbol
    return None


def position(column: str, names: list[str], width: int) -> int:
    if column.isdigit() and 1 <= int(column) <= width:
        return int(column) - 1
    for spelling in (str, plain):
        if spelling(column) in (spelt := list(map(spelling, names))):
            return spelt.index(spelling(column))
    has = f"Its columns are {', '.join(names[:30])}." if names else f"It has {width} columns and no header."
    raise InputError(f"It has no column {column!r}, which --columns names.{suggest(column, names)} {has}")
