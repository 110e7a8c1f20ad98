"""Yahoo's chart and quoteSummary services, with their failures as causes."""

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
from mdlake.providers.request_queue import retry_after

# yfinance's own HTTP session, with its browser imitation, its cookie and its crumb.
#
# yfinance keeps up with Yahoo's changes, so mdlake replaces none of that. It needs only
# `new_session`, `YfData`
# and its `get`, and it wraps the session's `request`. The wrapper sends everything to a mirror if one is set,
# and keeps yfinance from spending the quota on requests that cannot help.


_COOKIE_PAGES = ("/", "/consent")  # their status says nothing: the cookie comes with a 404
_NEW_CRUMB_HELPS = (401, 403)
_PROBE = "mdlake:probe"  # not an address that could be called

_calling = threading.local()  # its `path` is what this thread has asked yfinance for, if anything
_sessions: dict[str | None, "Session"] = {}
_holders: Counter[str | None] = Counter()
_opening = threading.RLock()  # a client that was never closed lets go whenever it is collected
# mdlake reports failures itself, once. yfinance would print a warning for every symbol.
logging.getLogger("yfinance").addFilter(lambda _: not getattr(_calling, "path", None))


@contextmanager
def shared_session(mirror: str | None) -> Iterator["Session"]:
    """Hold the session for a host. It keeps its cookie and crumb until its last holder lets go."""
    with _opening:
        session = _sessions[mirror] = _sessions.get(mirror) or Session(mirror)
        _holders[mirror] += 1
    try:
        yield session
    finally:
        with _opening:
            _holders[mirror] -= 1
            if not _holders[mirror]:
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
        # These keep the cookie off the disk. If yfinance drops them, its own cache is used, and no more.
        self._data._load_cookie_curlCffi = self._data._save_cookie_curlCffi = lambda: False
        self.close: Callable[[], None] = http.close

    def get(self, url: str, query: Mapping[str, str | int], timeout: float) -> Any:
        """Return the response, whatever its status. A network fault is an `OSError`."""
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
    """Carries an error response past yfinance, which would fetch a new crumb and repeat the call at once."""


class _Requests:
    """Stands in for the session's `request`, so that those for the cookie and the crumb pass here too."""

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
        """Ask for a cookie, or for a crumb that was refused, only once until Yahoo objects to the crumb.

        yfinance would ask before every chart, and charts are served without either.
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
