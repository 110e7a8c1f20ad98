"""The providers of one run. They stay open, so that its phases share connections, cookies and pauses."""

from collections.abc import Callable
from contextlib import ExitStack, closing
from datetime import datetime
from pathlib import Path

from mdlake.config import ProviderSettings
from mdlake.providers.budget import budget_of
from mdlake.providers.contract import Provider
from mdlake.providers.quota import Quota
from mdlake.providers.registry import provider_class


class ProviderPool:
    def __init__(self, folder: Path, clock: Callable[[], datetime]) -> None:
        """`folder` holds the files in which the lake remembers each provider's quota."""
        self._folder, self._clock = folder, clock
        self._open: dict[tuple[str, ProviderSettings], Provider] = {}
        self._exits = ExitStack()

    def open(self, name: str, settings: ProviderSettings) -> Provider:
        if (name, settings) not in self._open:
            provider = self._exits.enter_context(closing(provider_class(name)(settings)))
            budget_of(provider).quota = self.quota(name, settings)
            self._open[name, settings] = provider
        return self._open[name, settings]

    def quota(self, name: str, settings: ProviderSettings) -> Quota:
        """Read what the lake knows of a provider's quota now."""
        return Quota(self._folder, name, settings.url, self._clock)

    def close(self) -> None:
        self._open.clear()
        self._exits.close()
