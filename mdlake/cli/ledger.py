"""`runs`."""

from typing import Annotated

import typer

from mdlake.cli.app import Format, FormatOption, app
from mdlake.cli.session import open_lake, say
from mdlake.model.arguments import MOST_ROWS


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
    listed = lake.runs().tail(min(last, MOST_ROWS))
    if listed.is_empty():
        say("No run yet. `mdlake refresh` and `mdlake import` each make one.")
    detail = ["finished", "timeframes", "succeeded", "received", "features_recomputed", "message"]
    if form is Format.TABLE:
        removals = lake.removals().join(listed, "run", "semi")
        listed = listed.drop(detail)
        if removals.height:
            listed = listed.join(removals, "run", "left", maintain_order="left").fill_null(0)
    show(listed, form)
