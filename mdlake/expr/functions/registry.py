"""How a Python function becomes one of the language.

Its signature is the language's: a `Term` is any expression, an `int` a number of bars, and a `float` or `str`
a constant. Its docstring is the reference's line, and the history that a call needs follows from its nodes.
"""

import inspect
import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from mdlake.expr.graph import constant_value
from mdlake.expr.terms import Term

Build = TypeVar("Build", bound=Callable[..., Term])


@dataclass(frozen=True)
class Function:
    name: str
    build: Callable[..., Term]
    example: str
    signature: inspect.Signature
    shown: bool  # whether a scan's hits show the call, or else what its arguments mention
    reads: tuple[str, ...]  # for a condition: expressions whose values explain its verdict

    @property
    def family(self) -> str:
        return self.build.__module__.rpartition(".")[2].replace("_", " ")

    @property
    def doc(self) -> str:
        return " ".join((self.build.__doc__ or "").split())

    @property
    def usage(self) -> str:
        return f"{self.name}({', '.join(map(_parameter_text, self.signature.parameters.values()))})"


FUNCTIONS: dict[str, Function] = {}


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
