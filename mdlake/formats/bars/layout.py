"""Preparing a table of bars for conversion, from a cheap look at its first rows.

`prepare` finds the table's layout, symbol and notation. A table is usually one bar a row, but it may also be
wide, with a column of closes for each symbol.
"""

import re
from collections import Counter
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from itertools import pairwise
from statistics import median

from mdlake.formats.bars.headers import (
    Header,
    NotBars,
    Roles,
    assign,
    behave_like_bars,
    by_position,
    find_header,
    position,
    require_prices,
)
from mdlake.formats.columns import (
    ACTION_ROLES,
    EXPORT_ROLES,
    NUMBER_ROLES,
    is_foreign,
    parse_columns,
    plain,
    role_of,
    zone_in,
)
from mdlake.formats.dates import is_time_of_day, looks_like_timestamp, parse_day
from mdlake.formats.notation import Notation, find_notation
from mdlake.formats.numbers import (
    currency_code,
    currency_of,
    is_number_or_missing,
    looks_numeric,
    rough_number,
)
from mdlake.formats.options import Options
from mdlake.formats.rows import SYMBOL, NeedsOptions
from mdlake.formats.symbols import Placing, canonical_in, from_terminal, symbol_in
from mdlake.formats.tables import Head, Table
from mdlake.formats.vendors import FRED, Vendor, find_vendor
from mdlake.model.errors import InputError
from mdlake.model.schemas import OHLCV, PRICES
from mdlake.model.symbols import FIAT

_TICKER = re.compile(r"\^?[\dA-Z][\dA-Z.=/&_-]*")
_ROW_NUMBERS = re.compile(r"|index|Unnamed: 0")  # as pandas saves them
# Tickers that are also the names of columns. Any other such name shows a table of bars.
_ALSO_TICKERS = frozenset("C O H L V T LOW OPEN MAX MIN HI DAY DT TS DIV SYM BAS SON".split())

_MULTIPLES = re.compile(r"(?i)000|thousand|million|billion|lakh|crore|\((k|m|mn|mm|mio|bn)\.?\)")
_OPEN_INTEREST = {"openinterest", "openint", "oi", plain("持仓量")}


@dataclass(frozen=True)
class Layout:
    """Which column holds what. Tables must have equal layouts to be converted together."""

    vendor: Vendor
    names: tuple[str, ...]
    # Columns by role: once, or once for each symbol where several stand side by side.
    groups: tuple[tuple[str | None, tuple[tuple[str, int], ...]], ...]
    adjusted_only: bool
    wide: bool = False  # each symbol has one column, of closes
    currency: str | None = None  # if the close's name or its cells say
    open_interest: bool = False  # it has a column of that, which is not all zeros

    @cached_property
    def roles(self) -> Roles:
        return dict(self.groups[0][1])

    @cached_property
    def numeric(self) -> list[int]:
        return [at for _, roles in self.groups for role, at in roles if role in NUMBER_ROLES]

    @property
    def has_bars(self) -> bool:
        return "close" in self.roles

    @property
    def foreign(self) -> bool:
        """Tell whether the header is in another language than English."""
        named = [role for role in ("open", "high", "low") if role in self.roles]
        return any(is_foreign(self.names[self.roles[role]]) for role in named)

    @property
    def zone(self) -> str | None:
        """Return the zone of times that have no offset, if the header or the vendor gives one."""
        names = " ".join(self.names[self.roles[role]] for role in ("date", "time") if role in self.roles)
        return zone_in(names) or self.vendor.zone

    @property
    def unused(self) -> list[str]:
        used = {at for _, roles in self.groups for _, at in roles}
        return [name for at, name in enumerate(self.names) if name and at not in used]


@dataclass(frozen=True)
class Part:
    """A prepared table. When several are converted together, a `part` column numbers their rows."""

    table: Table
    skip: int
    layout: Layout
    notation: Notation
    symbol: str | None  # of every row, unless a column or the header tells them apart
    day: date | None  # where the rows hold only milliseconds since midnight
    other_sheets: tuple["Part", ...] = ()  # of its workbook

    @property
    def key(self) -> object:
        return self.layout, self.notation, self.table.kind

    def place(self, row: int) -> str:
        """Name a row's position in the file, for an error message."""
        return f"{self.table.unit} {self.table.first_line(self.skip) + row}"


