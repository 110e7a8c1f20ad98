"""Settings for live ticks."""

from typing import Annotated

from msgspec import Meta

from mdlake.config.section import NotNegative, Positive, Section


class StreamSettings(Section, frozen=True):
    symbols: tuple[str, ...] = ()  # empty means every active crypto pair
    depth: bool = False
    redundant: bool = False  # two connections for each instrument
    fill_hours: NotNegative = 24  # a longer hole is recorded and not fetched
    buffer_mb: Positive = 64
    replay_seconds: NotNegative = 60
    commit_seconds: Positive = 1
    compact_seconds: Positive = 60
    quiet_seconds: Positive = 30  # no shorter silence is an incident
    drift_seconds: Positive = 60
    drift_share: Annotated[float, Meta(gt=0, lt=1)] = 0.05
    skew_seconds: Positive = 1
