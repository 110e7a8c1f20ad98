"""The commands `scan`, `explain` and `functions`."""

import re
import textwrap
from typing import TYPE_CHECKING, Annotated

import typer

from mdlake.cli.app import Format, FormatOption, app
from mdlake.cli.output import new_page, show, show_unless_empty, write_page
from mdlake.cli.parameters import (
    AsOfOption,
    ColumnOption,
    DescendingOption,
    HtmlOption,
    Scan,
    ScanDayOption,
    ScanEndOption,
    ScanStartOption,
    SortOption,
    Symbol,
    TimeframeOption,
    UniverseOption,
    flag,
    option,
    scan_argument,
)
from mdlake.cli.session import launcher, open_lake, say
from mdlake.model.errors import UsageError
from mdlake.model.text import counted

if TYPE_CHECKING:
    from mdlake import Lake


@app.command()
def scan(
    condition: Annotated[str | None, scan_argument("[NAME_OR_EXPR]")] = None,
    on: ScanDayOption = None,
    start: ScanStartOption = None,
    end: ScanEndOption = None,
    since: Annotated[
        str | None,
        option("DATE|refresh", "Mark the hits that are new since this day, or since the last refresh."),
    ] = None,
    new: Annotated[bool, flag("--new", "List only the new hits.")] = False,
    timeframe: TimeframeOption = "1d",
    universe: UniverseOption = None,
    column: ColumnOption = None,
    sort: SortOption = None,
    descending: DescendingOption = False,
    limit: Annotated[int | None, option("N", "Show at most N hits.")] = None,
    offset: Annotated[int, option("N", "Skip the first N hits.")] = 0,
    as_of: AsOfOption = None,
    save: Annotated[
        str | None,
        option("NAME", "Also save the scan with its columns and order, so that each refresh runs it."),
    ] = None,
    replace: Annotated[bool, flag("--replace", "Let --save overwrite a scan of that name.")] = False,
    html: HtmlOption = None,
    form: FormatOption = Format.TABLE,
) -> None:
    """List the instruments that meet a condition.

    Without a condition, it lists the saved scans, or with --new, the new hits of all of them.
    """
    from mdlake.render.scans import scan_summary

    lake = open_lake()
    if save is not None and (condition is None or universe or timeframe != "1d"):
        raise UsageError(
            "--save needs a condition, and a saved scan runs on the daily bars of the whole lake. To keep "
            "it to a universe, add `and in_universe('NAME')` to the condition."
        )
    if condition is None and (new or html):
        if any([on, start, end, column, sort, limit, offset, as_of, html, timeframe != "1d"]):
            raise UsageError(
                f"Name a scan to use with these options, as in `{launcher()} scan oversold --new`. "
                f"`{launcher()} digest` writes a page of all saved scans."
            )
        _list_new_hits(lake, since, universe, form)
        return
    if condition is None:
        show(lake.saved_scans().select("scan", "expression", "bars"), form)
        say(f"Run one with `{launcher()} scan NAME`. To add your own, give a condition and `--save NAME`.")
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
        new=new,
    )
    if save is not None:
        lake.save_scan(
            save, condition, columns=column or None, sort=sort, descending=descending, replace=replace
        )
    show_unless_empty(result.hits, form)
    if result.dates:
        say(" ".join(scan_summary(result, since is not None)))
    else:
        where = " in that range" if result.ranged else ""
        say(f"There are no {timeframe} bars to scan{where}. Load some with `{launcher()} refresh`.")
    for note in result.notes:
        say(note)
    if save is not None:
        say(f"Saved it in lake.toml. Each refresh now runs it, and so does `{launcher()} scan {save}`.")
    if html is not None:
        write_page(result, html)


def _list_new_hits(lake: "Lake", since: str | None, universe: str | None, form: Format) -> None:
    hits = lake.saved_hits(since).filter("new").drop("new")
    if universe:
        hits = hits.join(lake.members(universe), "symbol", "semi", maintain_order="left")
    show_unless_empty(hits, form)
    scans = counted(hits["scan"].n_unique(), "saved scan")
    say(f"{counted(hits.height, 'new hit')} in {scans}." if hits.height else "No saved scan has a new hit.")


@app.command()
def explain(
    scan: Scan,
    symbol: Symbol,
    on: Annotated[
        str | None, option("DATE", "The day to explain.  [default: the last day with bars]")
    ] = None,
    timeframe: TimeframeOption = "1d",
    universe: UniverseOption = None,
    form: FormatOption = Format.TABLE,
) -> None:
    """Explain why an instrument is or is not a hit of a scan, clause by clause."""
    import msgspec

    from mdlake.render.explanation import draw_explanation, explanation_rows

    lake = open_lake()
    if re.fullmatch(r"[A-Z][A-Z0-9.-]*", scan) and symbol.islower() and symbol in lake.saved_scans()["scan"]:
        raise UsageError(f"The scan comes first: `{launcher()} explain {symbol} {scan}`.")
    result = lake.explain(scan, symbol, on, timeframe, universe)
    if form is Format.JSON:
        print(msgspec.json.encode(result, enc_hook=lambda frame: frame.to_dicts()).decode())
    elif form is Format.CSV:
        show(explanation_rows(result), form)
    else:
        draw_explanation(new_page(), result)


@app.command()
def functions(
    search: Annotated[
        str,
        typer.Argument(
            metavar="[WORD]", help="List only the functions that mention this word.", show_default=False
        ),
    ] = "",
    form: FormatOption = Format.TABLE,
) -> None:
    """List the functions and names that scans and features can use, with examples."""
    import polars as pl

    from mdlake.lake.standalone import list_functions

    words = pl.concat_str("name", "family", "meaning", separator=" ").str.to_lowercase()
    found = list_functions().filter(words.str.contains(search.lower(), literal=True))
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
