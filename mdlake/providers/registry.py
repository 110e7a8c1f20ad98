"""Find and open providers by name, and recognise a symbol in any provider's spelling.

Every command checks the classes of the configured providers. A provider's module must therefore import NumPy,
httpx and its client library only when it first fetches.
"""

import inspect
import re
from collections.abc import Callable
from contextlib import ExitStack, closing
from datetime import datetime, timedelta
from functools import cache
from importlib import import_module
from pathlib import Path

from mdlake.config import ProviderSettings, Settings
from mdlake.model.enums import AssetClass
from mdlake.model.errors import UsageError, suggest
from mdlake.model.markets import ALIASES, MARKETS, Market
from mdlake.model.symbols import FIAT, Listing, as_pair, identify, upper_case
from mdlake.model.timeframes import Timeframe
from mdlake.providers import exchanges
from mdlake.providers.contract import Provider
from mdlake.providers.quota import Quota
from mdlake.providers.rate_limit import budget_of
from mdlake.providers.yahoo import symbols

# The module of each built-in provider. Its class is the name in CamelCase, such as `BinanceArchive`.
_MODULES = {
    "yahoo": "yahoo",
    **dict.fromkeys(["binance", "kraken", "coinbase", "okx", "bybit"], "exchanges"),
    "binance_archive": "binance_archive",
    **{name: f"vendors.{name}" for name in ["massive", "eodhd", "tiingo", "alpaca"]},
    "databento": "databento",
    "simulated": "simulated",
}
NAMES = tuple(_MODULES)  # those that have bars
_MODULES["sec"] = "sec"
LIST_PROVIDERS = ("nasdaq", "sp500")  # they publish lists of instruments, and serve no bars

# What may follow a US ticker: a share class, warrant, unit, right, when-issued or preferred line, or the
# number of a reused ticker's earlier owner. Other letters are some vendor's name for an exchange.
_US_TICKER = re.compile(r"[A-Z][A-Z0-9&_]*(\.([A-DKU]|WS|WI|WD|RT|CL|PR[A-Z]?)|-(WI|WD|CL))*(\.[1-9][0-9]?)?")
_US_CLASS = re.compile(r"[A-Z]+[-/][A-Z]", re.IGNORECASE)  # no exchange is written this way
_LONDON_TICKER = re.compile(r"[A-Z0-9]{2}\.")

GROUP = "mdlake.providers"  # the entry point through which other packages install providers
_DECLARED = ("name", "asset_classes", "depth", "requests_per_second", "concurrency")


def provider_class(name: str) -> type[Provider]:
    """Return the class of a built-in or installed provider."""
    if name in _MODULES:
        package = import_module(f"mdlake.providers.{_MODULES[name]}")
        found: type[Provider] = getattr(package, name.title().replace("_", ""))
        return found
    try:
        return load(name)
    except KeyError:
        names = [*NAMES, *installed()]
        raise UsageError(
            f"There is no provider {name!r}.{suggest(name, names)} The providers are {', '.join(names)}."
        ) from None


def installed() -> list[str]:
    """List the names of the providers that other packages have installed."""
    from importlib.metadata import entry_points  # slow to import, and built-in providers do not need it

    return sorted(entry_points(group=GROUP).names)


@cache
def load(name: str) -> type[Provider]:
    """Load and check a provider from another package. Raise `KeyError` if no package offers that name."""
    from importlib.metadata import entry_points

    entry = entry_points(group=GROUP)[name]

    def broken(problem: str) -> UsageError:
        package = entry.dist.name if entry.dist else entry.module
        return UsageError(f"The provider {name!r} ({entry.value}) {problem}. Repair or reinstall {package}.")

    try:
        found = entry.load()
    except Exception as error:
        raise broken(f"cannot be loaded: {type(error).__name__}: {error}") from error
    if not (isinstance(found, type) and issubclass(found, Provider)):
        raise broken("is not a subclass of mdlake.providers.Provider")
    lacking = [each for each in _DECLARED if not getattr(found, each, None)]
    if lacking or inspect.isabstract(found):
        raise broken(f"does not define {', '.join([*lacking, *sorted(found.__abstractmethods__)])}")
    if found.name != name:
        raise broken(f"calls itself {found.name!r}, and the two names must agree")
    return found


