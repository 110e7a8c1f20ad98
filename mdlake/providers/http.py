"""HTTP through httpx, for providers that have no client library of their own."""

from collections.abc import Mapping
from dataclasses import dataclass
from threading import Lock
from typing import TYPE_CHECKING, Any

from mdlake.config import ProviderSettings
from mdlake.providers.contract import Cause, ProviderError
from mdlake.providers.rate_limit import await_turn, retry_after

if TYPE_CHECKING:
    import httpx

_MB = 2**20


@dataclass(frozen=True)
class Reply:
    status: int
    headers: Mapping[str, str]
    body: bytes


class Http:
    """An HTTP client for `origin`, or for the `url` in the settings.

    Threads may share it, and it follows no redirects.
    """

    def __init__(self, name: str, origin: str, settings: ProviderSettings, largest_mb: int = 256) -> None:
        self._name, self._origin = name, (settings.url or origin).rstrip("/")
        self._timeout, self._largest_mb = settings.timeout_seconds, largest_mb
        self._lock = Lock()
        self._client: httpx.Client | None = None

    def call(self, method: str, path: str, *, patience: float = 1, **options: Any) -> Reply:
        """Send a request. Raise `ProviderError` for a network error, a server error or a rate limit.

        `patience` multiplies the timeout, and `options` are passed to httpx.
        """
        return self.check(self.send(method, path, patience=patience, **options))

    def send(self, method: str, path: str, *, patience: float = 1, **options: Any) -> Reply:
        """Send a request as `call` does, but return the reply whatever its status."""
        import httpx

        with self._lock:
            client = self._client = self._client or httpx.Client()
        timeout = self._timeout * patience
        await_turn()
        try:
            with client.stream(method, self._origin + path, timeout=timeout, **options) as response:
                return Reply(response.status_code, response.headers, self._read(response))
        except httpx.TimeoutException:
            problem = f"did not answer in {timeout:g} s. Try again, or raise timeout_seconds"
            raise self._failure(Cause.TIMEOUT, problem) from None
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            problem = f"cannot be reached ({type(error).__name__}). Check the network, and any url"
            raise self._failure(Cause.UNAVAILABLE, problem) from None

    def check(self, reply: Reply) -> Reply:
        """Return the reply, unless it is a server error or a rate limit."""
        if reply.status == 429:
            problem = "is getting too many requests (HTTP 429). Wait, or lower requests_per_second"
            raise self._failure(Cause.RATE_LIMITED, problem, retry_after(reply.headers))
        if reply.status == 408 or reply.status >= 500:
            message = f"{self._name} has a server fault (HTTP {reply.status}). Try again later."
            raise ProviderError(Cause.UNAVAILABLE, message, retry_after(reply.headers))
        return reply

    def unreadable(self, problem: str) -> ProviderError:
        """Return the error for a reply that cannot be used."""
        return self._failure(Cause.BAD_REPLY, f"{problem}. Try again later, and check any url")

    def close(self) -> None:
        if self._client is not None:
            self._client.close()
            self._client = None

    def _read(self, response: "httpx.Response") -> bytes:
        pieces, size = [], 0
        for piece in response.iter_bytes():
            pieces.append(piece)
            size += len(piece)
            if size > self._largest_mb * _MB:
                raise self.unreadable(f"sent more than {self._largest_mb} MB")
        return b"".join(pieces)

    def _failure(self, cause: Cause, problem: str, wait: float | None = None) -> ProviderError:
        return ProviderError(
            cause, f"{self._name} {problem} under [providers.{self._name}] in lake.toml.", wait
        )
