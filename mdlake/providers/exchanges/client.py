"""Making a ccxt client, for REST or for WebSockets."""

import re
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any
from urllib.parse import urlsplit

from mdlake.config import ProviderSettings
from mdlake.providers.exchanges.failures import from_status
from mdlake.providers.libraries import incompatible

_ORIGIN = re.compile(r"^(http|ws)s?://[^/]+")
# Binance's usual hosts refuse the US. Its documentation sends clients that need only market data to these.
DEFAULT_HOSTS = {"binance": ("https://data-api.binance.vision", "wss://data-stream.binance.vision")}


def make_client(venue: str, kind: Any, settings: ProviderSettings) -> Any:
    """A spot-only client of a class from `ccxt` or `ccxt.pro`. Pacing is left to the caller."""
    hosts = _hosts(venue, settings)
    scheme = urlsplit(hosts[0]).scheme if hosts else "https"
    client = kind(
        {
            "enableRateLimit": False,
            f"{scheme}_proxy_callback": lambda address, *_: proxy_for(address),
            "timeout": settings.timeout_seconds * 1000,
            "options": {"defaultType": "spot", "fetchMarkets": {"types": ["spot"]}},
        }
    )
    # Setting a hook that ccxt no longer has would raise nothing, and bypass the proxy or hide a status.
    for hook in ("on_rest_response", f"{scheme}_proxy_callback"):
        if not hasattr(type(client), hook):
            raise incompatible("ccxt", f"its client has no {hook}")
    if "api" not in client.urls:
        raise incompatible("ccxt", "its client has no table of addresses")
    client.on_rest_response = partial(_checked_body, venue)
    if hosts:
        client.urls["api"] = _redirect(client.urls["api"], *hosts)
    return client


def proxy_for(address: str) -> str | None:
    """The user's proxy. ccxt's `trust_env` would miss it for WebSockets, and send the passwords in .netrc."""
    from urllib.request import getproxies, proxy_bypass

    target = urlsplit(address)
    proxy = getproxies().get(target.scheme.replace("ws", "http"))
    return proxy if proxy and not proxy_bypass(target.netloc) else None


def by_symbol(markets: Iterable[Any]) -> dict[str, Any]:
    """Of two pairs with one name, the live one wins."""
    return {market["symbol"]: market for market in sorted(markets, key=lambda market: bool(market["active"]))}


def _checked_body(
    venue: str, status: int, _reason: str, _url: str, _method: str, headers: Any, body: str, *_request: Any
) -> str:
    """Runs inside each call. ccxt's exceptions carry no status, and threads share its last headers."""
    if error := from_status(venue, status, headers):
        raise error
    return body.strip()


def _hosts(venue: str, settings: ProviderSettings) -> tuple[str, str] | None:
    """Return the origins for REST and for WebSockets, or None to keep ccxt's."""
    url, default = (settings.url or "").rstrip("/"), DEFAULT_HOSTS.get(venue)
    # A `url` that names the default REST host is no mirror, and serves no streams.
    if not url or (default and url == default[0]):
        return default
    return url, "ws" + url.removeprefix("http")


def _redirect(urls: Any, rest: str, socket: str) -> Any:
    """Move a nested table of addresses to other origins."""
    if isinstance(urls, Mapping):
        return {name: _redirect(entry, rest, socket) for name, entry in urls.items()}
    return _ORIGIN.sub(lambda match: socket if match[1] == "ws" else rest, urls)
