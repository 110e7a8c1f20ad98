"""Running a rename, a merge or a delisting that the user asks for."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import date, timedelta

import polars as pl

from mdlake.catalog import instruments, renames
from mdlake.ledger.runs import SUCCEEDED
from mdlake.model.arguments import as_date
from mdlake.model.calendars import FIRST_DAY
from mdlake.model.errors import UsageError
from mdlake.model.schemas import ID
from mdlake.pipeline import Context
from mdlake.pipeline.commit import Commit
from mdlake.pipeline.run import Kind, start_run

_AHEAD = timedelta(days=7)  # the next trading day may come after a long weekend


@dataclass(frozen=True)
class Change:
    symbol: str  # the instrument's symbol afterwards
    notes: tuple[str, ...]
    run: int


def effective_day(on: date | str, today: date) -> date:
    """Read the date of a rename or a delisting, and refuse one that cannot be right."""
    if not FIRST_DAY < (day := as_date(on) or date.min) <= today + _AHEAD:
        raise UsageError(f"Give a date between {FIRST_DAY} and a week from now, not {on}.")
    return day


def make_change(
    context: Context, command: str, instrument_id: int, step: Callable[[Commit], list[str]]
) -> Change:
    """Take a `step` as a run of its own, and record the notes that it returns in the ledger."""
    with start_run(context, command, Kind.EDIT) as run, run.last_commit() as commit:
        notes = step(commit)
        symbol = str(instruments.row_of(commit.tx, instrument_id)["symbol"])
        item = {"symbol": symbol, "status": SUCCEEDED, "timeframe": "1d", "reason": " ".join(notes) or None}
        commit.log.record(pl.DataFrame({ID: pl.Series([instrument_id], dtype=pl.Int32), **item}))
    return Change(symbol, tuple(notes), run.number)


def rename(context: Context, instrument_id: int, new: str, day: date) -> Change:
    return make_change(
        context, "rename", instrument_id, lambda commit: renames.rename(commit.tx, instrument_id, new, day)
    )
