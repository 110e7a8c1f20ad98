"""HTTP statuses and ccxt's exceptions, as causes with a next step."""

import re
from collections.abc import Mapping

from mdlake.providers.budget import retry_after
from mdlake.providers.contract import Cause, ProviderError
from mdlake.providers.libraries import incompatible

_REFUSALS = {
    401: "asks for a key that public prices should not need",
    403: "blocks this address or region",
    418: "has banned this address for a while, after too many requests",
    451: "does not serve this region",
}
_EXCERPT = 200


def failure(venue: str, cause: Cause, problem: str, wait: float | None = None) -> ProviderError:
    table = f"[providers.{venue}] in lake.toml"
    other = "coinbase" if venue == "kraken" else "kraken"
    advice = {
        Cause.TIMEOUT: f"Try again, or raise timeout_seconds under {table}.",
        Cause.RATE_LIMITED: f"Wait, or lower requests_per_second under {table}.",
        Cause.UNAVAILABLE: "Check the connection, or try again later.",
        Cause.BAD_REPLY: f"Try again later, and check any url under {table}.",
    }.get(cause, f'Use another exchange, for example with [routes] crypto = "{other}" in lake.toml.')
    return ProviderError(cause, f"{venue} {problem}. {advice}", wait)


def from_status(venue: str, status: int, headers: Mapping[str, str]) -> ProviderError | None:
    """The failure that a status stands for whatever the body says, if any."""
    if status in _REFUSALS:
        cause, problem = Cause.REFUSED, _REFUSALS[status]
    elif status == 429:
        cause, problem = Cause.RATE_LIMITED, "is getting too many requests"
    elif status == 408 or status >= 500:
        cause, problem = Cause.UNAVAILABLE, "has a server fault"
    else:
        return None
    return failure(venue, cause, f"{problem} (HTTP {status})", retry_after(headers))


def from_exception(venue: str, error: Exception, codes: Mapping[str, Cause]) -> ProviderError:
    """`codes` are patterns for the venue's error bodies that ccxt does not know or files wrongly."""
    import ccxt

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
