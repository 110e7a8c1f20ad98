"""The commands `list`, `add`, `remove`, `map`, `rename`, `merge`, `delist` and `lookup`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from mdlake.cli.app import Format, FormatOption, app
from mdlake.cli.output import show, show_unless_empty
from mdlake.cli.parameters import (
    AssetClassOption,
    EncodingOption,
    MarketOption,
    Symbol,
    argument,
    end_option,
    flag,
    option,
    refuse_files,
    start_option,
    symbols_argument,
    timeframe_option,
    universe_option,
)
from mdlake.cli.session import open_lake, say
from mdlake.model.errors import UsageError
from mdlake.model.text import counted, name_some

if TYPE_CHECKING:
    from mdlake import Change, ListUpdate

_MOST_LISTED = 20


@app.command("list")
def list_(
    text: Annotated[str, argument("[TEXT]", "Part of a symbol or of a company's name.")] = "",
    form: FormatOption = Format.TABLE,
) -> None:
    """List the lake's instruments, with the dates that their bars cover."""

    rows = open_lake().instruments(text)
    show_unless_empty(rows, form)
    say(f"{counted(rows.height, 'instrument')}." + " `mdlake add SYMBOL` adds one." * rows.is_empty())


@app.command()
def add(
    symbols: Annotated[
        list[str] | None,
        argument("[SYMBOL]...", "Symbols as mdlake or a provider writes them, such as AAPL or THYAO.XIST."),
    ] = None,
    file: Annotated[
        Path | None, option("F", "Read the symbols from a list, or from a table with a symbol column.")
    ] = None,
    lists: Annotated[
        list[str] | None,
        option("NAME", "Add the list sp500, us-stocks or us-etfs, and keep it current.", "--list"),
    ] = None,
    delisted: Annotated[
        bool, flag("--delisted", "With --list, also add the stocks that your provider lists as delisted.")
    ] = False,
    market: MarketOption = None,
    asset_class: AssetClassOption = None,
    universe: Annotated[str | None, universe_option("Make them members of this universe.")] = None,
    timeframe: Annotated[
        list[str] | None, timeframe_option("Fetch this timeframe as well as 1d. You can repeat this option.")
    ] = None,
    provider: Annotated[
        str | None, option("P", "Fetch from this provider, instead of the one under [routes] in lake.toml.")
    ] = None,
    new: Annotated[
        bool, flag("--new", "Add a new instrument, because the ticker now belongs to another company.")
    ] = False,
    kind: Annotated[
        str | None, option("TYPE", "Say what they are, such as stock, etf or preferred.", "--type")
    ] = None,
    encoding: EncodingOption = None,
    form: FormatOption = Format.TABLE,
) -> None:
    """Add symbols, so that each refresh fetches their bars."""
    import polars as pl

    refuse_files(symbols, "--file")
    typed = [symbol for text in symbols or [] for symbol in text.split(",") if symbol.strip()]
    listed = pl.DataFrame()
    if file:
        from mdlake.lake.standalone import read_symbols

        listed = read_symbols(file, encoding, market)
        typed += listed["symbol"].to_list()
    if not typed and not lists:
        raise UsageError("Name a symbol, a file of them with --file, or a list such as `--list sp500`.")
    if lists and any([market, asset_class, universe, timeframe, provider, new, kind]):
        raise UsageError(
            "--list takes no other option but --delisted. Its instruments follow [routes] in lake.toml."
        )
    if delisted and not lists:
        raise UsageError("--delisted goes with `--list us-stocks`. A symbol that you name needs no option.")
    lake = open_lake(create="empty")
    for name in lists or []:
        _report_list(lake.add_list(name, delisted=delisted))
    if not typed:
        say("`mdlake refresh` fetches the bars that your provider has, and keeps each list current.")
        return
    added = lake.add(
        typed,
        market=market,
        asset_class=asset_class,
        universe=universe,
        timeframes=timeframe or (),
        provider=provider,
        type=kind,
        # A saved list may be older than a delisting, whereas a typed ticker is one that trades today.
        new=new if new or file else None,
    )
    rows = added.select("symbol", "asset_class", "market", "calendar", "benchmark", "provider", "timeframes")
    if form is Format.TABLE and rows.height > _MOST_LISTED:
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
    symbols: Annotated[list[str], symbols_argument("SYMBOL...")],
    purge: Annotated[
        bool, flag("--purge", "Delete their bars and actions too. This cannot be undone.")
    ] = False,
) -> None:
    """Stop fetching and scanning symbols. Their data is kept."""
    names = name_some(open_lake().remove(symbols, purge=purge))
    if purge:
        say(f"Deleted {names}, with all data.")
    else:
        say(f"Removed {names}. The bars stay readable: `mdlake add` resumes, and --purge deletes them.")


