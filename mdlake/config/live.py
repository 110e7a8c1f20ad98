"""Settings for live ticks."""

from typing import Annotated

from msgspec import Meta

from mdlake.config.section import Positive, PositiveSeconds, Seconds, Section


class StreamSettings(Section, frozen=True):
    symbols: tuple[str, ...] = ()  # empty means every active crypto pair
    depth: bool = False
    redundant: bool = False  # two connections for each instrument
    fill_hours: Annotated[float, Meta(ge=0, le=36_500 * 24)] = 24  # a longer hole is recorded and not fetched
    buffer_mb: Positive = 64
    replay_seconds: Seconds = 60
    commit_seconds: PositiveSeconds = 1
    compact_seconds: PositiveSeconds = 60
    quiet_seconds: PositiveSeconds = 30  # no shorter silence is an incident
    drift_seconds: PositiveSeconds = 60
    drift_share: Annotated[float, Meta(gt=0, lt=1)] = 0.05
    skew_seconds: PositiveSeconds = 1
