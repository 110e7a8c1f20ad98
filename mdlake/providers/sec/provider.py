"""The requests to the SEC, which has one host for its list of tickers and another for companies' data."""

from collections.abc import Callable
from typing import TYPE_CHECKING, ClassVar, TypeVar
from urllib.parse import quote

from msgspec.structs import replace

from mdlake.config import ProviderSettings
from mdlake.model.metrics import SEC
from mdlake.model.symbols import Listing
from mdlake.providers.contract import Cause, Page, Provider, ProviderError, Request
from mdlake.providers.http import Http

if TYPE_CHECKING:  # every command loads this module, and few need the decoders
    from mdlake.providers.sec.facts import Company
    from mdlake.providers.sec.submissions import Filer, Listed

Decoded = TypeVar("Decoded")
_LIMIT = 10  # requests a second, beyond which the SEC blocks a client
_REFUSED = (
    "The SEC refused the request (HTTP {}). It needs a name and an e-mail address in `contact` under "
    "[providers.sec] in lake.toml, and it blocks a client for ten minutes after too many requests."
)


class Sec(Provider):
    name = SEC
    asset_classes = frozenset()
    depth: ClassVar = {}
    requests_per_second = 8
    concurrency = 4

    def __init__(self, settings: ProviderSettings) -> None:
        if not settings.url and (settings.requests_per_second or 0) > _LIMIT:
            settings = replace(settings, requests_per_second=_LIMIT)
        super().__init__(settings)
        self._lists = Http(SEC, "https://www.sec.gov", settings)
        self._data = Http(SEC, "https://data.sec.gov", settings)

    @classmethod
    def spell(cls, listing: Listing) -> None:
        """Return None, because a CIK cannot be worked out from a ticker."""

    def fetch(self, request: Request) -> Page:
        raise ProviderError(Cause.UNSUPPORTED, "The SEC has filings, and no bars.")

    def tickers(self) -> "dict[str, Listed]":
        from mdlake.providers.sec.submissions import read_tickers

        if found := self._get(self._lists, "/files/company_tickers.json", read_tickers):
            return found
        raise self._lists.unreadable("has no list of tickers")

    def filer(self, cik: str) -> "Filer":
        """Fetch a company's profile and its recent filings. They are empty if the SEC has no such company."""
        from mdlake.providers.sec.submissions import Filer, read_filer

        return self._own(cik, self._get(self._data, f"/submissions/CIK{cik}.json", read_filer)) or Filer(cik)

    def with_older_page(self, filer: "Filer") -> "Filer":
        path = f"/submissions/{quote(filer.older_pages[0], safe='')}"
        return self._get(self._data, path, filer.with_page) or filer.with_page(b"{}")

    def company(self, cik: str) -> "Company":
        """Fetch a company's facts. A fund, or another filer without statements, has none."""
        from mdlake.providers.sec.facts import Company, read_facts

        found = self._get(self._data, f"/api/xbrl/companyfacts/CIK{cik}.json", read_facts)
        return self._own(cik, found) or Company(cik, None, [])

    def close(self) -> None:
        self._lists.close()
        self._data.close()

    def _own(self, cik: str, found: Decoded) -> Decoded:
        if (other := getattr(found, "cik", None)) not in (None, cik):
            raise self._data.unreadable(f"answered about CIK {other}, and not {cik}")
        return found

    def _get(self, host: Http, path: str, decode: Callable[[bytes], Decoded]) -> Decoded | None:
        """Fetch and decode a file, or return None if there is none."""
        if not (contact := " ".join((self.settings.contact or "").split())):
            raise ProviderError(Cause.REFUSED, "Set `contact` under [providers.sec] in lake.toml first.")
        try:
            reply = host.call("GET", path, headers={"User-Agent": contact.encode()})
        except ProviderError as error:
            if error.cause is Cause.RATE_LIMITED and not error.retry_after:  # retrying prolongs the block
                raise ProviderError(Cause.REFUSED, _REFUSED.format(429)) from None
            raise
        if reply.status == 404:
            return None
        if reply.status == 403:
            raise ProviderError(Cause.REFUSED, _REFUSED.format(403))
        if reply.status != 200:
            raise host.unreadable(f"answered with HTTP {reply.status}")
        try:
            return decode(reply.body)
        except ValueError as error:
            raise host.unreadable(f"sent a reply that cannot be read ({error})") from None
