"""Explanations, studies and pairs."""

from mdlake.api.base import Base


class Studies(Base):
    pass
