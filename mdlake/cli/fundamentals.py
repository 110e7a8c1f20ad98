"""`fundamentals`."""

from collections import defaultdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from mdlake.cli.app import Format, FormatOption, app
from mdlake.cli.parameters import (
    DateFormatOption,
    DecimalOption,
    EncodingOption,
    MarketOption,
    Symbols,
    option,
    refuse_files,
)
from mdlake.cli.session import open_lake, say, showing_progress
from mdlake.model.errors import UsageError
from mdlake.model.text import name_some

if TYPE_CHECKING:
    from mdlake.lake import Lake
    from mdlake.pipeline.fundamentals import Learned

_AT_A_GLANCE = ["symbol", "known", "name", "sector", "currency", "market_value", "pe", "next_earnings"]


@app.command()
def fundamentals(
    context: typer.Context,
    symbols: Symbols = None,
    on: Annotated[str | None, option("DATE", "As known on this day; with --file, when it was known.")] = None,
    refresh: Annotated[bool, typer.Option("--refresh", help="Fetch them now, due or not.")] = False,
    links: Annotated[bool, typer.Option("--links", help="List Yahoo and TradingView pages instead.")] = False,
    file: Annotated[Path | None, option("F", "Store the facts in this table.")] = None,
    replace: Annotated[bool, typer.Option("--replace", help="Let the file overwrite past days.")] = False,
    market: MarketOption = None,
    date_format: DateFormatOption = None,
    decimal: DecimalOption = None,
    encoding: EncodingOption = None,
    form: FormatOption = Format.TABLE,
) -> None:
    """Show, fetch or load company facts: sector, market value, ratios and coming dates."""
    from mdlake.cli.output import show

    refuse_files(symbols, "--file")
    if file and (symbols or refresh or links):
        raise UsageError("--file stores a whole table. Pass no symbols, --refresh or --links with it.")
    if not file and (replace or market or date_format or decimal or encoding):
        raise UsageError("--replace, --market, --date-format, --decimal and --encoding go with --file.")
    if on and (refresh or links):
        raise UsageError("--refresh and --links are about today. Leave out --on.")
    lake, exit_code = open_lake(context), 0
    if file:
        learned = lake.import_fundamentals(
            file,
            on=on,
            replace=replace,
            market=market,
            date_format=date_format,
            decimal=decimal,
            encoding=encoding,
        )
        raise typer.Exit(_tell(learned))
    if refresh:
        with showing_progress(lake.events):
            learned = lake.refresh_fundamentals(symbols or None)
        exit_code = _tell(learned)
    if links:
        show(lake.link_table(symbols or None), form)
    else:
        _show_facts(lake, symbols or None, on, form)
    raise typer.Exit(exit_code)


def _show_facts(lake: "Lake", symbols: list[str] | None, on: str | None, form: Format) -> None:
    import polars as pl

    from mdlake.cli.output import show

    facts = lake.fundamentals(symbols, on)
    if facts.is_empty():
        say(
            f"No facts were known on {on}."
            if on
            else "No facts yet. Fetch them with --refresh, or use --file."
        )
    if form is not Format.TABLE:
        show(facts, form)
    elif symbols and len(symbols) == 1 and not facts.is_empty():
        whole = facts.hstack(lake.link_table(symbols).drop("symbol")).row(0, named=True)
        lines = [(name, _spelt(value)) for name, value in whole.items() if value is not None]
        show(pl.DataFrame(lines, ["fact", "value"], orient="row"), form)
    elif not facts.is_empty():
        show(
            facts.select(_AT_A_GLANCE).with_columns(pl.col("market_value").round(), pl.col("pe").round(1)),
            form,
        )
        say("Name one symbol, or pass --format csv, for all the facts.")


def _spelt(value: object) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if value >= 10_000 else f"{value:.2f}"
    return str(value)


def _tell(learned: "Learned") -> int:
    say(f"Run {learned.run}: facts of {learned.found:,} symbol(s), {learned.written:,} row(s) new.")
    for note in learned.notes:
        say(note)
    by_reason = defaultdict(list)
    for symbol, reason in learned.problems.items():
        by_reason[reason].append(symbol)
    for reason, named in by_reason.items():
        say(f"{name_some(named)}: {reason}")
    return learned.exit_code
