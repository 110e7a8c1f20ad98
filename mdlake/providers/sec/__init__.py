"""The SEC's EDGAR system: US companies' statements, earnings dates and industries. It has no bars."""

from mdlake.providers.sec.provider import Sec

__all__ = ["Sec"]
