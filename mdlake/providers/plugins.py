"""Providers that other packages install."""

import inspect
from functools import cache
from importlib.metadata import entry_points

from mdlake.model.errors import UsageError
from mdlake.providers.contract import Provider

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
