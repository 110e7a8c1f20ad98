"""What renames, merges and delistings have in common."""

from dataclasses import dataclass
from datetime import date, timedelta

import polars as pl

from mdlake.catalog import instruments
from mdlake.ledger.runs import SUCCEEDED, RunLog
from mdlake.model.arguments import as_date
from mdlake.model.calendars import FIRST_DAY
from mdlake.model.errors import UsageError
from mdlake.model.schemas import ID
from mdlake.store.transaction import Transaction

_AHEAD = timedelta(days=7)  # the next trading day may come after a long weekend


@dataclass(frozen=True)
class Change:
    symbol: str  # the instrument's symbol afterwards
    notes: tuple[str, ...]
    run: int | None = None  # if bars were moved


def effective_day(on: date | str, today: date) -> date:
    """Read the date of a rename or a delisting, and refuse one that cannot be right."""
    if not FIRST_DAY < (day := as_date(on) or date.min) <= today + _AHEAD:
        raise UsageError(f"Give a date between {FIRST_DAY} and a week from now, not {on}.")
    return day


def report_change(tx: Transaction, instrument_id: int, notes: list[str], run: int | None = None) -> Change:
    """Describe a change to the caller, and record it in the ledger if it belongs to a run."""
    symbol = str(instruments.row_of(tx, instrument_id)["symbol"])
    if run:
        item = {"symbol": symbol, "status": SUCCEEDED, "timeframe": "1d", "reason": " ".join(notes)}
        RunLog(tx, run).record(pl.DataFrame({ID: pl.Series([instrument_id], dtype=pl.Int32), **item}))
    return Change(symbol, tuple(notes), run)