def prepare(table: Table, options: Options) -> Part:
    layout, header = _find_layout(table, options)
    symbol = None
    if not layout.groups[0][0] and "symbol" not in layout.roles:
        placing = Placing.of(layout.vendor, options)
        named = (symbol_in(name, layout.vendor, placing) for name in (table.sheet, table.stem) if name)
        symbol = options.symbol or header.symbol or next(filter(None, named), None)
        if not symbol:
            raise NeedsOptions("No symbol is in its columns or in its file name.", {"symbol": SYMBOL})
    day = parse_day(written, None) if (written := layout.vendor.from_stem(table.stem, "day")) else None
    prices = [layout.roles[role] for role in PRICES if role in layout.roles]
    dates = None if day else layout.roles["date"]
    notation = find_notation(table, header.skip, len(layout.names), layout.numeric, prices, dates, options)
    return Part(table, header.skip, layout, notation, symbol, day)


def _find_layout(table: Table, options: Options) -> tuple[Layout, Header]:
    header = find_header(table, options.columns)
    rows = [row for row in table.head[header.skip :] if any(row)]
    if not rows:
        raise NotBars("It has a header and no rows." if header.names else "It is empty.")
    names = [plain(name) for name in header.names] if header.names else None
    vendor = find_vendor(names, rows[0], table.stem, table.name)
    if vendor.not_bars:
        raise NotBars(f"It holds {vendor.not_bars}, not bars. Only bars, actions and trades can be imported.")
    width = len(header.names or rows[0])
    spaced = table.separator == " "
    if spaced and len(set(map(len, rows))) > 2 and not any(map(role_of, header.names)):
        raise NotBars("Nothing separates its columns, as in a fixed-width file. Save it as CSV.")
    rows = [row + [""] * (width - len(row)) for row in rows]
    if closes := _wide_layout(header, rows, vendor, table.stem, options):
        return closes, header
    groups, adjusted_only = [], False
    tickers = list(dict.fromkeys(filter(None, header.tickers)))
    for ticker in tickers if len(tickers) > 1 else [""]:
        roles = assign(header, ticker, rows, options.columns) or by_position(rows, vendor)
        if vendor.name_is_an_id:
            roles.pop("name", None)
        if _value_is_the_close(roles, header.names, table.stem, options):
            roles["close"] = roles.pop("value")
        adjusted_only = _keep_used_roles(roles, rows)
        require_prices(roles, header.names, rows, options)
        _check_names(roles, header.names, options)
        if vendor.name != "mdlake" or not {"basis", "close"} <= roles.keys():
            roles = {role: at for role, at in roles.items() if role not in EXPORT_ROLES}
        groups.append((ticker or None, tuple(roles.items())))
    labels = header.names or [f"column {at + 1}" for at in range(width)]
    interest = [at for at, name in enumerate(names or []) if name in _OPEN_INTEREST]
    currency = None
    if "currency" not in parse_columns(options.columns):
        currency = _currency(roles, labels, rows) or _titled_currency(table.head[: header.skip])
    has_interest = any(rough_number(row[at]) > 0 for row in rows for at in interest)
    layout = Layout(
        vendor, tuple(labels), tuple(groups), adjusted_only, currency=currency, open_interest=has_interest
    )
    return layout, header


def _value_is_the_close(roles: Roles, names: list[str], stem: str, options: Options) -> bool:
    """Take a column such as NAV or Yield for the close. In AAPL_dividends.csv, a value is something else."""
    if "value" not in roles or roles.keys() & {*PRICES, "adj_close", *ACTION_ROLES, "kind"}:
        return False
    one_series = options.symbol or ("symbol" not in roles and re.fullmatch(r"[^\s_-]+", stem))
    return bool(one_series) or (bool(names) and plain(names[roles["value"]]) in ("nav", "netassetvalue"))


