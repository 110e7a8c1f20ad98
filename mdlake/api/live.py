"""Live feeds and their monitors."""

from mdlake.api.base import Base
from mdlake.live.status import LiveStatus, read_live_status


class Live(Base):
    def live_status(self) -> LiveStatus:
        """What `mdlake stream` is doing, in whichever process it runs. Cheap enough to call each second."""
        return read_live_status(self._store.snapshot())
