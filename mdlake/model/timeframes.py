"""The timeframes of bars, from one minute to one week."""

from datetime import timedelta
from enum import StrEnum

from mdlake.model.errors import UsageError

MONTHLY = "1mo"  # only a chart has monthly bars, which it builds from daily ones
_UNITS = {"m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


class Timeframe(StrEnum):
    M1 = "1m"
    M5 = "5m"
    M15 = "15m"
    M30 = "30m"
    H1 = "1h"
    H4 = "4h"
    D1 = "1d"
    W1 = "1w"

    @classmethod
    def _missing_(cls, value: object) -> None:
        raise UsageError(f"There is no timeframe {value!r}. Use one of {', '.join(cls)}.")

    @property
    def length(self) -> timedelta:
        return timedelta(**{_UNITS[self[-1]]: int(self[:-1])})

    @property
    def intraday(self) -> bool:
        return self[-1] in "mh"

    @property
    def key(self) -> str:
        """Name the column that tells one instrument's bars apart."""
        return "ts" if self.intraday else "date"

    @property
    def time_columns(self) -> list[str]:
        return ["date", "ts"] if self.intraday else ["date"]
