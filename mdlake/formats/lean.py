"""Reading Lean's map and factor files. Each is named after a security, whatever its ticker was on a day."""

import re
from dataclasses import dataclass
from datetime import date, timedelta
from fractions import Fraction
from itertools import pairwise

import polars as pl

from mdlake.formats.dates import parse_day
from mdlake.formats.rows import LEAN, TICKER_HISTORY, Reading
from mdlake.formats.tables import Table, TextTable
from mdlake.model import calendars
from mdlake.model.enums import ActionKind, Basis
from mdlake.model.errors import InputError
from mdlake.model.markets import MARKETS
from mdlake.model.schemas import ACTIONS
from mdlake.model.timeframes import Timeframe

MARKET = MARKETS["US"]
MAP_FOLDER = "map_files"

_STILL_LISTED = date(2050, 1, 1)
_MAP_ROW = re.compile(r"\d{8},[a-z][a-z.\d-]*(,\w*)?")
_FACTOR_ROW = re.compile(r"\d{8}(,\d[\d.]*(E-\d+)?){2,3}", re.IGNORECASE)
# Price factors have seven decimals, and split factors six digits.
_PRICE_ERROR, _SPLIT_ERROR = 1e-7, 1e-5


@dataclass(frozen=True)
class TickerHistory:
    name: str
    symbol: str
    spans: tuple[tuple[str, date, date | None], ...]  # a ticker with its first and last day


@dataclass(frozen=True)
class Factors:
    symbol: str
    actions: pl.DataFrame  # in `ACTIONS`


SideFile = TickerHistory | Factors


def read(table: Table) -> list[Reading | SideFile]:
    """Read a map or factor file. Return nothing for any other table."""
    if not isinstance(table, TextTable) or not table.head or not table.stem:
        return []
    shape = next((row for row in (_MAP_ROW, _FACTOR_ROW) if row.fullmatch(",".join(table.head[0]))), None)
    if shape is None:
        return []
    rows = []
    for line in b"".join(table.texts(0)).decode("utf-8").split():
        cells = line.split(",")
        if not shape.fullmatch(line) or not (day := parse_day(cells[0], None)):
            raise InputError(
                f"It starts like one of Lean's map or factor files, but {line[:60]!r} does not fit."
            )
        rows.append((day, cells[1:]))
    # Four numbers a row could be anything; a factor file ends at 1.
    if shape is _FACTOR_ROW and [cell.rstrip("0").rstrip(".") for cell in rows[-1][1][:2]] != ["1", "1"]:
        return []
    if len(rows) < (2 if shape is _MAP_ROW else 1) or any(a[0] > b[0] for a, b in pairwise(rows)):
        raise InputError("A Lean map or factor file has a first and a last row, with dates in order.")
    symbol, days = table.stem.upper(), [day for day, _ in rows if day < _STILL_LISTED] or [rows[0][0]]
    found: SideFile
    if shape is _MAP_ROW:
        found = TickerHistory(table.name, symbol, _ticker_spans(rows))
        shown = pl.DataFrame(found.spans, ["ticker", "first", "last"], orient="row")
    else:
        found = Factors(symbol, shown := _actions(rows))
    what = "a map file" if shape is _MAP_ROW else "a factor file"
    reading = Reading(
        name=table.name,
        vendor=LEAN,
        symbols=(symbol,),
        timeframe=Timeframe.D1,
        zone=MARKET.zone,
        basis=Basis.TRADED,
        basis_reason=what,
        rows=len(rows),
        first=days[0],
        last=days[-1],
        columns={name: name for name in shown.columns},
        left_out={},
        notes=(),
        market=MARKET,
        asset_class=None,
        preview=shown.head(),
        holds=TICKER_HISTORY if shape is _MAP_ROW else None,
    )
    return [reading, found]


def _ticker_spans(rows: list[tuple[date, list[str]]]) -> tuple[tuple[str, date, date | None], ...]:
    """Read a map file's rows. The first has the first day, and each later one a ticker's last day."""
    spans: list[tuple[str, date, date | None]] = []
    first = rows[0][0]
    for last, (ticker, *_) in rows[1:]:
        if spans and spans[-1][0] == ticker.upper():
            first = spans.pop()[1]
        if first <= last:
            spans.append((ticker.upper(), first, last if last < _STILL_LISTED else None))
        first = last + timedelta(days=1)
    return tuple(spans)


def _actions(rows: list[tuple[date, list[str]]]) -> pl.DataFrame:
    """Turn each change of factor into an action on the next trading day, since a row includes its date."""
    sessions, actions = calendars.days(MARKET).filter("trading")["date"], []
    try:
        numbers = [(day, [*map(float, cells), 0.0]) for day, cells in rows]
        for (day, (price, split, close, *_)), (_, (next_price, next_split, *_)) in pairwise(numbers):
            ex_date = sessions[int(sessions.search_sorted(day, "right"))]
            ratio, step = _simplest(next_split / split), price / next_price
            if ratio != 1:
                actions.append((ex_date, ActionKind.SPLIT.value, ratio))
            if step < 1 and close > 0:
                cash = _shortest(close * (1 - step) / ratio, close * _PRICE_ERROR / next_price / ratio)
                actions.append((ex_date, ActionKind.DIVIDEND.value, cash))
            elif step != 1:
                actions.append((ex_date, ActionKind.FACTOR.value, step))
    except (ValueError, ZeroDivisionError, IndexError):
        raise InputError("A factor is zero or no number, or its date lies beyond the calendar.") from None
    return pl.DataFrame(actions, ACTIONS, orient="row")


def _simplest(ratio: float) -> float:
    simple = float(Fraction(ratio).limit_denominator(50))
    return simple if abs(simple / ratio - 1) < _SPLIT_ERROR else ratio


def _shortest(cash: float, error: float) -> float:
    return next(
        (near for digits in range(2, 7) if abs((near := round(cash, digits)) - cash) <= error < cash), cash
    )
