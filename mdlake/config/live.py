"""Settings for live ticks."""

from mdlake.config.section import Section


class StreamSettings(Section, frozen=True):
    pass
