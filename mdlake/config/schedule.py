"""Settings for the scheduler and events."""

from typing import Annotated

from msgspec import Meta

from mdlake.config.section import Positive, Section

Minutes = Annotated[int, Meta(ge=0, le=1440)]


class ScheduleSettings(Section, frozen=True):
    # 0 turns each of these three off.
    crypto_minutes: Minutes = 5
    equity_minutes: Minutes = 60
    scan_minutes: Minutes = 15

    delay_seconds: Annotated[int, Meta(ge=0, le=3600)] = 20  # from a bar's close until it is asked for
    after_close_minutes: Minutes = 45
    retry_minutes: Minutes = 15  # after a refresh that failed outright; 0 means no retry
    overdue_minutes: Minutes = 120  # a series this far behind has a gap, and is not just waiting for its job

    pairs: tuple[tuple[str, str], ...] = ()
    pair_threshold: Positive = 2  # standard deviations of the spread
    pair_bars: Annotated[int, Meta(ge=30, le=5_000)] = 252
