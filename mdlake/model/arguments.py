"""Arguments as users pass them."""

from collections.abc import Iterable
from datetime import date, datetime

from mdlake.model.errors import UsageError

Day = date | str | None
Symbols = str | Iterable[str] | None


def as_date(day: Day) -> date | None:
    if isinstance(day, datetime):
        return day.date()
    if day is None or isinstance(day, date):
        return day
    try:
        return date.fromisoformat(day.strip())
    except (ValueError, AttributeError):
        raise UsageError(f"{day!r} is not a date. Write it like 2024-03-01.") from None


def as_list(names: str | Iterable[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def as_moment(when: date | str) -> date | datetime:
    """A date, or a time of day with or without its zone."""
    if isinstance(when, date):
        return when
    try:
        return datetime.fromisoformat(when.strip()) if ":" in when else date.fromisoformat(when.strip())
    except ValueError:
        raise UsageError(
            f"{when!r} is not a date or time. Write it like 2024-03-01 or '2024-03-01 09:30'."
        ) from None
