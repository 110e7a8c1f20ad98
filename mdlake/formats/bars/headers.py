"""Finding a table's header among titles and blank rows, and giving each column its role.

`assign` goes by the names, and `by_position` by the numbers if there is no header. `require_prices` then
checks that the table has the prices that bars need, and suggests `--columns` if it does not.
"""

import math
import re
from dataclasses import dataclass
from itertools import combinations, pairwise, permutations
from statistics import median

from mdlake.formats.columns import ACTION_ROLES, IGNORED, parse_columns, plain, ranked_role, role_of
from mdlake.formats.dates import is_time_of_day, looks_like_timestamp
from mdlake.formats.numbers import is_number_or_missing, looks_numeric, rough_number
from mdlake.formats.options import Options
from mdlake.formats.rows import NeedsOptions
from mdlake.formats.symbols import from_terminal
from mdlake.formats.tables import Head, Table
from mdlake.formats.vendors import Vendor
from mdlake.model.errors import InputError, suggest
from mdlake.model.schemas import OHLCV, PRICES
from mdlake.model.symbols import FIAT
from mdlake.model.text import name_some

Roles = dict[str, int]
_FLATTENED = re.compile(r"\('([^']*)', '([^']*)'\)")  # how pandas writes two header rows as one
_TICKER = re.compile(r"\^?[\dA-Z][\dA-Z.=/-]*")

_NAME_THEM = "name the columns, like --columns date=1,open=2,high=3,low=4,close=5,volume=6"
_OTHER_WORDS = frozenset(
    "shares units action buysell commission fee fees proceeds strike expiry expiration".split()
)
_SIDES = {"buy", "sell", "bought", "sold", "bot", "sld"}
_RANGE = ["open", "high", "low"]
_TICK_WORDS = {"side", "quantity", "qty", "amount", "size", "tradeid", "bid", "ask", "bidprice", "askprice"}


@dataclass(frozen=True)
class Header:
    names: list[str]  # empty if the table has none
    tickers: list[str]  # a second row that puts each column under a symbol
    skip: int  # rows before the data
    symbol: str | None = None  # if it or a title above it names one


class NotBars(InputError):
    """The table holds something other than bars. Such a sheet is ignored if its workbook has others."""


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
        above = [row for row in head[:first_data] if any(row) and not looks_like_timestamp(row[0])]
        if above and (first_data == len(head) or _could_name(above[-1], head[first_data])):
            if first_data == len(head) and not any(looks_numeric(cell) for row in above for cell in row):
                raise NotBars("It has no header such as Date,Open,High,Low,Close and no rows of numbers.")
            best = head.index(above[-1] if first_data < len(head) else max(above, key=len))
        else:
            return Header([], [], first_data)
    return _with_levels(head, best)


def _levels(row: list[str]) -> list[tuple[str, str]]:
    """Split each cell into its name and, if it has one, its ticker."""
    pairs = [(found[1], found[2]) if (found := _FLATTENED.fullmatch(cell)) else (cell, "") for cell in row]
    if any(role_of(second) == "high" and len(second) > 1 for _, second in pairs):
        return [(second, first) if second else (first, "") for first, second in pairs]
    return pairs


def _is_data(row: list[str]) -> bool:
    numbers = sum(map(looks_numeric, row))
    return numbers >= len(PRICES) or (
        len(row) > 1 and looks_like_timestamp(row[0]) and len(row[1]) > 0 and numbers > 0
    )


def _could_name(row: list[str], data: list[str]) -> bool:
    """Tell a header of unknown names from a title."""
    names_each = len(row) == len(data) and all(row[1:]) and role_of(row[0] or "date") == "date"
    return names_each or sum(map(bool, row)) >= len(PRICES)


def _with_levels(head: Head, at: int) -> Header:
    """Read a header with yfinance's row of tickers above or below it, and its row naming the index."""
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


def _label_of_tickers(row: list[str], names: list[str], labels: set[str]) -> int | None:
    """Find the cell that labels a row of tickers. Return None if it is no such row."""
    label = next((at for at, cell in enumerate(row) if plain(cell) in labels), None)
    if label is None or len(row) != len(names):
        return None
    cells = [cell for at, cell in enumerate(row) if cell and at != label]
    # With no label, the row could as well give each column's unit.
    like_tickers = all(
        _TICKER.fullmatch(cell) and cell not in FIAT and not looks_numeric(cell) for cell in cells
    )
    closes_only = bool(row[label]) and {role_of(name) for name in names} <= {"close", "adj_close", "volume"}
    enough = len(cells) >= (1 if closes_only else len(PRICES)) * len(set(cells)) > 0
    return label if enough and (row[label] or like_tickers) else None


