"""`add`, `remove` and `map`."""

from pathlib import Path
from typing import Annotated

import typer

from mdlake.cli.app import AssetClassOption, Format, FormatOption, MarketOption, app
from mdlake.cli.session import open_lake, say
from mdlake.model.errors import UsageError


@app.command()
def add(
    context: typer.Context,
    symbols: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[SYMBOL]...", help="In canonical or provider spelling, such as AAPL or THYAO.XIST."
        ),
    ] = None,
    file: Annotated[
        Path | None, typer.Option(metavar="F", help="A list of symbols, or a table with a symbol column.")
    ] = None,
    market: MarketOption = None,
    asset_class: AssetClassOption = None,
    universe: Annotated[
        str | None, typer.Option(metavar="U", help="Make them members of this universe.")
    ] = None,
    timeframe: Annotated[
        list[str] | None,
        typer.Option(metavar="T", help="Fetch this timeframe as well as 1d; may be repeated."),
    ] = None,
    provider: Annotated[
        str | None, typer.Option(metavar="P", help="Fetch from here, whatever the routes say.")
    ] = None,
    new: Annotated[
        bool, typer.Option("--new", help="A ticker that was given up now stands for another company.")
    ] = False,
    encoding: Annotated[
        str | None, typer.Option(metavar="E", help="The file's encoding, such as cp1254.")
    ] = None,
    form: FormatOption = Format.TABLE,
) -> None:
    """Add symbols, to be fetched by each refresh."""
    from mdlake.cli.output import show

    typed = [symbol for text in symbols or [] for symbol in text.split(",") if symbol.strip()]
    if file:
        from mdlake.providers.files import read_symbols

        typed += read_symbols(file, encoding)
    if not typed:
        raise UsageError("Name a symbol, or a list of them with --file.")
    added = open_lake(context, create="empty").add(
        typed,
        market=market,
        asset_class=asset_class,
        universe=universe,
        timeframes=timeframe or (),
        provider=provider,
        # A saved list may be older than a delisting; a typed ticker is one that trades today.
        new=new if new or file else None,
    )
    show(
        added.select("symbol", "asset_class", "market", "calendar", "benchmark", "provider", "timeframes"),
        form,
    )
    for note in added["note"].drop_nulls():
        say(note)
    made = int(added["new"].sum())
    known = f"; {added.height - made:,} already in the lake" if made < added.height else ""
    say(f"Added {made:,}{known}. `mdlake refresh` fetches the bars.")


@app.command()
def remove(
    context: typer.Context,
    symbols: Annotated[list[str], typer.Argument(metavar="SYMBOL...")],
    purge: Annotated[
        bool, typer.Option("--purge", help="Delete their bars and actions too, for good.")
    ] = False,
) -> None:
    """Stop fetching and scanning symbols. Their data stays."""
    from mdlake.model.wording import name_some

    names = name_some(open_lake(context).remove(symbols, purge=purge))
    if purge:
        say(f"Deleted {names}, with all data.")
    else:
        say(f"Removed {names}. The bars stay readable: `mdlake add` resumes, and --purge deletes them.")


@app.command("map")
def map_symbol(
    context: typer.Context,
    symbol: Annotated[str | None, typer.Argument(metavar="[SYMBOL]")] = None,
    provider: Annotated[str | None, typer.Argument(metavar="[PROVIDER]")] = None,
    provider_symbol: Annotated[str | None, typer.Argument(metavar="[PROVIDER_SYMBOL]")] = None,
    start: Annotated[
        str | None, typer.Option("--from", metavar="DATE", help="The mapping's first day.")
    ] = None,
    end: Annotated[str | None, typer.Option("--to", metavar="DATE", help="The mapping's last day.")] = None,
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
