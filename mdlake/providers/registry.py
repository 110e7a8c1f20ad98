"""The providers by name, and symbols as any of them spells them."""

import inspect
import re
from functools import cache
from importlib import import_module
from importlib.metadata import entry_points

from mdlake.config import Settings
from mdlake.model.enums import AssetClass
from mdlake.model.errors import UsageError, suggest
from mdlake.model.markets import ALIASES, MARKETS, Market
from mdlake.model.symbols import FIAT, Listing, as_pair, identify
from mdlake.providers import exchanges
from mdlake.providers.contract import Provider
from mdlake.providers.yahoo import symbols

_PACKAGES = {
    "yahoo": "yahoo",
    **dict.fromkeys(["binance", "kraken", "coinbase", "okx", "bybit"], "exchanges"),
    "binance_archive": "binance_archive",
    "databento": "databento",
    "simulated": "simulated",
}
NAMES = tuple(_PACKAGES)

# What may follow a US ticker: a share class, warrant, unit, right, when-issued or preferred line, or the
# number of a reused ticker's earlier holder. Other letters are some vendor's name for an exchange.
_US_TICKER = re.compile(r"[A-Z][A-Z0-9&_]*(\.([A-DKU]|WS|WI|WD|RT|CL|PR[A-Z]?)|-(WI|WD|CL))*(\.[1-9][0-9]?)?")
_US_CLASS = re.compile(r"[A-Z]+[-/][A-Z]", re.IGNORECASE)  # no exchange is written this way
_LONDON_TICKER = re.compile(r"[A-Z0-9]{2}\.")


def provider_class(name: str) -> type[Provider]:
    if name in _PACKAGES:
        package = import_module(f"mdlake.providers.{_PACKAGES[name]}")
        found: type[Provider] = getattr(package, name.title().replace("_", ""))
        return found
    pass  # JOINED  # reads every installed package's metadata

    try:
        return load(name)
    except KeyError:
        names = [*NAMES, *installed()]
        raise UsageError(
            f"There is no provider {name!r}.{suggest(name, names)} The providers are {', '.join(names)}."
        ) from None


def newest_ticker_only(name: str) -> bool:
    try:
        return provider_class(name).newest_ticker_only
    except UsageError:  # a mapping outlives its provider's package, and then keeps its dates
        return False


def open_provider(name: str, settings: Settings) -> Provider:
    return provider_class(name)(settings.provider(name))


def recognise(text: str, market: Market | None = None, asset_class: AssetClass | None = None) -> Listing:
    """Read a symbol in canonical or provider spelling, in any letter case.

    `market` and `asset_class` place a ticker that does not say for itself.
    """
    typed = text.strip().upper()
    ticker, _, suffix = typed.rpartition(".")
    if ticker and suffix in ALIASES and suffix != "CME":  # Yahoo's .CME ends a futures contract
        typed, market = ticker, MARKETS[ALIASES[suffix]]
    elif market is None and _LONDON_TICKER.fullmatch(typed):
        market = MARKETS["XLON"]
    if pair := exchanges.recognise(typed):
        # A slash makes it a pair whatever its quote currency, and only two currencies make it FX.
        if not FIAT.issuperset(pair.split("-")):
            asset_class = AssetClass.FX if asset_class is AssetClass.FX else AssetClass.CRYPTO
        return identify(pair, market, asset_class)
    listing = symbols.recognise(typed, market, asset_class)
    assumed_us = market is None and listing.market.code == "US" and not typed.endswith(".US")
    if assumed_us and listing.asset_class is AssetClass.EQUITY:
        _check_us_ticker(text.strip(), listing.ticker)
    return listing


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


# Providers that other packages install.


GROUP = "mdlake.providers"
_DECLARED = ("name", "asset_classes", "depth", "requests_per_second", "concurrency")


def installed() -> list[str]:
    return sorted(entry_points(group=GROUP).names)


@cache
def load(name: str) -> type[Provider]:
    """Raises `KeyError` if no package offers that name."""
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
