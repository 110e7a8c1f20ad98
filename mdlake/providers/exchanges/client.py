"""Create ccxt clients for REST and WebSockets, and turn their failures into `ProviderError`."""

import re
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any
from urllib.parse import urlsplit

from mdlake.config import ProviderSettings
from mdlake.providers.contract import Cause, ProviderError, incompatible
from mdlake.providers.rate_limit import retry_after

_REFUSALS = {
    401: "asks for a key that public prices should not need",
    403: "blocks this address or region",
    418: "has banned this address for a while, after too many requests",
    451: "does not serve this region",
}
_EXCERPT = 200

_ORIGIN = re.compile(r"^(http|ws)s?://[^/]+")
# Binance's usual hosts refuse the US. Its documentation sends clients that need only market data to these.
DEFAULT_HOSTS = {"binance": ("https://data-api.binance.vision", "wss://data-stream.binance.vision")}


def make_client(venue: str, kind: Any, settings: ProviderSettings) -> Any:
    """Create a spot-only client from a class of `ccxt` or `ccxt.pro`. The caller limits the rate."""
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
    """Return the user's proxy for an address, if any.

    ccxt's own `trust_env` would miss the proxy for WebSockets, and would send the passwords in .netrc.
    """
    from urllib.request import getproxies, proxy_bypass

    target = urlsplit(address)
    proxy = getproxies().get(target.scheme.replace("ws", "http"))
    return proxy if proxy and not proxy_bypass(target.netloc) else None


def by_symbol(markets: Iterable[Any]) -> dict[str, Any]:
    """Index markets by symbol. If two have the same symbol, keep the active one."""
    return {market["symbol"]: market for market in sorted(markets, key=lambda market: bool(market["active"]))}


def _checked_body(
    venue: str, status: int, _reason: str, _url: str, _method: str, headers: Any, body: str, *_request: Any
) -> str:
    """Raise for a failing HTTP status, from inside ccxt's call.

    The status cannot be read afterwards: ccxt's exceptions lack it, and threads share its last headers.
    """
    if error := from_status(venue, status, headers):
        raise error
    return body.strip()


def _hosts(venue: str, settings: ProviderSettings) -> tuple[str, str] | None:
    """Return the origins for REST and for WebSockets, or None to keep ccxt's."""
    url, default = (settings.url or "").rstrip("/"), DEFAULT_HOSTS.get(venue)
    # A `url` that names the default REST host is not a mirror, and that host serves no streams.
    if not url or (default and url == default[0]):
        return default
    return url, "ws" + url.removeprefix("http")


def _redirect(urls: Any, rest: str, socket: str) -> Any:
    """Move a nested table of addresses to other origins."""
    if isinstance(urls, Mapping):
        return {name: _redirect(entry, rest, socket) for name, entry in urls.items()}
    return _ORIGIN.sub(lambda match: socket if match[1] == "ws" else rest, urls)


def from_exception(venue: str, error: Exception, codes: Mapping[str, Cause]) -> ProviderError:
    """Translate an exception from a ccxt call.

    `codes` has patterns for the venue's error bodies that ccxt does not know or classifies wrongly.
    """
    import ccxt

    if isinstance(error, ProviderError):
        return error
    if isinstance(error, AttributeError) and (error.obj is ccxt or isinstance(error.obj, ccxt.Exchange)):
        return incompatible("ccxt", error)
    if not isinstance(error, ccxt.BaseError):
        return failure(venue, Cause.BAD_REPLY, "sent a reply that cannot be read")
    if isinstance(error, ccxt.RequestTimeout):
        return failure(venue, Cause.TIMEOUT, "did not answer in time")
    response = getattr(error.__context__, "response", None)
    if response is None and isinstance(error.__cause__, OSError):
        return failure(venue, Cause.UNAVAILABLE, f"cannot be reached ({type(error.__cause__).__name__})")
    if response is None:  # an error inside a 200; ccxt puts its own name for the venue first
        said, unclear = str(error).partition(" ")[2], Cause.UNAVAILABLE
    else:  # ccxt calls any 400 or 404 a network fault
        said, unclear = f"HTTP {response.status_code} {response.text}".strip(), Cause.BAD_REPLY
    kinds = [
        (ccxt.BadSymbol, Cause.UNKNOWN_SYMBOL),
        (ccxt.RateLimitExceeded | ccxt.DDoSProtection, Cause.RATE_LIMITED),
        (ccxt.RestrictedLocation | ccxt.AuthenticationError, Cause.REFUSED),
        (ccxt.NetworkError, unclear),
    ]
    causes = [cause for code, cause in codes.items() if re.search(code, said)]
    causes += [cause for kind, cause in kinds if isinstance(error, kind)]
    return failure(venue, next(iter(causes), Cause.BAD_REPLY), f"answered {said[:_EXCERPT]!r}")


def from_status(venue: str, status: int, headers: Mapping[str, str]) -> ProviderError | None:
    """Return the error that an HTTP status means whatever the body says, if any."""
    if status in _REFUSALS:
        cause, problem = Cause.REFUSED, _REFUSALS[status]
    elif status == 429:
        cause, problem = Cause.RATE_LIMITED, "is getting too many requests"
    elif status == 408 or status >= 500:
        cause, problem = Cause.UNAVAILABLE, "has a server fault"
    else:
        return None
    return failure(venue, cause, f"{problem} (HTTP {status})", retry_after(headers))


def failure(venue: str, cause: Cause, problem: str, wait: float | None = None) -> ProviderError:
    """Return an error that states the problem and the next step."""
    table = f"[providers.{venue}] in lake.toml"
    other = "coinbase" if venue == "kraken" else "kraken"
    advice = {
        Cause.TIMEOUT: f"Try again, or raise timeout_seconds under {table}.",
        Cause.RATE_LIMITED: f"Wait, or lower requests_per_second under {table}.",
        Cause.UNAVAILABLE: "Check the connection, or try again later.",
        Cause.BAD_REPLY: f"Try again later, and check any url under {table}.",
    }.get(cause, f'Use another exchange, for example with [routes] crypto = "{other}" in lake.toml.')
    return ProviderError(cause, f"{venue} {problem}. {advice}", wait)
