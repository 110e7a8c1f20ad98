"""`scan` and `functions`."""

from typing import TYPE_CHECKING, Annotated

import typer

from mdlake.cli.app import Format, FormatOption, TimeframeOption, app
from mdlake.cli.session import launcher, open_lake, say

if TYPE_CHECKING:
    from mdlake.research.scans import ScanResult

ScanArgument = Annotated[
    str | None,
    typer.Argument(metavar="[NAME_OR_EXPR]", help='A saved scan, or a condition like "rsi(14) < 30".'),
]
OnOption = Annotated[
    str | None, typer.Option(metavar="D", help="The day.  [default: each market's last closed one]")
]


@app.command()
def scan(
    context: typer.Context,
    condition: ScanArgument = None,
    on: OnOption = None,
    timeframe: TimeframeOption = "1d",
    universe: Annotated[str | None, typer.Option(metavar="U", help="Only that day's members.")] = None,
    form: FormatOption = Format.TABLE,
) -> None:
    """List the instruments for which a condition holds, or with none the saved scans."""
    from mdlake.cli.output import show
    from mdlake.research.reference import scan_table

    lake = open_lake(context)
    if condition is None:
        show(scan_table(lake.settings), form)
        say(f"Run one with `{launcher()} scan NAME`. Your own go under [scans] in lake.toml.")
        return
    result = lake.scan_result(condition, on, timeframe, universe)
    if result.hits.height or form is not Format.TABLE:
        show(result.hits, form)
    if result.dates:
        say(_summary(result))
    else:
        say(f"There are no {timeframe} bars to scan. Load some with `{launcher()} refresh` or `import`.")


@app.command()
def functions(form: FormatOption = Format.TABLE) -> None:
    """List the functions for features and scans, each with an example and the bars that it needs."""
    from mdlake.cli.output import show
    from mdlake.research.reference import function_table

    show(function_table(), form)


def _summary(result: "ScanResult") -> str:
    markets: dict[str, list[str]] = {}
    for market, day in result.dates.items():
        markets.setdefault(str(day), []).append(market)
    days = ", ".join(f"{day} ({', '.join(names)})" for day, names in markets.items())
    sentences = [f"{result.hits.height:,} of {result.scanned:,} matched on {days}."]
    if result.undefined:
        sentences.append(f"{result.undefined:,} could not be judged: too little history, or a value missing.")
    if result.no_bar:
        sentences.append(f"Left out for having no bar that day: {result.no_bar:,}.")
    return " ".join(sentences)
