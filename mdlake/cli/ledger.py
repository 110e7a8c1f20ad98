"""`runs`."""

from typing import Annotated

import typer

from mdlake.cli.app import Format, FormatOption, app
from mdlake.cli.session import open_lake, say


@app.command()
def runs(
    context: typer.Context,
    run: Annotated[int | None, typer.Argument(metavar="[ID]", help="Show this run's report.")] = None,
    last: Annotated[int, typer.Option(metavar="N", min=1, help="How many runs to list.")] = 20,
    form: FormatOption = Format.TABLE,
) -> None:
    """List the latest runs, or show one."""
    from mdlake.cli.output import show
    from mdlake.cli.report import show_report

    lake = open_lake(context)
    if run is not None:
        show_report(lake.report(run), form)
        return
    listed = lake.runs().tail(last)
    if listed.is_empty():
        say("No run yet. `mdlake refresh` and `mdlake import` each make one.")
    detail = ["finished", "timeframes", "succeeded", "received", "features_recomputed", "message"]
    show(listed.drop(detail) if form is Format.TABLE else listed, form)
