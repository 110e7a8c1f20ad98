"""`rename`, `merge`, `delist` and `lookup`."""

from typing import TYPE_CHECKING, Annotated

import typer

from mdlake.cli.app import Format, FormatOption, app
from mdlake.cli.parameters import Symbol, option, symbols_argument
from mdlake.cli.session import open_lake, say
from mdlake.model.errors import UsageError

if TYPE_CHECKING:
    from mdlake.lake.catalog import Change


@app.command()
def rename(
    context: typer.Context,
    old: Annotated[str, symbols_argument("OLD")],
    new: Annotated[str, typer.Argument(metavar="NEW")],
    on: Annotated[str, option("DATE", "The first day under the new ticker.")],
) -> None:
    """Give an instrument a new ticker. Its history goes on, and both names find it."""
    change = open_lake(context).rename(old, new, on)
    _tell(f"{old.upper()} is {change.symbol} from {on}. Both names find its whole history.", change)


@app.command()
def merge(
    context: typer.Context,
    old: Annotated[str, symbols_argument("OLD")],
    into: Annotated[str, symbols_argument("INTO")],
) -> None:
    """Make one instrument of two that are the same security. This cannot be undone."""
    change = open_lake(context).merge(old, into)
    _tell(f"Merged {old.upper()} into {change.symbol} in run {change.run}.", change)


@app.command()
def delist(
    context: typer.Context,
    symbol: Symbol,
    on: Annotated[str | None, option("DATE", "The first day without trading.")] = None,
    split: Annotated[
        bool, typer.Option("--split", help="The bars from that day on are another company's.")
    ] = False,
    undo: Annotated[bool, typer.Option("--undo", help="Take the delisting back.")] = False,
) -> None:
    """Mark the end of an instrument's trading. It stays in scans on earlier dates."""
    if undo == bool(on) or (undo and split):
        raise UsageError("Give either --on with the first day on which it no longer traded, or --undo.")
    if on:
        change = open_lake(context).delist(symbol, on, split=split)
        _tell(f"Delisted {change.symbol}. Its bars stay, and scans on earlier dates see it.", change)
    else:
        say(f"{open_lake(context).relist(symbol).symbol} is listed again.")


@app.command()
def lookup(
    context: typer.Context,
    symbol: Annotated[str | None, symbols_argument("[SYMBOL]")] = None,
    on: Annotated[str | None, option("DATE", "Only that day's holder.")] = None,
    form: FormatOption = Format.TABLE,
) -> None:
    """Show who has had a ticker, and when. With no symbol, every rename and delisting."""
    from mdlake.cli.output import show

    if on and not symbol:
        raise UsageError("Name the ticker to look up on that day.")
    lake = open_lake(context)
    rows = lake.tickers(symbol)
    show(rows.filter(symbol=lake.lookup(symbol, on)) if symbol and on else rows, form)


def _tell(headline: str, change: "Change") -> None:
    say("\n".join([headline, *change.notes]))
