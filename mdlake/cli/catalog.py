"""`list`, `add`, `remove` and `map`."""

from pathlib import Path
from typing import Annotated

import typer

from mdlake.cli.app import Format, FormatOption, app
from mdlake.cli.parameters import (
    AssetClassOption,
    EncodingOption,
    MarketOption,
    option,
    refuse_files,
    symbols_argument,
    timeframe_option,
    universe_option,
)
from mdlake.cli.session import open_lake, say
from mdlake.model.errors import UsageError
from mdlake.model.text import counted, name_some

_ONE_BY_ONE = 20


@app.command("list")
def list_(
    context: typer.Context,
    text: Annotated[
        str, typer.Argument(metavar="[TEXT]", help="Part of a symbol or of a company's name.")
    ] = "",
    form: FormatOption = Format.TABLE,
) -> None:
    """List the lake's instruments, with the days that their bars cover."""
    from mdlake.cli.output import show

    rows = open_lake(context).instruments(text)
    if rows.height or form is not Format.TABLE:
        show(rows, form)
    say(f"{counted(rows.height, 'instrument')}." + " `mdlake add SYMBOL` adds one." * rows.is_empty())


@app.command()
def add(
    context: typer.Context,
    symbols: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[SYMBOL]...", help="In canonical or provider spelling, such as AAPL or THYAO.XIST."
        ),
    ] = None,
    file: Annotated[Path | None, option("F", "A list of symbols, or a table with a symbol column.")] = None,
    market: MarketOption = None,
    asset_class: AssetClassOption = None,
    universe: Annotated[str | None, universe_option("Make them members of this universe.")] = None,
    timeframe: Annotated[
        list[str] | None,
        timeframe_option("Fetch this timeframe as well as 1d; may be repeated."),
    ] = None,
    provider: Annotated[str | None, option("P", "Fetch from here, whatever the routes say.")] = None,
    new: Annotated[
        bool, typer.Option("--new", help="A ticker that was given up now stands for another company.")
    ] = False,
    encoding: EncodingOption = None,
    form: FormatOption = Format.TABLE,
) -> None:
    """Add symbols, to be fetched by each refresh."""
    import polars as pl

    from mdlake.cli.output import show

    refuse_files(symbols, "--file")
    typed = [symbol for text in symbols or [] for symbol in text.split(",") if symbol.strip()]
    listed = pl.DataFrame()
    if file:
        from mdlake.formats.lists import read_watchlist
        from mdlake.model.markets import find_market

        listed = read_watchlist(file, encoding, find_market(market) if market else None)
        typed += listed["symbol"].to_list()
    if not typed:
        raise UsageError("Name a symbol, or a list of them with --file.")
    lake = open_lake(context, create="empty")
    added = lake.add(
        typed,
        market=market,
        asset_class=asset_class,
        universe=universe,
        timeframes=timeframe or (),
        provider=provider,
        # A saved list may be older than a delisting; a typed ticker is one that trades today.
        new=new if new or file else None,
    )
    rows = added.select("symbol", "asset_class", "market", "calendar", "benchmark", "provider", "timeframes")
    if form is Format.TABLE and rows.height > _ONE_BY_ONE:
        alike = rows.group_by(rows.columns[1:], maintain_order=True).agg("symbol")
        names = [name_some(each, 3) for each in alike["symbol"].to_list()]
        rows = alike.drop("symbol").insert_column(0, pl.Series("symbols", names))
    show(rows, form)
    for note in added["note"].drop_nulls():
        say(note)
    if listed.width > 1 and (found := lake.import_fundamentals(listed, market=market).found):
        say(f"Stored the file's {', '.join(listed.columns[1:])} for {counted(found, 'symbol')}.")
    made = int(added["new"].sum())
    known = f"; {added.height - made:,} already in the lake" if made < added.height else ""
    say(f"Added {made:,}{known}. `mdlake refresh` fetches the bars.")


@app.command()
def remove(
    context: typer.Context,
    symbols: Annotated[list[str], symbols_argument("SYMBOL...")],
    purge: Annotated[
        bool, typer.Option("--purge", help="Delete their bars and actions too, for good.")
    ] = False,
) -> None:
    """Stop fetching and scanning symbols. Their data stays."""
    names = name_some(open_lake(context).remove(symbols, purge=purge))
    if purge:
        say(f"Deleted {names}, with all data.")
    else:
        say(f"Removed {names}. The bars stay readable: `mdlake add` resumes, and --purge deletes them.")


@app.command("map")
def map_symbol(
    context: typer.Context,
    symbol: Annotated[str | None, symbols_argument("[SYMBOL]")] = None,
    provider: Annotated[str | None, typer.Argument(metavar="[PROVIDER]")] = None,
    provider_symbol: Annotated[str | None, typer.Argument(metavar="[PROVIDER_SYMBOL]")] = None,
    start: Annotated[str | None, option("DATE", "The mapping's first day.", "--from")] = None,
    end: Annotated[str | None, option("DATE", "The mapping's last day.", "--to")] = None,
    use: Annotated[
        bool, typer.Option("--use", help="Fetch the symbol from this provider from now on.")
    ] = False,
    form: FormatOption = Format.TABLE,
) -> None:
    """Show or set what providers call a symbol."""
    from mdlake.cli.output import show

    lake = open_lake(context)
    if symbol and provider:
        lake.map(symbol, provider, provider_symbol or "", start=start, end=end, use=use)
    show(lake.mappings(symbol), form)
