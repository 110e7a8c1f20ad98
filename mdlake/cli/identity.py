"""`rename`, `merge`, `delist`, `lookup` and `universe`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from mdlake.cli.app import Format, FormatOption, MarketOption, app
from mdlake.cli.session import open_lake, say
from mdlake.model.errors import UsageError

if TYPE_CHECKING:
    from mdlake.api.identity import Change
    from mdlake.jobs.identity.enrolling import Enrolment

universe = typer.Typer()
app.add_typer(universe, name="universe")

Name = Annotated[str, typer.Argument(metavar="NAME")]
Members = Annotated[list[str], typer.Argument(metavar="SYMBOL...")]
_FORMS = {
    "list": "a plain list",
    "spans": "memberships with dates",
    "events": "additions and removals",
    "snapshots": "whole lists by date",
}


@app.command()
def rename(
    context: typer.Context,
    old: Annotated[str, typer.Argument(metavar="OLD")],
    new: Annotated[str, typer.Argument(metavar="NEW")],
    on: Annotated[str, typer.Option(metavar="DATE", help="The first day under the new ticker.")],
) -> None:
    """Give an instrument a new ticker. Its history goes on, and both names find it."""
    change = open_lake(context).rename(old, new, on)
    _tell(f"{old.upper()} is {change.symbol} from {on}. Both names find its whole history.", change)


@app.command()
def merge(
    context: typer.Context,
    old: Annotated[str, typer.Argument(metavar="OLD")],
    into: Annotated[str, typer.Argument(metavar="INTO")],
) -> None:
    """Make one instrument of two that are the same security. This cannot be undone."""
    change = open_lake(context).merge(old, into)
    _tell(f"Merged {old.upper()} into {change.symbol} in run {change.run}.", change)


@app.command()
def delist(
    context: typer.Context,
    symbol: Annotated[str, typer.Argument(metavar="SYMBOL")],
    on: Annotated[str | None, typer.Option(metavar="DATE", help="The first day without trading.")] = None,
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
    symbol: Annotated[str | None, typer.Argument(metavar="[SYMBOL]")] = None,
    on: Annotated[str | None, typer.Option(metavar="DATE", help="Only that day's holder.")] = None,
    form: FormatOption = Format.TABLE,
) -> None:
    """Show who has had a ticker, and when. With no symbol, every rename and delisting."""
    from mdlake.cli.output import show

    if on and not symbol:
        raise UsageError("Name the ticker to look up on that day.")
    lake = open_lake(context)
    rows = lake.tickers(symbol)
    show(rows.filter(symbol=lake.lookup(symbol, on)) if symbol and on else rows, form)


@universe.callback(invoke_without_command=True)
def universes(context: typer.Context, form: FormatOption = Format.TABLE) -> None:
    """Named sets of instruments with dated membership. By itself, lists them."""
    if context.invoked_subcommand is None:
        list_(context, form=form)


@universe.command("list")
def list_(
    context: typer.Context,
    on: Annotated[str | None, typer.Option(metavar="DATE", help="Count the members of this day.")] = None,
    form: FormatOption = Format.TABLE,
) -> None:
    """The universes and their sizes."""
    from mdlake.cli.output import show

    show(rows := open_lake(context).universes(on), form)
    if rows.is_empty():
        say("There is no universe yet. Make one with `mdlake universe add` or `mdlake universe load`.")


@universe.command("show")
def show_(
    context: typer.Context,
    name: Name,
    on: Annotated[str | None, typer.Option(metavar="DATE", help="By default, today.")] = None,
    history: Annotated[bool, typer.Option("--history", help="Every membership, of any date.")] = False,
    form: FormatOption = Format.TABLE,
) -> None:
    """A universe's members on a day."""
    from mdlake.cli.output import show

    show(open_lake(context).members(name, on, history=history), form)


@universe.command()
def add(
    context: typer.Context,
    name: Name,
    symbols: Members,
    start: Annotated[
        str | None, typer.Option("--from", "--on", metavar="DATE", help="The first day.")
    ] = None,
    end: Annotated[str | None, typer.Option("--to", metavar="DATE", help="The last day.")] = None,
    market: MarketOption = None,
) -> None:
    """Make members, on every date or on some."""
    lake = open_lake(context, create="empty")
    _tell_of(lake.add_members(name, symbols, start=start, end=end, market=market), name)


@universe.command()
def remove(
    context: typer.Context,
    name: Name,
    symbols: Members,
    on: Annotated[
        str | None, typer.Option(metavar="DATE", help="The first day outside it.  [default: today]")
    ] = None,
    forget: Annotated[bool, typer.Option("--forget", help="As if they had never been members.")] = False,
) -> None:
    """End memberships. Earlier dates keep them."""
    changed = open_lake(context).remove_members(name, symbols, on=on, forget=forget)
    say(f"Removed {changed:,} from {name}" + ("." if forget else f" as of {on or 'today'}."))


@universe.command()
def drop(context: typer.Context, name: Name) -> None:
    """Delete a universe. Its instruments stay."""
    say(f"Deleted {name}, with {open_lake(context).remove_members(name, None, forget=True):,} memberships.")


@universe.command()
def load(
    context: typer.Context,
    name: Name,
    file: Annotated[Path, typer.Argument(metavar="FILE")],
    on: Annotated[
        str | None, typer.Option(metavar="DATE", help="The file lists the whole universe from this day.")
    ] = None,
    market: MarketOption = None,
    date_format: Annotated[str | None, typer.Option(metavar="FORMAT", help="Such as %d/%m/%Y.")] = None,
    encoding: Annotated[str | None, typer.Option(metavar="E", help="Such as cp1252.")] = None,
) -> None:
    """Take members from a list, symbol/from/to rows, added/removed events or dated lists."""
    lake = open_lake(context, create="empty")
    loaded = lake.load_universe(name, file, on=on, market=market, encoding=encoding, date_format=date_format)
    say(f"Read {file} as {_FORMS[loaded.form]}.")
    _tell_of(loaded, name)


def _tell(headline: str, change: "Change") -> None:
    say("\n".join([headline, *change.notes]))


def _tell_of(enrolment: "Enrolment", name: str) -> None:
    from mdlake.model.wording import name_some

    say(f"{name}: membership changed for {enrolment.changed:,} of the {enrolment.named:,} named.")
    if enrolment.added:
        say(
            f"Added {name_some(list(enrolment.added))} with no provider. `mdlake add SYMBOL` has one fetched."
        )
