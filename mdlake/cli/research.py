"""`scan` and `functions`."""

import textwrap
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from mdlake.cli.app import Format, FormatOption, app
from mdlake.cli.parameters import (
    AsOfOption,
    ScanDayOption,
    TimeframeOption,
    UniverseOption,
    option,
    scan_argument,
)
from mdlake.cli.session import launcher, open_lake, say
from mdlake.model.text import name_some

if TYPE_CHECKING:
    from mdlake.research.scans import ScanResult


@app.command()
def scan(
    context: typer.Context,
    condition: Annotated[str | None, scan_argument("[NAME_OR_EXPR]")] = None,
    on: ScanDayOption = None,
    start: Annotated[str | None, option("DATE", "Scan every bar from this day.")] = None,
    end: Annotated[str | None, option("DATE", "Scan every bar up to this day.")] = None,
    since: Annotated[
        str | None, option("DATE|refresh", "Mark what is new since this day, or since the last refresh.")
    ] = None,
    timeframe: TimeframeOption = "1d",
    universe: UniverseOption = None,
    column: Annotated[
        list[str] | None,
        option("EXPR", "Show this, not what the scan mentions. Repeatable."),
    ] = None,
    sort: Annotated[str | None, option("EXPR", "Order the hits by this.")] = None,
    descending: Annotated[bool, typer.Option("--descending", help="Put the greatest first.")] = False,
    limit: Annotated[int | None, option("N", "Show at most so many hits.")] = None,
    offset: Annotated[int, option("N", "Skip so many hits first.")] = 0,
    as_of: AsOfOption = None,
    form: FormatOption = Format.TABLE,
) -> None:
    """List the instruments for which a condition holds, or with none the saved scans."""
    from mdlake.cli.output import show

    lake = open_lake(context)
    if condition is None:
        show(lake.saved_scans(), form)
        say(f"Run one with `{launcher()} scan NAME`. Your own go under [scans] in lake.toml.")
        return
    result = lake.scan_result(
        condition,
        on,
        timeframe,
        universe,
        start=start,
        end=end,
        columns=column or None,
        sort=sort,
        descending=descending,
        limit=limit,
        offset=offset,
        as_of=as_of,
        since=since,
    )
    if result.hits.height or form is not Format.TABLE:
        show(result.hits, form)
    ranged = bool(start or end)
    if result.dates:
        say(" ".join(_summary(result, ranged, since is not None)))
    else:
        where = " in that range" if ranged else ""
        say(f"There are no {timeframe} bars to scan{where}. Load some with `{launcher()} refresh`.")
    for note in result.notes:
        say(note)


@app.command()
def functions(
    search: Annotated[
        str, typer.Argument(metavar="[WORD]", help="Only those that mention this.", show_default=False)
    ] = "",
    form: FormatOption = Format.TABLE,
) -> None:
    """List the functions and names for features and scans, each with an example."""
    import polars as pl

    from mdlake.cli.output import show
    from mdlake.research.reference import function_table

    words = pl.concat_str("name", "family", "meaning", separator=" ").str.to_lowercase()
    found = function_table().filter(words.str.contains(search.lower(), literal=True))
    if form is not Format.TABLE:
        show(found, form)
        return
    if found.is_empty():
        say(f"No function mentions {search!r}. `{launcher()} functions` lists them all.")
    for (family,), rows in found.group_by("family", maintain_order=True):
        print(family.capitalize())
        for usage, example, meaning in rows.select("function", "example", "meaning").iter_rows():
            print(f"  {usage}" if example == usage else f"  {usage:<48} e.g. {example}")
            print(textwrap.indent(textwrap.fill(meaning, 100), " " * 6))


def _summary(result: "ScanResult", ranged: bool, since: bool) -> Iterator[str]:
    markets: dict[str, list[str]] = {}
    for market, day in result.dates.items():
        markets.setdefault(str(day), []).append(market)
    days = ", ".join(f"{day} ({', '.join(names)})" for day, names in markets.items())
    matched = "bars matched up to" if ranged else "matched on"
    yield f"{result.matched:,} of {result.scanned:,} {matched} {days}."
    if result.hits.height < result.matched:
        yield f"Shown: {result.hits.height:,}."
    if since and result.compared_with:
        yield f"New means since {' or '.join(map(str, sorted(set(result.compared_with.values()))))}."
    if result.dropped.height and not ranged:
        earlier = "then" if since else "the day before"
        yield f"Dropped since {earlier}: {name_some(result.dropped['symbol'].to_list())}."
    if result.warming_up:
        yield f"Still warming up: {result.warming_up:,}."
    if lacking := result.undefined - result.warming_up:
        yield f"{'Warming up or lacking' if ranged else 'Lacking'} a value: {lacking:,}."
    if result.no_bar:
        yield f"Left out as stale, with no bar that day: {result.no_bar:,}."
    if result.no_bar > result.scanned:
        yield "That is most of them: see `mdlake status`."
