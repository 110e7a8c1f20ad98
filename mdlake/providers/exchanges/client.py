"""Making a ccxt client, for REST or for WebSockets."""

import re
from collections.abc import Mapping
from typing import Any

from mdlake.config import ProviderSettings

_ORIGIN = re.compile(r"^(http|ws)s?://[^/]+")


def make_client(kind: Any, settings: ProviderSettings) -> Any:
    """A spot-only client of a class from `ccxt` or `ccxt.pro`. Pacing is left to the caller."""
    client = kind(
        {
            "enableRateLimit": False,
            "timeout": settings.timeout_seconds * 1000,
            "options": {"defaultType": "spot", "fetchMarkets": {"types": ["spot"]}},
        }
    )
    if settings.url:
        client.urls["api"] = _redirect(client.urls["api"], settings.url.rstrip("/"))
    return client


def _redirect(urls: Any, origin: str) -> Any:
    """The nested table of addresses, moved to `origin`. A WebSocket address stays one."""
    if isinstance(urls, Mapping):
        return {name: _redirect(entry, origin) for name, entry in urls.items()}
    return _ORIGIN.sub(lambda match: match[1] + origin.removeprefix("http"), urls)
