"""`explain`, `study`, `pairs`, `correlations`, `breadth` and `show`."""

import re
from dataclasses import asdict
from typing import Annotated

import typer

from mdlake.cli.app import Format, FormatOption, app
from mdlake.cli.parameters import (
    EndOption,
    Scan,
    StartOption,
    Symbol,
    TimeframeOption,
    UniverseOption,
    option,
    symbols_argument,
)
from mdlake.cli.session import launcher, open_lake, say
from mdlake.model.errors import MdlakeError, UsageError

Compared = Annotated[
    list[str] | None, symbols_argument("[SYMBOL]...", "Two or more.  [default: all, up to 1,000]")
]
On = Annotated[str | None, option("DATE", "The day.  [default: the last one with bars]")]
Bars = Annotated[int, option("N", "How many daily bars to use, up to that day.")]
Top = Annotated[
    int | None, typer.Option(metavar="N", min=1, help="How many pairs to list.  [default: 15; all as data]")
]
_TOP = 15


@app.command()
def explain(
    context: typer.Context,
    scan: Scan,
    symbol: Symbol,
    on: On = None,
    timeframe: TimeframeOption = "1d",
    universe: UniverseOption = None,
    form: FormatOption = Format.TABLE,
) -> None:
    """Say why an instrument is, or is not, a hit: clause by clause, or by what its data lacks."""
    from mdlake.cli.drawings import explanation

    lake = open_lake(context)
    if re.fullmatch(r"[A-Z][A-Z0-9.-]*", scan) and symbol.islower() and symbol in lake.saved_scans()["scan"]:
        raise UsageError(f"The scan comes first: `{launcher()} explain {symbol} {scan}`.")
    explanation.draw(lake.explain(scan, symbol, on, timeframe, universe), form)


@app.command()
def study(
    context: typer.Context,
    scan: Scan,
    horizons: Annotated[str, option("N,N", "Trading days to hold.")] = "1,5,10,20",
    short: Annotated[bool, typer.Option("--short", help="Sell each hit short.")] = False,
    cooldown: Annotated[int, option("N", "Count a hit only after N days without one; 0 counts all.")] = 5,
    start: StartOption = None,
    end: EndOption = None,
    universe: UniverseOption = None,
    trades: Annotated[str | None, option("FILE", "Write the single trades, in a format of `export`.")] = None,
    form: FormatOption = Format.TABLE,
) -> None:
    """Show what followed a scan's past hits, entered at the next open."""
    from mdlake.cli.drawings import study

    try:
        held = [int(each) for each in horizons.split(",")]
    except ValueError:
        raise UsageError(f"{horizons!r} is not a list of horizons. Write it like 5,20.") from None
    lake = open_lake(context)
    result = lake.study(scan, held, short=short, cooldown=cooldown, start=start, end=end, universe=universe)
    study.draw(result, form)
    if trades is not None:
        say(f"Wrote {lake.export(result.trades, trades):,} trades to {trades}.")


@app.command()
def pairs(
    context: typer.Context,
    symbols: Compared = None,
    universe: UniverseOption = None,
    on: On = None,
    bars: Bars = 252,
    prices: Annotated[bool, typer.Option("--prices", help="Test prices, not their logarithms.")] = False,
    top: Top = None,
    form: FormatOption = Format.TABLE,
) -> None:
    """Test pairs for cointegration. Two symbols also get a chart of their spread."""
    from mdlake.cli.drawings import pairs

    result = open_lake(context).pairs(symbols or None, universe=universe, on=on, bars=bars, logs=not prices)
    pairs.draw(result, top or (_TOP if form is Format.TABLE else result.table.height), form)


@app.command()
def correlations(
    context: typer.Context,
    symbols: Compared = None,
    universe: UniverseOption = None,
    on: On = None,
    bars: Bars = 252,
    form: FormatOption = Format.TABLE,
) -> None:
    """Show how daily returns correlate: the matrix, or its extremes where it is too wide."""
    from mdlake.cli.drawings.pairs import draw_correlations

    result = open_lake(context).correlations(symbols or None, universe=universe, on=on, bars=bars)
    draw_correlations(result, form)


@app.command()
def breadth(
    context: typer.Context,
    universe: UniverseOption = None,
    market: Annotated[str | None, option("M", "Only this market, such as US.")] = None,
    start: StartOption = None,
    end: EndOption = None,
    form: FormatOption = Format.TABLE,
) -> None:
    """Show how many instruments rise, fall and stand above their averages, over the last year."""
    from mdlake.cli.drawings import breadth

    breadth.draw(open_lake(context).breadth(universe, market=market, start=start, end=end), form)


@app.command()
def show(
    context: typer.Context,
    symbol: Symbol,
    timeframe: TimeframeOption = "1d",
    traded: Annotated[bool, typer.Option("--traded", help="Chart prices as traded, not adjusted.")] = False,
) -> None:
    """Show one instrument: a chart, features, actions, data health, and the scans that hold it."""
    from mdlake.cli.drawings import profile

    lake = open_lake(context)
    found = lake.show(symbol, timeframe, adjusted=not traded)
    try:
        sentiment = lake.sentiment(symbol)
    except MdlakeError as error:
        sentiment = None
        say(f"Sentiment is left out. {error}")
    profile.draw(found, asdict(lake.links(symbol)), lake.fills(symbol), sentiment)
