"""The `@function` decorator, which makes a Python function available in expressions.

To add an indicator, write one decorated function in the file of its family, add a test, and run `just docs`.

Its signature defines the arguments: a `Term` is any expression, an `int` is a number of bars, and a `float`
or `str` is a constant. Its docstring is the description that users see, so it names the value returned. The
history that it needs is worked out from its nodes.
"""

import inspect
import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import TypeVar

from mdlake.expr.graph import constant_value
from mdlake.expr.terms import Term
from mdlake.model.errors import UsageError

Build = TypeVar("Build", bound=Callable[..., Term])


@dataclass(frozen=True)
class Function:
    name: str
    build: Callable[..., Term]
    example: str
    signature: inspect.Signature
    shown: bool  # True if a scan's hits show the call's value, False if they show its arguments
    reads: tuple[str, ...]  # for a condition, the expressions that `explain` shows with it

    @property
    def family(self) -> str:
        if self.name not in FUNCTIONS:
            return "your own"
        return self.build.__module__.rpartition(".")[2].replace("_", " ")

    @property
    def doc(self) -> str:
        return " ".join((self.build.__doc__ or "").split())

    @property
    def usage(self) -> str:
        return f"{self.name}({', '.join(map(_parameter_text, self.signature.parameters.values()))})"


FUNCTIONS: dict[str, Function] = {}
INDICATORS: dict[str, Function] = {}  # the user's own, from `user_indicators.py`


def find_function(name: str) -> Function | None:
    return FUNCTIONS.get(name) or all_indicators().get(name)


def all_indicators() -> dict[str, Function]:
    """Return the user's indicators, including those of installed packages."""
    _load_installed()
    return INDICATORS


@cache
def _load_installed() -> None:
    from importlib.metadata import entry_points

    for entry in entry_points(group="mdlake.indicators"):
        try:
            entry.load()
        except Exception as error:
            raise UsageError(
                f"The indicators in {entry.value} cannot be loaded ({type(error).__name__}: {error}). "
                "Correct or uninstall that package."
            ) from error


def function(example: str, shown: bool = True, reads: tuple[str, ...] = ()) -> Callable[[Build], Build]:
    def register(build: Build) -> Build:
        name = build.__name__.rstrip("_")
        FUNCTIONS[name] = Function(name, build, example, inspect.signature(build), shown, reads)
        return build

    return register


def _parameter_text(parameter: inspect.Parameter) -> str:
    default = parameter.default
    if parameter.kind is parameter.VAR_POSITIONAL:
        return "..."
    if default is parameter.empty:
        return parameter.name
    if isinstance(default, Term):
        return f"{parameter.name}={constant_value(default.node) or default.node.key}"
    return f"{parameter.name}={json.dumps(default)}"