def newest_ticker_only(name: str) -> bool:
    try:
        return provider_class(name).newest_ticker_only
    except UsageError:  # the provider's package was uninstalled, so its mappings keep their dates
        return False


def reach(name: str, timeframe: Timeframe, settings: Settings) -> timedelta | None:
    """Return how far back a provider serves a timeframe with these settings, or None for no limit."""
    return provider_class(name).reach(timeframe, settings.provider(name))


def open_provider(name: str, settings: Settings) -> Provider:
    return provider_class(name)(settings.provider(name))


class ProviderPool:
    """The providers of one run. They stay open, so that its steps share connections, cookies and pauses."""

    def __init__(self, folder: Path, clock: Callable[[], datetime]) -> None:
        """Keep each provider's quota file in `folder`."""
        self._folder, self._clock = folder, clock
        self._open: dict[tuple[str, ProviderSettings], Provider] = {}
        self._exits = ExitStack()

    def open(self, name: str, settings: ProviderSettings) -> Provider:
        if (name, settings) not in self._open:
            provider = self._exits.enter_context(closing(provider_class(name)(settings)))
            budget_of(provider).quota = self.quota(name, settings)
            self._open[name, settings] = provider
        return self._open[name, settings]

    def quota(self, name: str, settings: ProviderSettings) -> Quota:
        """Read what the lake knows of a provider's quota now."""
        return Quota(self._folder, name, settings.url, self._clock)

    def close(self) -> None:
        self._open.clear()
        self._exits.close()


def recognise(text: str, market: Market | None = None, asset_class: AssetClass | None = None) -> Listing:
    """Parse a symbol in canonical or provider spelling, in any letter case.

    `market` and `asset_class` apply when the symbol itself does not show them.
    """
    typed = upper_case(text)
    ticker, _, suffix = typed.rpartition(".")
    if typed != text.strip().upper():  # BACp is BAC.PR, which is not in Prague
        market = MARKETS["US"]
    elif ticker and suffix in ALIASES and suffix != "CME":  # Yahoo's .CME ends a futures contract
        typed, market = ticker, MARKETS[ALIASES[suffix]]
    elif market is None and _LONDON_TICKER.fullmatch(typed):
        market = MARKETS["XLON"]
    if pair := exchanges.recognise(typed):
        # Text with a slash is a pair. It is taken for FX only if both sides are fiat currencies.
        if not FIAT.issuperset(pair.split("-")):
            asset_class = AssetClass.FX if asset_class is AssetClass.FX else AssetClass.CRYPTO
        return identify(pair, market, asset_class)
    listing = symbols.recognise(typed, market, asset_class)
    assumed_us = market is None and listing.market.code == "US" and not typed.endswith(".US")
    if assumed_us and listing.asset_class is AssetClass.EQUITY:
        _check_us_ticker(text.strip(), listing.ticker)
    return listing


def find_listing(
    text: str, market: Market | None = None, asset_class: AssetClass | None = None
) -> Listing | None:
    """Parse a symbol as `recognise` does, or return None if it cannot be read."""
    try:
        return recognise(text, market, asset_class)
    except UsageError:
        return None


def _check_us_ticker(text: str, ticker: str) -> None:
    """Refuse a symbol that names no market and cannot be a US ticker either."""
    if spelt := as_pair(ticker):
        raise UsageError(
            f"{text!r} looks like a pair. Write it {spelt}, or pass --market US if it is a US listing."
        )
    if _US_TICKER.fullmatch(ticker) or _US_CLASS.fullmatch(text):
        return
    root, _, suffix = ticker.rpartition(".")
    exchange_codes = [code for code, known in MARKETS.items() if not known.round_the_clock]
    if root:
        problem = (
            f"ends in .{suffix}, which is no exchange that mdlake knows.{suggest(suffix, exchange_codes)}"
        )
    else:
        problem = "is not written like a US ticker, and names no other market."
    pair = " A crypto pair needs --market CRYPTO." if "-" in ticker else ""
    raise UsageError(
        f"{text!r} {problem} Write the ticker and its market, like {root or ticker}.XLON, or pass "
        f"--market US if it is a US listing.{pair}"
    )
