"""Settings for the scheduler and events."""

from mdlake.config.section import Section


class ScheduleSettings(Section, frozen=True):
    pass