def _titled_symbol(titles: Head) -> str | None:
    for line in (" ".join(filter(None, row)) for row in titles):
        if found := re.fullmatch(r"(?i:#?\s*(symbol|ticker|security))[\s:=]+(.+)", line):
            named = _TICKER.fullmatch(found[2]) and found[1].lower() != "security"
            if symbol := from_terminal(found[2]) or (found[2] if named else None):
                return symbol
    return None


def assign(header: Header, ticker: str, rows: Head, columns: str | None) -> Roles:
    """Give columns their roles: first those that the user named, then the best-named of the rest."""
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
            # "Volume BTC" comes before "Volume USDT"; the user must break any other tie.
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


def position(column: str, names: list[str], width: int) -> int:
    """Find a column that `--columns` gives by name or number."""
    if column.isdigit() and 1 <= int(column) <= width:
        return int(column) - 1
    for spelling in (str, plain):
        if spelling(column) in (written := list(map(spelling, names))):
            return written.index(spelling(column))
    has = f"Its columns are {', '.join(names[:30])}." if names else f"It has {width} columns and no header."
    raise InputError(f"It has no column {column!r}, which --columns names.{suggest(column, names)} {has}")


def by_position(rows: Head, vendor: Vendor) -> Roles:
    """Give a table with no header the usual order of columns, if its highs and lows agree with it."""
    first = rows[0]
    start = 0 if vendor.scale > 1 or looks_like_timestamp(first[0]) else 1
    roles = {"symbol": 0, "date": 1} if start else {"date": 0}
    if len(first) > start + 5 and (
        is_time_of_day(first[start + 1]) or re.fullmatch(r"0\d{3,5}", first[start + 1])
    ):
        roles["time"] = start + 1
    numbers = range(len(roles), len(first))
    roles |= dict(zip(OHLCV, numbers, strict=False))
    if vendor.row and "close" in roles:
        return roles
    if "close" in roles and len(numbers) <= len(OHLCV) + 1:
        ordered = _share_in_order(rows, roles) >= 0.9
        numeric = all(is_number_or_missing(first[roles[role]]) for role in PRICES)
        if ordered and numeric:
            if len(numbers) <= len(OHLCV) or _volume_comes_first(rows[:10], roles):
                return roles
            prices = ",".join(f"{role}={at + 1}" for role, at in roles.items() if role != "volume")
            raise NeedsOptions(
                "It has no header, and its rows do not show which of the last two columns is the volume. "
                "Add volume=NUMBER to --columns to keep it.",
                {"columns": prices},
            )
    raise (InputError if "close" in roles else NotBars)(
        f"It has no header that mdlake knows, and its rows do not show the order: {_NAME_THEM}."
    )


def _share_in_order(rows: Head, roles: Roles) -> float:
    """Measure how often the high is the greatest of the four prices, and the low the least."""
    cells = ([row[roles[role]] for role in PRICES] for row in rows)
    bars = [list(map(rough_number, bar)) for bar in cells if all(map(looks_numeric, bar))]
    return sum(bar[1] == max(bar) and bar[2] == min(bar) for bar in bars) / max(len(bars), 1)


def _volume_comes_first(rows: Head, roles: Roles) -> bool:
    """Tell a volume before a count of trades or a turnover from an adjusted close before a volume."""
    at = roles["volume"]
    priced = [(row, close) for row in rows if (close := rough_number(row[roles["close"]]))]
    if all(0.01 < rough_number(row[at]) / close <= 1.2 for row, close in priced):
        return False
    return all(
        row[at + 1].isdigit()
        or math.isclose(rough_number(row[at + 1]), rough_number(row[at]) * close, rel_tol=0.3)
        for row, close in priced
    )


