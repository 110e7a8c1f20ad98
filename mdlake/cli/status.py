"""The commands `status`, `runs` and `gaps`."""

from typing import TYPE_CHECKING, Annotated

import typer

from mdlake.cli.app import Format, FormatOption, app
from mdlake.cli.output import print_lines, show, show_report, table
from mdlake.cli.parameters import OnlyTimeframeOption, Symbols, argument, flag, option
from mdlake.cli.session import open_lake, say, showing_progress
from mdlake.model.arguments import MOST_ROWS
from mdlake.model.errors import UsageError

if TYPE_CHECKING:
    import polars as pl


_MOST_GAPS = 40


@app.command()
def status(form: FormatOption = Format.TABLE) -> None:
    """Say whether last night's data can be trusted.

    The exit code is 0 if it can, 3 if it cannot, and 1 if there is no data or the check fails.
    """
    import msgspec

    from mdlake.render.status import status_lines, status_rows

    found = open_lake().status()
    if form is Format.JSON:
        frames = {name: rows.to_dicts() for name, rows in found.frames.items()}
        head = {"verdict": found.verdict, "exit_code": found.exit_code, "now": found.now}
        print(msgspec.json.encode(head | {"troubles": found.troubles} | frames).decode())
    elif form is Format.CSV:
        show(status_rows(found), form)
    else:
        print_lines(status_lines(found, table))
    raise typer.Exit(found.exit_code)


@app.command()
def runs(
    run: Annotated[int | None, argument("[ID]", "Show this run's report.")] = None,
    last: Annotated[int, typer.Option(metavar="N", min=1, help="How many runs to list.")] = 20,
    form: FormatOption = Format.TABLE,
) -> None:
    """List the latest runs, or show one run's report."""

    lake = open_lake()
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


@app.command()
def gaps(
    symbols: Symbols = None,
    timeframe: OnlyTimeframeOption = None,
    state: Annotated[
        list[str] | None,
        option("S", "Only gaps in this state: open, failed, empty, too-old, quarantined or filled."),
    ] = None,
    every: Annotated[
        bool,
        flag(
            "--all", "List gaps in every state. With --fill, also retry those that a provider said it lacks."
        ),
    ] = False,
    fill: Annotated[
        bool, flag("--fill", "Fetch the missing bars from the provider, and then from its fallback.")
    ] = False,
    form: FormatOption = Format.TABLE,
) -> None:
    """List missing bars and why they are missing, or fetch them."""
    from mdlake.render.gaps import gap_summary

    if state and (every or fill):
        raise UsageError("--state cannot be used with --all or --fill. Leave one out.")
    lake, chosen = open_lake(), symbols or None
    if not fill:
        listed = lake.gaps(chosen, timeframe, "all" if every else state or None)
        _show_gaps(listed, form, whole=bool(symbols))
        counted_gaps = listed if every or state else lake.gaps(chosen, timeframe, "all")
        say("\n".join(gap_summary(counted_gaps, listed.height)))
        return
    with showing_progress(lake.events):
        report = lake.fill_gaps(chosen, timeframe, again=every)
    show_report(report, form)
    say("\n".join(gap_summary(lake.gaps(chosen, timeframe, "all"))))
    raise typer.Exit(report.exit_code)


def _show_gaps(gaps: "pl.DataFrame", form: Format, whole: bool) -> None:
    """Print the gaps. A long table becomes totals for the worst series, unless the `whole` is wanted."""
    from mdlake.render.gaps import gap_table, gap_totals

    if form is not Format.TABLE:
        show(gaps, form)
    elif gaps.height > _MOST_GAPS and not whole:
        series = gap_totals(gaps)
        show(series.head(_MOST_GAPS), form)
        worst = f"the {_MOST_GAPS} largest of {series.height:,} " if series.height > _MOST_GAPS else ""
        say(f"These are {worst}totals. `mdlake gaps SYMBOL` or --format csv lists each gap.")
    elif gaps.height:
        show(gap_table(gaps), form)
