"""`status` and `gaps`."""

from typing import Annotated

import typer

from mdlake.cli.app import Format, FormatOption, app
from mdlake.cli.parameters import (
    Symbols,
    option,
    timeframe_option,
)
from mdlake.cli.session import open_lake, showing_progress
from mdlake.model.errors import UsageError


@app.command()
def status(context: typer.Context, form: FormatOption = Format.TABLE) -> None:
    """Say whether last night's data can be trusted.

    Exits with 0 if so, with 3 if not, and with 1 if it cannot tell.
    """
    from mdlake.cli.verdict import show_status

    found = open_lake(context).status()
    show_status(found, form)
    raise typer.Exit(found.exit_code)


@app.command()
def gaps(
    context: typer.Context,
    symbols: Symbols = None,
    timeframe: Annotated[str | None, timeframe_option("Only this timeframe.")] = None,
    state: Annotated[
        list[str] | None,
        option("S", "Only open, failed, empty, too-old, quarantined or filled ones."),
    ] = None,
    every: Annotated[
        bool, typer.Option("--all", help="List every state. With --fill, ask again for settled gaps too.")
    ] = False,
    fill: Annotated[
        bool, typer.Option("--fill", help="Fetch them from the provider, then the fallback.")
    ] = False,
    form: FormatOption = Format.TABLE,
) -> None:
    """List missing bars and why they are missing, or fetch them."""
    from mdlake.cli.gaps import show_gaps, tell_of_gaps
    from mdlake.cli.report import show_report

    if state and (every or fill):
        raise UsageError("--state goes with neither --all nor --fill. Leave one out.")
    lake, chosen = open_lake(context), symbols or None
    if not fill:
        listed = lake.gaps(chosen, timeframe, "all" if every else state or None)
        show_gaps(listed, form, whole=bool(symbols))
        tell_of_gaps(listed if every or state else lake.gaps(chosen, timeframe, "all"), listed.height)
        return
    with showing_progress(lake.events):
        report = lake.fill_gaps(chosen, timeframe, again=every)
    show_report(report, form)
    tell_of_gaps(lake.gaps(chosen, timeframe, "all"))
    raise typer.Exit(report.exit_code)
