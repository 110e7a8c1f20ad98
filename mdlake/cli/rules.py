"""The options and the output that `study`, `backtest` and `factor` share."""

import re
from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from mdlake.cli.app import Format
from mdlake.cli.output import new_page, show
from mdlake.cli.parameters import flag, option
from mdlake.cli.session import say
from mdlake.model.errors import UsageError

if TYPE_CHECKING:
    import polars as pl

    from mdlake import Backtest, Factor, Lake, Study
    from mdlake.render.page import Page

Result = TypeVar("Result", "Study", "Backtest", "Factor")
_NUMBER = r"[-+]?(?:\d{1,15}(?:\.\d{1,15})?|\.\d{1,15})(?:e[-+]?\d{1,2})?"
_RANGE = re.compile(rf"({_NUMBER})(?:\.\.({_NUMBER})(?::({_NUMBER}))?)?")
_LONGEST_RANGE = 10_000  # far above what a grid may have, which the lake checks

HorizonsOption = Annotated[str, option("N,N", "How many trading days to hold for.")]
ExitOption = Annotated[str | None, option("EXPR", "Close a trade at the open after this condition holds.")]
StopOption = Annotated[
    str | None, option("EXPR", 'Close a trade that loses this much, such as 8% or "2 * atr(14)".')
]
TargetOption = Annotated[
    str | None, option("EXPR", 'Close a trade that gains this much, such as 10% or "3 * atr(14)".')
]
ShortOption = Annotated[bool, flag("--short", "Sell each hit short.")]
CostOption = Annotated[float, option("BPS", "The cost of each purchase and each sale, in basis points.")]
ParamOption = Annotated[
    list[str] | None,
    option(
        "NAME=VALUES",
        "Try each value for a name in the expressions, as in n=2,3,4 or n=10..50:10. You can repeat this "
        "option.",
    ),
]
TradesOption = Annotated[
    str | None, option("FILE", "Write every trade to this file, in any format that `export` writes.")
]


def table_option(names: Sequence[str]) -> Any:
    def checked(name: str | None) -> str | None:
        if name is not None and name not in names:
            raise UsageError(f"There is no table {name!r}. Choose one of {', '.join(names)}.")
        return name

    text = f"Print only this table: {', '.join(names)}.  [default in CSV and JSON: {names[0]}]"
    return typer.Option(metavar="NAME", help=text, callback=checked, autocompletion=lambda: list(names))


def parse_horizons(text: str) -> list[int]:
    try:
        return [int(each) for each in text.split(",")]
    except ValueError:
        raise UsageError(f"{text!r} is not a list of horizons. Write it like 5,20.") from None


def parse_params(texts: list[str] | None) -> dict[str, list[float]] | None:
    params: dict[str, list[float]] = {}
    for text in texts or ():
        name, _, listed = text.replace(" ", "").partition("=")
        for item in listed.split(","):
            found = _RANGE.fullmatch(item)
            first, last, step = (
                map(Decimal, (found[1], found[2] or found[1], found[3] or 1)) if found else [Decimal()] * 3
            )
            if step <= 0 or last < first:
                raise UsageError(
                    f"{text!r} does not give a parameter's values. Write it like n=2,3,4, or n=10..50:10 for "
                    "10 to 50 in steps of 10."
                )
            if last - first > step * _LONGEST_RANGE:
                raise UsageError(f"{text!r} has far more values than a grid may have. Use a larger step.")
            values = (first + step * at for at in range(int((last - first) / step) + 1))
            params.setdefault(name, []).extend(
                int(each) if each == int(each) else float(each) for each in values
            )
    return params or None


def report(result: Result, draw: "Callable[[Page, Result], None]", table: str | None, form: Format) -> None:
    """Draw the whole result, or print one of its tables and send the verdict and warnings to stderr."""
    if form is Format.TABLE and not table:
        draw(new_page(), result)
        return
    say(result.verdict)
    new_page().warn(result.warnings)
    show(getattr(result, table or "summary"), form)


def write_trades(lake: "Lake", trades: "pl.DataFrame", file: str | None) -> None:
    if file is not None:
        say(f"Wrote {lake.export(trades, file):,} trades to {file}.")
