"""The command `universe` with its subcommands, and `note`, which keeps the watchlist."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from mdlake.cli.app import App, Format, FormatOption, app
from mdlake.cli.output import show, show_unless_empty
from mdlake.cli.parameters import (
    DateFormatOption,
    EncodingOption,
    MarketOption,
    Universe,
    argument,
    end_option,
    flag,
    option,
    start_option,
    symbols_argument,
)
from mdlake.cli.session import open_lake, say
from mdlake.model.text import name_some

if TYPE_CHECKING:
    from mdlake import MembershipChange

universe = App()
app.add_typer(universe, name="universe")


Members = Annotated[list[str], symbols_argument("SYMBOL...")]
_FORMS = {
    "list": "a plain list",
    "spans": "memberships with dates",
    "events": "additions and removals",
    "snapshots": "whole lists by date",
    "holdings": "a fund's holdings, which are the whole universe from the file's date on",
}


@universe.callback(invoke_without_command=True)
def universes(context: typer.Context, form: FormatOption = Format.TABLE) -> None:
    """Manage universes, which are named sets of instruments whose members change over time.

    Without a subcommand, it lists them.
    """
    if context.invoked_subcommand is None:
        list_(form=form)


@universe.command("list")
def list_(
    on: Annotated[str | None, option("DATE", "Count the members on this day.  [default: today]")] = None,
    form: FormatOption = Format.TABLE,
) -> None:
    """List the universes and their sizes."""

    show(rows := open_lake().universes(on), form)
    if rows.is_empty():
        say("There is no universe yet. Make one with `mdlake universe add` or `mdlake universe load`.")


@universe.command("show")
def show_(
    name: Universe,
    on: Annotated[str | None, option("DATE", "List the members on this day.  [default: today]")] = None,
    history: Annotated[bool, flag("--history", "List every membership, past and present.")] = False,
    form: FormatOption = Format.TABLE,
) -> None:
    """List a universe's members on a day."""

    show(open_lake().members(name, on, history=history), form)


@universe.command()
def add(
    name: Universe,
    symbols: Members,
    start: Annotated[str | None, start_option("The first day as a member.", "--from", "--on")] = None,
    end: Annotated[str | None, end_option("The last day as a member.", "--to")] = None,
    market: MarketOption = None,
) -> None:
    """Add members, for all dates or for a range of dates."""
    lake = open_lake(create="empty")
    _report_change(lake.add_members(name, symbols, start=start, end=end, market=market), name)


@universe.command()
def remove(
    name: Universe,
    symbols: Members,
    on: Annotated[
        str | None, option("DATE", "The first day on which they are not members.  [default: today]")
    ] = None,
    forget: Annotated[
        bool, flag("--forget", "Remove them for all dates, as if they had never been members.")
    ] = False,
) -> None:
    """Remove members from a day on. They stay members on earlier dates."""
    changed = open_lake().remove_members(name, symbols, on=on, forget=forget)
    say(f"Removed {changed:,} from {name}" + ("." if forget else f" as of {on or 'today'}."))


@universe.command()
def drop(name: Universe) -> None:
    """Delete a universe. Its instruments stay in the lake."""
    say(f"Deleted {name}, with {open_lake().remove_members(name, None, forget=True):,} memberships.")


@universe.command()
def load(
    name: Universe,
    file: Annotated[Path, argument("FILE")],
    on: Annotated[
        str | None, option("DATE", "Make the file's symbols the whole universe from this day on.")
    ] = None,
    market: MarketOption = None,
    date_format: DateFormatOption = None,
    encoding: EncodingOption = None,
) -> None:
    """Load members from a file.

    It may hold a plain list of symbols, each member's first and last day, a log of additions and removals,
    the full list for each of several dates, or an ETF's holdings.
    """
    lake = open_lake(create="empty")
    loaded = lake.load_universe(name, file, on=on, market=market, encoding=encoding, date_format=date_format)
    say(f"Read {file} as {_FORMS[loaded.form]}.")
    _report_change(loaded, name)


@app.command()
def note(
    symbol: Annotated[str | None, symbols_argument("[SYMBOL]")] = None,
    text: Annotated[list[str] | None, argument("[TEXT]", 'The note. Use "" to add no note.')] = None,
    undo: Annotated[bool, flag("--undo", "Delete the symbol's newest note.")] = False,
    form: FormatOption = Format.TABLE,
) -> None:
    """Put a symbol on the watchlist with a dated note, or read the notes.

    Without TEXT it lists the symbol's notes, and without SYMBOL it lists all notes. The watchlist is the
    universe named watchlist, so `mdlake universe remove watchlist SYMBOL` takes a symbol off it.
    """
    lake = open_lake()
    show_unless_empty(notes := lake.note(symbol, " ".join(text) if text else None, undo=undo), form)
    if undo:
        say("Deleted the newest note.")
    if symbol and text:
        say(f"{lake.lookup(symbol)} is on the watchlist.")
    elif notes.is_empty() and not undo:
        say('There is no note yet. `mdlake note SYMBOL "TEXT"` writes one.')


def _report_change(change: "MembershipChange", name: str) -> None:
    say(f"{name}: membership changed for {change.changed:,} of the {change.named:,} named.")
    if change.added:
        say(
            f"Added {name_some(list(change.added))} with no provider. To fetch bars, run `mdlake add SYMBOL`."
        )
