"""`universe`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from mdlake.cli import completion
from mdlake.cli.app import App, Format, FormatOption, app
from mdlake.cli.parameters import (
    DateFormatOption,
    EncodingOption,
    MarketOption,
    option,
    symbols_argument,
)
from mdlake.cli.session import open_lake, say
from mdlake.model.text import name_some

if TYPE_CHECKING:
    from mdlake.identity.universes import MembershipChange

universe = App()
app.add_typer(universe, name="universe")

Name = Annotated[str, typer.Argument(metavar="NAME", autocompletion=completion.universes)]
Members = Annotated[list[str], symbols_argument("SYMBOL...")]
_FORMS = {
    "list": "a plain list",
    "spans": "memberships with dates",
    "events": "additions and removals",
    "snapshots": "whole lists by date",
}


@universe.callback(invoke_without_command=True)
def universes(context: typer.Context, form: FormatOption = Format.TABLE) -> None:
    """Named sets of instruments with dated membership. By itself, lists them."""
    if context.invoked_subcommand is None:
        list_(context, form=form)


@universe.command("list")
def list_(
    context: typer.Context,
    on: Annotated[str | None, option("DATE", "Count the members of this day.")] = None,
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
    on: Annotated[str | None, option("DATE", "By default, today.")] = None,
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
    end: Annotated[str | None, option("DATE", "The last day.", "--to")] = None,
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
    on: Annotated[str | None, option("DATE", "The first day outside it.  [default: today]")] = None,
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
    on: Annotated[str | None, option("DATE", "The file lists the whole universe from this day.")] = None,
    market: MarketOption = None,
    date_format: DateFormatOption = None,
    encoding: EncodingOption = None,
) -> None:
    """Take members from a list, symbol/from/to rows, added/removed events or dated lists."""
    lake = open_lake(context, create="empty")
    loaded = lake.load_universe(name, file, on=on, market=market, encoding=encoding, date_format=date_format)
    say(f"Read {file} as {_FORMS[loaded.form]}.")
    _tell_of(loaded, name)


def _tell_of(enrolment: "MembershipChange", name: str) -> None:
    say(f"{name}: membership changed for {enrolment.changed:,} of the {enrolment.named:,} named.")
    if enrolment.added:
        say(
            f"Added {name_some(list(enrolment.added))} with no provider. `mdlake add SYMBOL` has one fetched."
        )