def _keep_used_roles(roles: Roles, rows: Head) -> bool:
    """Leave only the columns that will be read. Return whether the prices are the adjusted ones."""
    _choose_time_columns(roles, rows)
    name = roles.pop("name", None)
    if name is not None and all(re.fullmatch(r"[A-Z0-9^.=/&_-]*", row[name]) for row in rows if all(row[:2])):
        roles.setdefault("symbol", name)
    ticks = roles.pop("tick_volume", None)
    # Brokers count ticks where they have no traded volume.
    if ticks is not None and (
        "volume" not in roles or not any(rough_number(r[roles["volume"]]) for r in rows)
    ):
        roles["volume"] = ticks
    prices = roles.keys() & {*PRICES, *(f"adj_{role}" for role in PRICES)}
    adjusted_only = prices == {"adj_close"} or (
        "open" not in roles and all(f"adj_{role}" in roles for role in PRICES)
    )
    for role in OHLCV:
        if adjusted_only and f"adj_{role}" in roles:
            roles[role] = roles.pop(f"adj_{role}")
        elif role != "close":
            roles.pop(f"adj_{role}", None)
    if "factor" in roles:  # beside a factor, the split factor is a running product and not an event
        roles.pop("split", None)
    if "close" in roles or not {"kind", "value"} <= roles.keys():
        roles.pop("kind", None)
        roles.pop("value", None)
    return adjusted_only


def _choose_time_columns(roles: Roles, rows: Head) -> None:
    time = roles.pop("time", None)
    if "date" not in roles:
        # An index that pandas saved has no name, or that of a level above it.
        unused = (at for at in range(min(3, len(rows[0]))) if at not in roles.values())
        dated = (at for at in unused if any(looks_like_timestamp(row[at]) for row in rows[:3]))
        if (at := next(dated, time)) is not None:
            roles["date"] = at
    if time is None or time == roles["date"]:
        return
    cells = [row[time] for row in rows[:5] if row[time]]
    if any(is_time_of_day(cell) or re.fullmatch(r"\d{1,6}|1899-12-3.*", cell) for cell in cells):
        roles["time"] = time
    elif len({row[time] for row in rows}) > len({row[roles["date"]] for row in rows}):
        roles["date"] = time


def _check_names(roles: Roles, names: list[str], options: Options) -> None:
    chosen = parse_columns(options.columns)
    for role, at in roles.items() if names else []:
        if role in NUMBER_ROLES and role not in chosen and _MULTIPLES.search(names[at]):
            raise InputError(
                f"The column {names[at]!r} is in multiples. Multiply it out, or take it as it is written "
                f"with --columns {role}={at + 1}."
            )
        if role == "date" and not options.stamp and re.search(r"^(clos|end)|(close|end)$", plain(names[at])):
            raise NeedsOptions(
                f"Its only time is {names[at]!r}, which may be when bars end.", {"stamp": "end"}
            )


def _currency(roles: Roles, names: list[str], rows: Head) -> str | None:
    if "close" not in roles:
        return None
    found = re.search(r"[(\[_ ](\w{3}|[€£₺₹]|[A-Z]{1,2}\$)[)\]]?$", names[roles["close"]])
    if found and (named := currency_of(found[1]) or currency_code(found[1])):
        return named
    return next(filter(None, (currency_of(row[roles["close"]]) for row in rows[:3])), None)


def _titled_currency(titles: Head) -> str | None:
    """Read a line such as "Currency in EUR" above the header."""
    found = (re.search(r"(?i)\bcurrency(?: in)?[\s:=]+([a-z]{3})\b", " ".join(row)) for row in titles)
    return next((currency_code(each[1]) for each in found if each), None)


