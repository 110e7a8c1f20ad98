"""Call Yahoo's chart and quoteSummary services, and turn their failures into `ProviderError`.

Calls go through yfinance's own HTTP session, which imitates a browser and keeps Yahoo's cookie and crumb (an
access token). yfinance keeps up with Yahoo's changes, so mdlake replaces none of that. It uses only
`new_session`, `YfData` and `YfData.get`, and wraps the session's `request`. The wrapper sends everything to a
mirror if one is set, and keeps yfinance from spending the quota on requests that cannot help.
"""

import logging
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from time import monotonic
from typing import Any
from urllib.parse import quote, urlsplit

from mdlake.config import ProviderSettings
from mdlake.providers.contract import Cause, ProviderError, incompatible
from mdlake.providers.rate_limit import retry_after

_COOKIE_PAGES = ("/", "/consent")  # their status says nothing: the cookie comes with a 404
_NEW_CRUMB_HELPS = (401, 403)
_PROBE = "mdlake:probe"  # not an address that could be called

_calling = threading.local()  # its `path` is what this thread has asked yfinance for, if anything
_sessions: dict[str | None, "Session"] = {}
_users: Counter[str | None] = Counter()
_opening = threading.RLock()  # reentrant, as garbage collection may release an unclosed client at any time
# mdlake reports failures itself, once. yfinance would print a warning for every symbol.
logging.getLogger("yfinance").addFilter(lambda _: not getattr(_calling, "path", None))

_HOST = "https://query2.finance.yahoo.com"
# Yahoo changes what it expects of a browser, and only the newest yfinance follows.
_UPGRADE = "If this goes on, `pip install --upgrade yfinance` often fixes it."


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
        """Return the status and body of a reply. Raise for a failure that is not about this symbol."""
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
        # Match by name, since each HTTP library that yfinance may choose has a class of its own.
        if any("Timeout" in kind.__name__ for kind in type(error).__mro__):
            message = f"Yahoo did not answer in {self._settings.timeout_seconds:g} s. Run again later."
            return ProviderError(Cause.TIMEOUT, message)
        reason = str(error).partition(" See https://")[0]
        message = f"Yahoo cannot be reached. Check the network and run again. ({reason})"
        return ProviderError(Cause.UNAVAILABLE, message)

    def _sit_out_pause(self) -> None:
        """Wait out a pause that Yahoo asked of another thread, since one page can take several calls."""
        while (wait := self._paused_until - monotonic()) > 0:
            if wait > self._settings.max_wait_seconds or self._closing.wait(wait):
                raise _rate_limit(wait)


def _rate_limit(wait: float | None) -> ProviderError:
    message = f"Yahoo is limiting requests (HTTP 429). Run again later. {_UPGRADE}"
    return ProviderError(Cause.RATE_LIMITED, message, wait)


@contextmanager
def shared_session(mirror: str | None) -> Iterator["Session"]:
    """Share one session for each host. It keeps its cookie and crumb until its last user is done."""
    with _opening:
        session = _sessions[mirror] = _sessions.get(mirror) or Session(mirror)
        _users[mirror] += 1
    try:
        yield session
    finally:
        with _opening:
            _users[mirror] -= 1
            if not _users[mirror]:
                _sessions.pop(mirror).close()


class Session:
    def __init__(self, mirror: str | None) -> None:
        try:
            from yfinance.data import YfData, new_session

            http = new_session()
            http.request = _Requests(http.request, http.cookies, mirror)
            # Calling the class would give yfinance's one instance, which the user's own code may be using.
            self._data = type.__call__(YfData, session=http)
            wrapped = any(part is http for part in vars(self._data).values()) and http.get(_PROBE) is _PROBE
        except Exception as error:
            raise incompatible("yfinance", error) from error
        if not wrapped:  # a mirror would be bypassed
            raise incompatible("yfinance", "it does not use the session that it is given")
        # These keep the cookie off the disk. If yfinance drops them, it merely uses its own cache.
        self._data._load_cookie_curlCffi = self._data._save_cookie_curlCffi = lambda: False
        self.close: Callable[[], None] = http.close

    def get(self, url: str, query: Mapping[str, str | int], timeout: float) -> Any:
        """Return the response, whatever its status. Raise `OSError` for a network error."""
        _calling.path = urlsplit(url).path
        try:
            return self._data.get(url, params=dict(query), timeout=timeout)
        except _Rejected as rejection:
            return rejection.args[0]
        except (AttributeError, TypeError) as error:
            raise incompatible("yfinance", error) from error
        finally:
            _calling.path = None


class _Rejected(Exception):
    """An error response on its way past yfinance, which would get a new crumb and repeat the call."""


class _Requests:
    """A replacement for the session's `request`, which also sees the requests for the cookie and crumb."""

    def __init__(self, send: Callable[..., Any], cookies: Any, mirror: str | None) -> None:
        self._send, self._cookies, self._mirror = send, cookies, mirror
        # The outcome of each request for a cookie or crumb, and how many cookies there were after it.
        self._outcomes: dict[str, tuple[Any, int]] = {}

    def __call__(self, method: str, url: str, **options: Any) -> Any:
        if url == _PROBE:
            return _PROBE
        path = urlsplit(url).path or "/"
        if self._mirror:
            url = self._mirror.rstrip("/") + path
            options["allow_redirects"] = False  # a redirect could lead off the mirror
        if path != getattr(_calling, "path", None):
            return self._once(path, lambda: self._send(method, url, **options))
        response = self._send(method, url, **options)
        if response.status_code in _NEW_CRUMB_HELPS:
            self._outcomes.clear()
        elif response.status_code >= 400:
            raise _Rejected(response)
        return response

    def _once(self, path: str, send: Callable[[], Any]) -> Any:
        """Send a request for a cookie or crumb, but do not repeat a cookie request or a failed one.

        yfinance would repeat them before every chart, although charts are served without either. They are
        sent again only after Yahoo rejects the crumb.
        """
        outcome, cookies = self._outcomes.get(path, (None, 0))
        if outcome is None or len(self._cookies) < cookies:
            try:
                outcome = send()
                if path not in _COOKIE_PAGES:
                    if outcome.status_code < 400:
                        return outcome
                    # Otherwise yfinance would take the text of the error for a crumb.
                    outcome = ConnectionError(f"HTTP {outcome.status_code}")
            except OSError as error:
                outcome = error
            self._outcomes[path] = outcome, len(self._cookies)
        if isinstance(outcome, OSError):
            raise outcome.with_traceback(None)
        return outcome
