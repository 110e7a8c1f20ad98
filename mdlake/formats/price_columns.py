"""Check that a table has the prices that bars need, and find those that no name gives by their numbers."""

import math
import re
from itertools import combinations, pairwise, permutations
from statistics import median

from mdlake.formats.columns import ACTION_ROLES, IGNORED, parse_columns, plain
from mdlake.formats.headers import NotBars, Roles
from mdlake.formats.numbers import is_missing, looks_numeric, rough_number
from mdlake.formats.options import Options
from mdlake.formats.rows import NeedsOptions
from mdlake.formats.tables import Head
from mdlake.formats.timestamps import is_time_of_day, looks_like_stamp
from mdlake.formats.vendors import Vendor
from mdlake.model.errors import InputError
from mdlake.model.schemas import OHLCV, PRICES
from mdlake.model.text import name_some

_NAME_THEM = "name the columns, like --columns date=1,open=2,high=3,low=4,close=5,volume=6"
_OTHER_WORDS = frozenset(
    "shares units action buysell commission fee fees proceeds strike expiry expiration".split()
)
_SIDES = {"buy", "sell", "bought", "sold", "bot", "sld"}
_RANGE = ["open", "high", "low"]
_TICK_WORDS = {"side", "quantity", "qty", "amount", "size", "tradeid", "bid", "ask", "bidprice", "askprice"}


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
        if (
            named
            and all(looks_numeric(rows[-1][roles[role]]) for role in PRICES)
            and _share_in_order(rows, roles) < 0.5
        ):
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


def _sign_of_transactions(names: list[str], rows: Head) -> str | None:
    for at, name in enumerate(names):
        if plain(name) in _OTHER_WORDS or sum(plain(row[at]) in _SIDES for row in rows) * 2 > len(rows):
            return name
    return None


def _column_of_strikes(names: list[str], rows: Head) -> str | None:
    strikes = (at for at, name in enumerate(names) if plain(name).startswith("strike"))
    return next((names[at] for at in strikes if any(rough_number(row[at]) for row in rows)), None)


def _blanks(roles: list[str]) -> str:
    return ",".join(f"{role}=NAME" for role in roles)


def _columns_option(columns: dict[str, str]) -> dict[str, str]:
    return {"columns": ",".join(f"{role}={name}" for role, name in columns.items())}


def _unused_numbers(roles: Roles, rows: Head) -> list[int]:
    unused = (at for at in range(len(rows[0])) if at not in roles.values())
    return [at for at in unused if sum(looks_numeric(row[at]) for row in rows) * 2 > len(rows)]


def _likely_prices(roles: Roles, rows: Head) -> Roles | None:
    """Find columns for the missing prices, if the numbers in them behave like those prices."""
    known = {role: roles[role] for role in PRICES if role in roles}
    missing = [role for role in PRICES if role not in known]
    rows = rows[:20]
    for columns in combinations(_unused_numbers(roles, rows)[:8], len(missing)):
        # Numbers alone cannot tell an open from a close, so with no close the usual order is the only one.
        for order in permutations(columns) if "close" in known else [columns]:
            prices = known | dict(zip(missing, order, strict=True))
            if _share_in_order(rows, prices) >= 0.9 and _opens_follow_closes(rows, prices):
                return {role: prices[role] for role in PRICES}
    return None


def behave_like_bars(columns: list[int], rows: Head) -> bool:
    """Test whether four columns, in some order, are an open, a high, a low and a close."""
    orders = (dict(zip(PRICES, order, strict=True)) for order in permutations(columns, len(PRICES)))
    return len(rows) >= 5 and any(
        _share_in_order(rows[:20], prices) >= 0.9 and _opens_follow_closes(rows[:20], prices)
        for prices in orders
    )


def _opens_follow_closes(rows: Head, prices: Roles) -> bool:
    """Tell an open from a moving average between two bands: it lies much nearer to the close before."""
    bars = [(rough_number(row[prices["open"]]), rough_number(row[prices["close"]])) for row in rows]
    if len(bars) < 5:
        return True
    gaps = (
        median(abs(later[0] - earlier[1]) for earlier, later in pairwise(run)) for run in (bars, bars[::-1])
    )
    return min(gaps) <= 0.8 * median(abs(close - opened) for opened, close in bars)


def by_position(rows: Head, vendor: Vendor) -> Roles:
    """With no header, the usual order is taken only if the highs and lows bear it out."""
    first = rows[0]
    start = 0 if vendor.scale > 1 or looks_like_stamp(first[0]) else 1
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
        numeric = all(looks_numeric(first[roles[role]]) or is_missing(first[roles[role]]) for role in PRICES)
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
