"""Recognise a table of closes that has a column for each symbol."""

import re
from collections import Counter
from itertools import pairwise
from statistics import median

from mdlake.catalog.symbols import FIAT
from mdlake.providers import fit
from mdlake.providers.files.columns import role_of
from mdlake.providers.files.findings import NeedsOptions
from mdlake.providers.files.names import from_terminal, symbol_in
from mdlake.providers.files.numbers import is_missing, looks_numeric, rough_number
from mdlake.providers.files.price_columns import behave_like_bars
from mdlake.providers.files.stamps import looks_like_stamp
from mdlake.providers.files.tables import Head
from mdlake.providers.files.vendors import Vendor

_TICKER = re.compile(r"\^?[\dA-Z][\dA-Z.=/&_-]*")
_ROW_NUMBERS = re.compile(r"|index|Unnamed: 0")  # as pandas saves them
# Tickers that are also the names of columns. Any other such name shows a table of bars.
_ALSO_TICKERS = frozenset("C O H L V T LOW OPEN MAX MIN HI DAY DT TS DIV SYM BAS SON".split())


def unlike_prices(columns: list[int], rows: Head) -> str | None:
    """Say what most columns hold, if they behave like returns or volumes. Those come in wide tables too."""
    kinds = Counter(_kind([row[at] for row in rows if looks_numeric(row[at])]) for at in columns)
    kind, count = kinds.most_common(1)[0]
    return kind if count * 2 > len(columns) else None


def _kind(cells: list[str]) -> str | None:
    if len(cells) < 10:
        return None
    numbers = list(map(rough_number, cells))
    pairs = list(pairwise(numbers))
    if sum(before * after < 0 for before, after in pairs) * 5 > len(pairs):
        return "returns"
    jumps = sum(abs(after - before) > 0.1 * before for before, after in pairs)
    whole = all(number.is_integer() for number in numbers) and median(numbers) >= 1000
    return "volumes" if whole and jumps * 2 > len(pairs) else None


def symbol_columns(
    names: list[str], rows: Head, vendor: Vendor, stem: str
) -> tuple[int, dict[str, int]] | None:
    """Find the column of dates, and the column of each symbol. Return None for any other kind of table."""
    if any(role_of(name) == "close" and name.isalpha() and name not in _ALSO_TICKERS for name in names):
        return None  # most tables end here, before any cell is looked at
    dated = (at for at in range(len(names)) if role_of(names[at] or "date") == "date" or at < 2)
    date = next((at for at in dated if any(looks_like_stamp(row[at]) for row in rows[:3])), None)
    if date is None and not (names and names[0].casefold() == "date"):
        return None
    date = date or 0
    sample = [row for row in rows[:5] if looks_like_stamp(row[date])]
    named = [at for at, name in enumerate(names) if at != date and not _ROW_NUMBERS.fullmatch(name)]
    # A column of remarks is passed over, but one of symbols or currencies shows another kind of table.
    text = [
        at
        for at in named
        if sample and not any(looks_numeric(row[at]) or is_missing(row[at]) for row in sample)
    ]
    priced = [at for at in named if at not in text]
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