def _wide_layout(header: Header, rows: Head, vendor: Vendor, stem: str, options: Options) -> Layout | None:
    """Read a table with a column of closes for each symbol. --symbol or --columns close= picks one."""
    chosen, names = parse_columns(options.columns), header.names
    if not names or header.tickers:
        return None
    if chosen.keys() - {"date", "close"} or ("close" in chosen and options.symbol):
        return None
    # FRED's older files differ from a stock's only by the name of the series.
    if names == ["DATE", stem] and not re.fullmatch(r"[A-Z]{1,5}|.*[\W_].*", stem):
        vendor = FRED
    if not (found := _symbol_columns(names, rows, vendor, stem, options)):
        return None
    date, columns = found
    classified = options.asset_class or vendor.asset_class
    if not classified and (kind := _unlike_prices([*columns.values()], rows)):
        raise InputError(
            f"Its numbers behave like {kind}, not like prices. To store them as series that are not "
            "traded, pass --asset-class MACRO."
        )
    if "close" in chosen:
        wanted = position(chosen["close"], names, len(names))
        columns = {name: at for name, at in columns.items() if at == wanted}
    elif options.symbol and len(columns) > 1:
        meant = canonical_in(options.symbol, options.market) or options.symbol
        spelled = {name: canonical_in(name, options.market) or name for name in columns}
        columns = {name: at for name, at in columns.items() if spelled[name] == meant} or columns
    groups = tuple((name, (("date", date), ("close", at))) for name, at in columns.items())
    return Layout(vendor, tuple(names), groups, adjusted_only=False, wide=True) if groups else None


def _symbol_columns(
    names: list[str], rows: Head, vendor: Vendor, stem: str, options: Options
) -> tuple[int, dict[str, int]] | None:
    """Find the column of dates, and the column of each symbol. Return None for any other kind of table."""
    if any(role_of(name) == "close" and name.isalpha() and name not in _ALSO_TICKERS for name in names):
        return None  # most tables end here, before any cell is looked at
    dated = (at for at in range(len(names)) if role_of(names[at] or "date") == "date" or at < 2)
    date = next((at for at in dated if any(looks_like_timestamp(row[at]) for row in rows[:3])), None)
    if date is None and names[0].casefold() != "date":
        return None
    date = date or 0
    sample = [row for row in rows[:5] if looks_like_timestamp(row[date])]
    named = [at for at, name in enumerate(names) if at != date and not _ROW_NUMBERS.fullmatch(name)]
    # A column of remarks is passed over, but one of symbols or currencies shows another kind of table.
    priced = [at for at in named if not sample or any(is_number_or_missing(row[at]) for row in sample)]
    text = [at for at in named if at not in priced]
    columns = {from_terminal(names[at]) or names[at]: at for at in priced}
    with_role = {name for name in columns if role_of(name) and name.isalpha()}
    if (
        not columns
        or len(columns) < len(priced)
        or any(role_of(names[at]) for at in text)
        or not all(_TICKER.fullmatch(name) for name in columns)
        or with_role - _ALSO_TICKERS
        or len(with_role) * 2 > len(columns)
        or [role_of(name) for name in list(columns)[:4]] == ["open", "high", "low", "close"]
        or behave_like_bars(priced[:4], rows)
    ):
        return None
    if vendor.base:
        return date, {f"{vendor.base}-{name}": at for name, at in columns.items()}
    if len(columns) == 1 and symbol_in(stem, vendor, Placing.of(vendor, options)) not in (None, *columns):
        return None  # such as a column of RSI in AAPL.csv
    if len(FIAT.intersection(columns)) * 2 > len(columns):
        first = next(name for name in columns if name in FIAT)
        raise NeedsOptions(
            "Its columns are named for currencies, and nothing says what they are prices of. Name them as "
            f"pairs, like BTC-{first}, or import one at a time.",
            {"columns": f"close={first}", "symbol": SYMBOL},
        )
    return date, columns


def _unlike_prices(columns: list[int], rows: Head) -> str | None:
    """Say what most columns hold, if they behave like returns or volumes. Those come in wide tables too."""
    kinds = Counter(_kind_of_numbers([row[at] for row in rows if looks_numeric(row[at])]) for at in columns)
    kind, count = kinds.most_common(1)[0]
    return kind if count * 2 > len(columns) else None


def _kind_of_numbers(cells: list[str]) -> str | None:
    if len(cells) < 10:
        return None
    numbers = list(map(rough_number, cells))
    pairs = list(pairwise(numbers))
    if sum(before * after < 0 for before, after in pairs) * 5 > len(pairs):
        return "returns"
    jumps = sum(abs(after - before) > 0.1 * before for before, after in pairs)
    whole = all(number.is_integer() for number in numbers) and median(numbers) >= 1000
    return "volumes" if whole and jumps * 2 > len(pairs) else None
