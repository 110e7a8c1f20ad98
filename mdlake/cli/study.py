"""The commands `study`, `show`, `pairs`, `correlations` and `breadth`."""

from typing import Annotated

import typer

from mdlake.cli.app import Format, FormatOption, app
from mdlake.cli.output import new_page, show, write_page
from mdlake.cli.parameters import (
    EndOption,
    HtmlOption,
    Scan,
    StartOption,
    Symbol,
    TimeframeOption,
    UniverseOption,
    flag,
    option,
    symbols_argument,
)
from mdlake.cli.rules import (
    CostOption,
    ExitOption,
    HorizonsOption,
    ParamOption,
    ShortOption,
    StopOption,
    TargetOption,
    TradesOption,
    parse_horizons,
    parse_params,
    report,
    table_option,
    write_trades,
)
from mdlake.cli.session import open_lake, say
from mdlake.model.errors import MdlakeError

Compared = Annotated[
    list[str] | None, symbols_argument("[SYMBOL]...", "Two or more symbols.  [default: all, up to 1,000]")
]
On = Annotated[str | None, option("DATE", "The last day to use.  [default: the last day with bars]")]
Bars = Annotated[int, option("N", "How many daily bars to use, up to that day.")]
Top = Annotated[
    int | None,
    typer.Option(metavar="N", min=1, help="How many pairs to list.  [default: 15, or all in CSV and JSON]"),
]
_TOP = 15
_STUDY_TABLES = "summary by_year exits trades grid walk_forward".split()


@app.command()
def study(
    scan: Scan,
    horizons: HorizonsOption = "1,5,10,20",
    short: ShortOption = False,
    cooldown: Annotated[
        int,
        option(
            "N", "Skip a hit if the same instrument had one in the N days before. With 0, none is skipped."
        ),
    ] = 5,
    start: StartOption = None,
    end: EndOption = None,
    universe: UniverseOption = None,
    exit: ExitOption = None,
    stop: StopOption = None,
    target: TargetOption = None,
    cost_bps: CostOption = 0,
    param: ParamOption = None,
    trades: TradesOption = None,
    table: Annotated[str | None, table_option(_STUDY_TABLES)] = None,
    html: HtmlOption = None,
    form: FormatOption = Format.TABLE,
) -> None:
    """Show the returns that followed a scan's past hits.

    Each trade is entered at the open after the hit, and held to its horizon unless a rule closes it sooner.
    """
    from mdlake.render.study import draw_study

    lake = open_lake()
    result = lake.study(
        scan,
        parse_horizons(horizons),
        short=short,
        cooldown=cooldown,
        start=start,
        end=end,
        universe=universe,
        exit=exit,
        stop=stop,
        target=target,
        cost_bps=cost_bps,
        params=parse_params(param),
    )
    report(result, draw_study, table, form)
    write_trades(lake, result.trades, trades)
    if html is not None:
        write_page(result, html)


@app.command("show")
def show_instrument(
    symbol: Symbol,
    timeframe: TimeframeOption = "1d",
    traded: Annotated[bool, flag("--traded", "Chart prices as traded, instead of adjusted.")] = False,
    overlay: Annotated[
        list[str] | None,
        option("[NAME=]EXPR", "Draw this among the prices, instead of the averages. You can repeat it."),
    ] = None,
    pane: Annotated[
        list[str] | None, option("[NAME=]EXPR", "Draw this below the prices. You can repeat it.")
    ] = None,
    bars: Annotated[int, option("N", "How many of the newest bars a web page gets.")] = 500,
    html: HtmlOption = None,
) -> None:
    """Show one instrument's chart, features, actions, data health and scan hits."""
    from mdlake.render.profile import draw_profile

    lake = open_lake()
    found = lake.show(
        symbol, timeframe, adjusted=not traded, bars=bars, overlays=overlay or (), panes=pane or ()
    )
    try:
        sentiment = lake.sentiment(symbol)
    except MdlakeError as error:
        sentiment = None
        say(f"Sentiment is left out. {error}")
    draw_profile(new_page(), found, lake.links(symbol), lake.fills(symbol), sentiment)
    if html is not None:
        write_page(found, html)


@app.command()
def pairs(
    symbols: Compared = None,
    universe: UniverseOption = None,
    on: On = None,
    bars: Bars = 252,
    prices: Annotated[bool, flag("--prices", "Test the prices instead of their logarithms.")] = False,
    top: Top = None,
    html: HtmlOption = None,
    form: FormatOption = Format.TABLE,
) -> None:
    """Test pairs of instruments for cointegration.

    With two symbols, it also charts their spread.
    """
    from mdlake.render.comparisons import draw_pairs, pair_warnings

    result = open_lake().pairs(symbols or None, universe=universe, on=on, bars=bars, logs=not prices)
    page, count = new_page(), result.table.height
    if form is Format.TABLE:
        draw_pairs(page, result, min(top or _TOP, count))
    else:
        show(result.table.head(min(top or count, count)), form)
    page.warn(pair_warnings(result))
    if html is not None:
        write_page(result, html)


@app.command()
def correlations(
    symbols: Compared = None,
    universe: UniverseOption = None,
    on: On = None,
    bars: Bars = 252,
    form: FormatOption = Format.TABLE,
) -> None:
    """Show the correlations of daily returns.

    If the matrix is too wide for the terminal, it shows the highest and lowest pairs.
    """
    from mdlake.render.comparisons import draw_correlations

    result = open_lake().correlations(symbols or None, universe=universe, on=on, bars=bars)
    page = new_page()
    if form is Format.TABLE:
        draw_correlations(page, result)
    else:
        show(result.matrix, form)
    page.warn(result.panel.warnings)


@app.command()
def breadth(
    universe: UniverseOption = None,
    market: Annotated[str | None, option("M", "Only this market, such as US.")] = None,
    start: StartOption = None,
    end: EndOption = None,
    html: HtmlOption = None,
    form: FormatOption = Format.TABLE,
) -> None:
    """Show how many instruments rose, fell or closed above their averages.

    It covers the last year, unless you give --start.
    """
    from mdlake.render.comparisons import draw_breadth

    days = open_lake().breadth(universe, market=market, start=start, end=end)
    if form is not Format.TABLE:
        show(days, form)
    elif days.is_empty():
        say("No member has a daily bar in this range. Check --start and --end.")
    else:
        draw_breadth(new_page(), days)
    if html is not None:
        write_page(days, html)