@app.command("map")
def map_symbol(
    symbol: Annotated[str | None, symbols_argument("[SYMBOL]")] = None,
    provider: Annotated[str | None, argument("[PROVIDER]")] = None,
    provider_symbol: Annotated[str | None, argument("[PROVIDER_SYMBOL]")] = None,
    start: Annotated[str | None, start_option("The mapping's first day.", "--from")] = None,
    end: Annotated[str | None, end_option("The mapping's last day.", "--to")] = None,
    use: Annotated[bool, flag("--use", "Fetch the symbol from this provider from now on.")] = False,
    form: FormatOption = Format.TABLE,
) -> None:
    """Show or set what providers call a symbol."""

    lake = open_lake()
    if symbol and provider:
        lake.map(symbol, provider, provider_symbol or "", start=start, end=end, use=use)
    show(lake.mappings(symbol), form)


@app.command()
def rename(
    old: Annotated[str, symbols_argument("OLD")],
    new: Annotated[str, argument("NEW")],
    on: Annotated[str, option("DATE", "The first day under the new ticker.")],
) -> None:
    """Give an instrument a new ticker. It keeps its history, and both tickers find it."""
    change = open_lake().rename(old, new, on)
    _report_change(f"{old.upper()} is {change.symbol} from {on}. Both names find its whole history.", change)


@app.command()
def merge(
    old: Annotated[str, symbols_argument("OLD")], into: Annotated[str, symbols_argument("INTO")]
) -> None:
    """Merge two instruments that are the same security. This cannot be undone."""
    change = open_lake().merge(old, into)
    _report_change(f"Merged {old.upper()} into {change.symbol} in run {change.run}.", change)


@app.command()
def delist(
    symbol: Symbol,
    on: Annotated[str | None, option("DATE", "The first day without trading.")] = None,
    split: Annotated[
        bool,
        flag("--split", "Move the bars from that day on to a new instrument, because the ticker was reused."),
    ] = False,
    undo: Annotated[bool, flag("--undo", "Undo the delisting.")] = False,
) -> None:
    """Mark an instrument as delisted. Scans of earlier dates still include it."""
    if undo == bool(on) or (undo and split):
        raise UsageError("Give either --on, with the first day without trading, or --undo.")
    if on:
        change = open_lake().delist(symbol, on, split=split)
        _report_change(
            f"Delisted {change.symbol}. Its bars are kept, and scans of earlier dates still include it.",
            change,
        )
    else:
        say(f"{open_lake().relist(symbol).symbol} is listed again.")


@app.command()
def lookup(
    symbol: Annotated[str | None, symbols_argument("[SYMBOL]")] = None,
    on: Annotated[
        str | None, option("DATE", "Show only the instrument that had the ticker on this day.")
    ] = None,
    form: FormatOption = Format.TABLE,
) -> None:
    """Show which instruments have had a ticker, and when.

    Without a symbol, it lists every rename and delisting.
    """

    if on and not symbol:
        raise UsageError("--on needs a ticker to look up.")
    lake = open_lake()
    rows = lake.tickers(symbol)
    show(rows.filter(symbol=lake.lookup(symbol, on)) if symbol and on else rows, form)
    if rows.is_empty() and not symbol:
        say("No instrument has been renamed or delisted.")


def _report_change(headline: str, change: "Change") -> None:
    say("\n".join([headline, *change.notes]))


def _report_list(update: "ListUpdate") -> None:
    is_new = len(update.joined) == update.members
    changes = "" if is_new else f" Since the last update, {update.changes or 'nothing has changed'}."
    say(f"{update.name} has {counted(update.members, 'member')} as of {update.date}.{changes}")
    if update.past_members:
        past, lacking = counted(update.past_members, "past member"), update.without_bars
        say(f"It also has {past}. Studies leave out those with no bars, which is {lacking:,} so far.")
    for note in update.notes:
        say(note)
