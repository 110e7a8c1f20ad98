"""Read dates, paths and lists in the forms in which users pass them."""

import os
from collections.abc import Iterable
from datetime import date, datetime
from pathlib import Path

from mdlake.model.errors import UsageError

Day = date | str | None
Symbols = str | Iterable[str] | None
MOST_ROWS = 2**31 - 1
_FIRST_YEAR, _LAST_YEAR = 1800, 2199


def as_date(day: Day) -> date | None:
    if isinstance(day, datetime):
        return day.date()
    if day is None or isinstance(day, date):
        return day
    try:
        return date.fromisoformat(day.strip())
    except (ValueError, AttributeError):
        raise UsageError(f"{day!r} is not a date. Write it like 2024-03-01.") from None


def as_stored_date(day: Day) -> date | None:
    """Read a date that the lake is to store, which must be in a plausible range."""
    found = as_date(day)
    if found and not _FIRST_YEAR <= found.year <= _LAST_YEAR:
        raise UsageError(f"{found} is out of range. Give a date in the years {_FIRST_YEAR} to {_LAST_YEAR}.")
    return found


def as_stored_span(start: Day, end: Day) -> tuple[date | None, date | None]:
    """Read a first and a last day to keep. Other systems write an open end as 0001-01-01 or 9999-12-31."""
    first, last = as_date(start), as_date(end)
    return as_stored_date(None if first == date.min else first), as_stored_date(
        None if last == date.max else last
    )


def as_path(given: str | os.PathLike[str]) -> Path:
    """Return the absolute path of a lake, or of something to write."""
    try:
        path = Path(given).expanduser().resolve()
        str(path).encode()
    except UnicodeEncodeError:
        problem = "it is not valid UTF-8, which the Parquet readers need"
    except (OSError, RuntimeError, ValueError) as error:
        problem = str(error).rstrip(".")
    else:
        return path
    raise UsageError(f"The path {os.fspath(given)!r} cannot be used: {problem}. Choose another.")


def as_list(names: str | Iterable[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def as_moment(when: date | str) -> date | datetime:
    """Read a date, or a date and time with or without a zone."""
    if isinstance(when, date):
        return when
    try:
        return datetime.fromisoformat(when.strip()) if ":" in when else date.fromisoformat(when.strip())
    except ValueError:
        raise UsageError(
            f"{when!r} is not a date or time. Write it like 2024-03-01 or '2024-03-01 09:30'."
        ) from None
