"""How a studied trade ended."""

from enum import StrEnum

import polars as pl


class Status(StrEnum):
    # These four have a return, and count in every statistic.
    COMPLETE = "complete"
    LATE_EXIT = "late exit"  # the exit day has no bar, so it left at the next close
    DELISTED = "delisted"  # it left at the last close
    STOPPED = "stopped"  # likewise: the bars end, though no delisting is recorded

    PENDING = "pending"  # the exit day has not come
    NO_ENTRY = "no entry"  # the session after the signal has no bar, or no open above zero


STATUS = pl.Enum([status.value for status in Status])
