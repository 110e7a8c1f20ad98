"""Downloading lists of instruments. Their providers serve no bars, and take the usual settings."""

import time
from contextlib import closing
from datetime import date
from functools import partial

from mdlake.config import ProviderSettings
from mdlake.model.errors import UsageError, suggest
from mdlake.providers.contract import Cause, ProviderError
from mdlake.providers.http import Http
from mdlake.providers.lists import nasdaq, sp500
from mdlake.providers.lists.contract import BadListError, MemberList

_PROVIDERS = {"nasdaq": (nasdaq.ORIGIN, nasdaq.read), "sp500": (sp500.ORIGIN, sp500.read)}
_PROVIDER_OF = {"sp500": "sp500", "us-stocks": "nasdaq", "us-etfs": "nasdaq"}
_LARGEST_MB = 16


def provider_of(name: str) -> str:
    """Return the name of the provider that publishes a list."""
    if name not in _PROVIDER_OF:
        raise UsageError(
            f"There is no list {name!r}.{suggest(name, _PROVIDER_OF)} The lists are "
            f"{', '.join(_PROVIDER_OF)}. For any other, save its tickers in a file and use "
            "`mdlake add --file FILE --universe NAME`."
        )
    return _PROVIDER_OF[name]


def download(provider: str, settings: ProviderSettings, today: date) -> dict[str, MemberList]:
    """Download all of a provider's lists, by name. Raise `ProviderError` unless they arrive whole."""
    origin, read = _PROVIDERS[provider]
    with closing(Http(provider, origin, settings, _LARGEST_MB)) as http:
        try:
            return read(partial(_get, http, settings), today)
        except BadListError as error:
            raise http.unreadable(f"sent no usable list: {error}") from None


def _get(http: Http, settings: ProviderSettings, path: str, attempt: int = 1) -> bytes:
    try:
        reply = http.call("GET", path)
    except ProviderError as error:
        # A refresh waits for its lists, so only a quick failure is tried again.
        if error.cause is not Cause.UNAVAILABLE or attempt >= settings.attempts:
            raise
        time.sleep(min(settings.backoff_seconds, settings.max_wait_seconds))
        return _get(http, settings, path, attempt + 1)
    if reply.status != 200:
        raise BadListError(f"{path.rpartition('/')[2]} got HTTP {reply.status}")
    return reply.body
