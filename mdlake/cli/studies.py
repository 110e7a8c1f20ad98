"""`explain`, `study`, `pairs`, `correlations`, `breadth` and `show`."""

from dataclasses import asdict
from typing import Annotated

import typer

from mdlake.cli.app import Format, FormatOption, TimeframeOption, app
from mdlake.cli.session import open_lake, say
from mdlake.model.errors import MdlakeError, UsageError

Scan = Annotated[
    str, typer.Argument(metavar="NAME_OR_EXPR", help='A saved scan, or a condition like "rsi(14) < 30".')
]
Symbol = Annotated[str, typer.Argument(metavar="SYMBOL", help="An instrument in the lake.")]
Symbols = Annotated[
    list[str] | None, typer.Argument(metavar="[SYMBOL]...", help="Two or more.  [default: all, up to 1,000]")
]
Universe = Annotated[str | None, typer.Option(metavar="U", help="Only each day's members.")]
On = Annotated[str | None, typer.Option(metavar="D", help="The day.  [default: the last one with bars]")]
Start = Annotated[str | None, typer.Option(metavar="D", help="The first day.")]
End = Annotated[str | None, typer.Option(metavar="D", help="The last day.")]
Bars = Annotated[int, typer.Option(metavar="N", help="How many daily bars to use, up to that day.")]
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
    universe: Universe = None,
    form: FormatOption = Format.TABLE,
) -> None:
    """Say why an instrument is, or is not, a hit: clause by clause, or by what its data lacks."""
    from mdlake.cli.drawings import explanation

    explanation.draw(open_lake(context).explain(scan, symbol, on, timeframe, universe), form)


@app.command()
def study(
    context: typer.Context,
    scan: Scan,
    horizons: Annotated[str, typer.Option(metavar="N,N", help="Trading days to hold.")] = "1,5,10,20",
    short: Annotated[bool, typer.Option("--short", help="Sell each hit short.")] = False,
    cooldown: Annotated[
        int, typer.Option(metavar="N", help="Count a hit only after N days without one; 0 counts all.")
    ] = 5,
    start: Start = None,
    end: End = None,
    universe: Universe = None,
    trades: Annotated[
        str | None, typer.Option(metavar="FILE", help="Write the single trades, in a format of `export`.")
    ] = None,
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
    symbols: Symbols = None,
    universe: Universe = None,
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
    symbols: Symbols = None,
    universe: Universe = None,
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
    universe: Universe = None,
    market: Annotated[str | None, typer.Option(metavar="M", help="Only this market, such as US.")] = None,
    start: Start = None,
    end: End = None,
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
