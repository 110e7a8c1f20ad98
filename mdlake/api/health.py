"""Whether the data can be trusted: status and gaps."""

from mdlake.api.base import Base


class Health(Base):
    pass
