"""Recognise a table of closes that has a column for each symbol."""

import re

from mdlake.catalog.symbols import FIAT
from mdlake.providers import fit
from mdlake.providers.files.columns import role_of
from mdlake.providers.files.findings import NeedsOptions
from mdlake.providers.files.names import from_terminal, symbol_in
from mdlake.providers.files.numbers import is_missing, looks_numeric
from mdlake.providers.files.stamps import looks_like_stamp
from mdlake.providers.files.tables import Head
from mdlake.providers.files.vendors import Vendor

_TICKER = re.compile(r"\^?[\dA-Z][\dA-Z.=/&_-]*")
# Tickers that are also the names of columns. Any other such name shows a table of bars.
_ALSO_TICKERS = frozenset("C O H L V T LOW OPEN MAX MIN HI DAY DT TS DIV SYM BAS SON".split())


def symbol_columns(
    names: list[str], rows: Head, vendor: Vendor, stem: str
) -> tuple[int, dict[str, int]] | None:
    """Find the column of dates, and the column of each symbol. Return None for any other kind of table."""
    dated = (at for at in range(min(2, len(names))) if any(looks_like_stamp(row[at]) for row in rows[:3]))
    if (date := next(dated, 0 if names and role_of(names[0]) == "date" else None)) is None:
        return None
    columns = {from_terminal(name) or name: at for at, name in enumerate(names) if at > date and name}
    with_role = {name for name in columns if role_of(name) and name.isalpha()}
    if (
        not columns
        or len(columns) < sum(map(bool, names[date + 1 :]))
        or not all(_TICKER.fullmatch(name) for name in columns)
        or with_role - _ALSO_TICKERS
        or len(with_role) * 2 > len(columns)
        or [role_of(name) for name in list(columns)[:4]] == ["open", "high", "low", "close"]
        or not all(
            looks_numeric(row[at]) or is_missing(row[at])
            for row in rows[:5]
            if looks_like_stamp(row[date])
            for at in columns.values()
        )
    ):
        return None
    if vendor.base:
        return date, {f"{vendor.base}-{name}": at for name, at in columns.items()}
    if len(columns) == 1 and symbol_in(stem, vendor) not in (None, *columns):
        return None  # such as a column of RSI in AAPL.csv
    if len(FIAT.intersection(columns)) * 2 > len(columns):
        first = next(name for name in columns if name in FIAT)
        raise NeedsOptions(
            "Its columns are named for currencies, and nothing says what they are prices of. Name them as "
            f"pairs, like BTC-{first}, or import one at a time.",
            {"columns": f"close={first}", "symbol": fit.SYMBOL},
        )
    return date, columns
