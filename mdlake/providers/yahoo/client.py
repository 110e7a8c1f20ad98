"""Yahoo's chart and quoteSummary services, with their failures as causes."""

import threading
from contextlib import ExitStack
from time import monotonic
from urllib.parse import quote

from mdlake.config import ProviderSettings
from mdlake.providers.budget import retry_after
from mdlake.providers.contract import Cause, ProviderError
from mdlake.providers.yahoo.session import shared_session

_HOST = "https://query2.finance.yahoo.com"
# Yahoo changes what it expects of a browser, and only the newest yfinance follows.
_UPGRADE = "If this goes on, `pip install --upgrade yfinance` often cures it."


class Client:
    def __init__(self, settings: ProviderSettings) -> None:
        self._settings = settings
        self._exits = ExitStack()
        self._session = self._exits.enter_context(shared_session(settings.url))
        self._paused_until = 0.0
        self._closing = threading.Event()

    def chart(self, symbol: str, query: dict[str, str | int]) -> tuple[int, bytes]:
        return self._get("/v8/finance/chart/", symbol, query)

    def summary(self, symbol: str, modules: str) -> tuple[int, bytes]:
        return self._get("/v10/finance/quoteSummary/", symbol, {"modules": modules, "formatted": "false"})

    def close(self) -> None:
        self._closing.set()
        self._exits.close()

    def _get(self, path: str, symbol: str, query: dict[str, str | int]) -> tuple[int, bytes]:
        """Return the status and body of a reply that is about this symbol, not about Yahoo or us."""
        self._sit_out_pause()
        try:
            response = self._session.get(
                _HOST + path + quote(symbol, safe=""), query, self._settings.timeout_seconds
            )
        except OSError as error:
            raise self._network_fault(error) from None
        status, wait = response.status_code, retry_after(response.headers)
        if status == 429:
            self._paused_until = max(self._paused_until, monotonic() + (wait or 0))
            raise _rate_limit(wait)
        if status == 401:  # "Invalid Crumb" comes and goes, even with a new crumb
            message = f"Yahoo did not accept this client's crumb (HTTP 401). Run again later. {_UPGRADE}"
            raise ProviderError(Cause.UNAVAILABLE, message)
        if status in (403, 451, 999):
            raise ProviderError(
                Cause.REFUSED,
                f"Yahoo refuses this client (HTTP {status}). Run again later or from another network, "
                f"or set url under [providers.yahoo] in lake.toml to a mirror. {_UPGRADE}",
            )
        if status >= 500 or status == 408:
            message = f"Yahoo could not serve {symbol} (HTTP {status}). Run again later."
            raise ProviderError(Cause.UNAVAILABLE, message, wait)
        return status, response.content

    def _network_fault(self, error: OSError) -> ProviderError:
        # By name, since each HTTP library that yfinance may choose has a class of its own.
        if any("Timeout" in kind.__name__ for kind in type(error).__mro__):
            message = f"Yahoo did not answer in {self._settings.timeout_seconds:g} s. Run again later."
            return ProviderError(Cause.TIMEOUT, message)
        reason = str(error).partition(" See https://")[0]
        message = f"Yahoo cannot be reached. Check the network and run again. ({reason})"
        return ProviderError(Cause.UNAVAILABLE, message)

    def _sit_out_pause(self) -> None:
        """A page can take several calls, and another thread may be told to wait between them."""
        while (wait := self._paused_until - monotonic()) > 0:
            if wait > self._settings.max_wait_seconds or self._closing.wait(wait):
                raise _rate_limit(wait)


def _rate_limit(wait: float | None) -> ProviderError:
    message = f"Yahoo is limiting requests (HTTP 429). Run again later. {_UPGRADE}"
    return ProviderError(Cause.RATE_LIMITED, message, wait)