def require_prices(roles: Roles, names: list[str], rows: Head, options: Options) -> None:
    """Accept all four prices, a close alone, or actions alone."""
    chosen = parse_columns(options.columns)
    missing = [role for role in ["date", *PRICES] if role not in roles]
    if missing == PRICES and roles.keys() & {*ACTION_ROLES, "kind"}:
        return
    if not missing:
        if "close" not in chosen and (strike := _column_of_strikes(names, rows)):
            raise InputError(
                f"Its column {strike!r} shows options, whose prices are not a symbol's own. If they are "
                f"after all, pass --columns close={roles['close'] + 1}."
            )
        named = len(chosen.keys() & set(PRICES)) > 1 and len(rows) >= 5
        priced = all(looks_numeric(rows[-1][roles[role]]) for role in PRICES)
        if named and priced and _share_in_order(rows, roles) < 0.5:
            raise InputError(
                "The columns that --columns names are not the open, high, low and close of one instrument: "
                "on most rows the high is not the highest, or the low not the lowest. Check their order, or "
                "leave --columns out."
            )
        return
    if missing == _RANGE and "close" in chosen:
        return
    if "open" in missing and _TICK_WORDS.intersection(map(plain, names)) and not _likely_prices(roles, rows):
        raise NotBars(
            "It holds quotes, or trades whose columns are not named time, price and size. Only bars, "
            "actions and trades can be imported."
        )
    if missing == _RANGE and (sign := _sign_of_transactions(names, rows)):
        raise NotBars(
            f"Its column {sign!r} suggests transactions or options, whose prices are not a symbol's closes. "
            f"If they are closes after all, pass --columns close={roles['close'] + 1}."
        )
    among = f" among {name_some(names, 12)}" if names else ""
    problem = f"It has no column for {', '.join(missing)}{among}."
    given = {role: name for role, name in chosen.items() if role not in PRICES}
    if "date" in roles and (likely := _likely_prices(roles, rows)):
        found = {role: str(at + 1) for role, at in likely.items()}
        raise NeedsOptions(f"{problem} Its numbers suggest which they are.", _columns_option(given | found))
    if missing == _RANGE:
        return
    if "date" in roles and "close" in roles:
        ignored = {role: IGNORED for role in _RANGE if role in roles}
        raise NeedsOptions(
            f"{problem} If they go by other names, pass --columns {_blanks(missing)}. Otherwise only its "
            "closes can be kept.",
            _columns_option(chosen | ignored),
        )
    if missing == PRICES and len(numeric := _unused_numbers(roles, rows)) == 1:
        raise NeedsOptions(
            f"{problem} Its one column of numbers can be stored as closes, if they are prices.",
            _columns_option(chosen | {"close": str(numeric[0] + 1)}),
        )
    if missing == PRICES and _unused_numbers(roles, rows):
        problem += " If each column holds one symbol's closes, write the symbols in capitals."
    wanted = [role for role in missing if role not in _RANGE or roles.keys() & set(_RANGE)]
    raise (NotBars if "open" in missing and "high" in missing else InputError)(
        f"{problem} If they go by other names, pass --columns {_blanks(wanted)}."
    )


def _column_of_strikes(names: list[str], rows: Head) -> str | None:
    strikes = (at for at, name in enumerate(names) if plain(name).startswith("strike"))
    return next((names[at] for at in strikes if any(rough_number(row[at]) for row in rows)), None)


def _likely_prices(roles: Roles, rows: Head) -> Roles | None:
    """Find columns for the missing prices, if the numbers in them behave like those prices."""
    known = {role: roles[role] for role in PRICES if role in roles}
    missing = [role for role in PRICES if role not in known]
    for columns in combinations(_unused_numbers(roles, rows[:20])[:8], len(missing)):
        # Numbers alone cannot tell an open from a close, so with no close the usual order is the only one.
        for order in permutations(columns) if "close" in known else [columns]:
            prices = known | dict(zip(missing, order, strict=True))
            if _are_bars(rows[:20], prices):
                return {role: prices[role] for role in PRICES}
    return None


def _unused_numbers(roles: Roles, rows: Head) -> list[int]:
    unused = (at for at in range(len(rows[0])) if at not in roles.values())
    return [at for at in unused if sum(looks_numeric(row[at]) for row in rows) * 2 > len(rows)]


def _are_bars(rows: Head, prices: Roles) -> bool:
    """Test whether these columns behave like an open, a high, a low and a close."""
    if _share_in_order(rows, prices) < 0.9:
        return False
    # Unlike a moving average between two bands, an open lies much nearer to the close before.
    bars = [(rough_number(row[prices["open"]]), rough_number(row[prices["close"]])) for row in rows]
    if len(bars) < 5:
        return True
    gaps = (
        median(abs(later[0] - earlier[1]) for earlier, later in pairwise(run)) for run in (bars, bars[::-1])
    )
    return min(gaps) <= 0.8 * median(abs(close - opened) for opened, close in bars)


def _sign_of_transactions(names: list[str], rows: Head) -> str | None:
    for at, name in enumerate(names):
        if plain(name) in _OTHER_WORDS or sum(plain(row[at]) in _SIDES for row in rows) * 2 > len(rows):
            return name
    return None


def _columns_option(columns: dict[str, str]) -> dict[str, str]:
    return {"columns": ",".join(f"{role}={name}" for role, name in columns.items())}


def _blanks(roles: list[str]) -> str:
    return ",".join(f"{role}=NAME" for role in roles)


def behave_like_bars(columns: list[int], rows: Head) -> bool:
    """Test whether four columns, in some order, are an open, a high, a low and a close."""
    orders = (dict(zip(PRICES, order, strict=True)) for order in permutations(columns, len(PRICES)))
    return len(rows) >= 5 and any(_are_bars(rows[:20], prices) for prices in orders)
