"""The error for a client library whose newer release lacks something that mdlake uses."""

from mdlake.providers.contract import Cause, ProviderError

TESTED = {"yfinance": "1.9", "ccxt": "4.6"}


def incompatible(library: str, problem: object) -> ProviderError:
    """Return a refusal, since that stops the provider with one message and no retry can help."""
    from importlib.metadata import PackageNotFoundError, version

    try:
        installed = f"{library} {version(library)}"
    except PackageNotFoundError:
        installed = library
    return ProviderError(
        Cause.REFUSED,
        f"mdlake cannot use {installed} ({problem}). Upgrade mdlake, or install the release that it was "
        f'tested with: `pip install "{library}=={TESTED[library]}.*"`.',
    )
