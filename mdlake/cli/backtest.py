"""The commands `backtest` and `factor`."""

from typing import Annotated

from mdlake.cli.app import Format, FormatOption, app
from mdlake.cli.output import write_page
from mdlake.cli.parameters import (
    EndOption,
    HtmlOption,
    StartOption,
    UniverseOption,
    argument,
    option,
    scan_argument,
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
from mdlake.cli.session import open_lake

_BACKTEST_TABLES = (
    "summary comparison equity random by_year by_month drawdowns trades fills holdings positions orders grid "
    "walk_forward"
).split()
_FACTOR_TABLES = "summary ic spread quantiles decay by_year by_sector".split()


@app.command()
def backtest(
    entry: Annotated[str, scan_argument("[NAME_OR_EXPR]")] = "True",
    rank: Annotated[str | None, option("EXPR", "Prefer the hits for which this is greatest.")] = None,
    top: Annotated[int, option("N", "How many positions to hold at most. Each gets 1/N of the equity.")] = 10,
    rebalance: Annotated[
        str | None, option("PERIOD", "Choose the positions afresh: daily, weekly, monthly or quarterly.")
    ] = None,
    exit: ExitOption = None,
    stop: StopOption = None,
    target: TargetOption = None,
    hold: Annotated[int | None, option("N", "Close a position at the close of its Nth session.")] = None,
    short: ShortOption = False,
    cost_bps: CostOption = 5,
    cash: Annotated[float, option("AMOUNT", "The starting cash.")] = 100_000,
    universe: UniverseOption = None,
    start: StartOption = None,
    end: EndOption = None,
    param: ParamOption = None,
    trades: TradesOption = None,
    table: Annotated[str | None, table_option(_BACKTEST_TABLES)] = None,
    html: HtmlOption = None,
    form: FormatOption = Format.TABLE,
) -> None:
    """Simulate a portfolio, and compare it with random ones.

    It decides at each close and trades at the next open. Without a scan, every instrument is a hit.
    """
    from mdlake.render.backtest import draw_backtest

    lake = open_lake()
    result = lake.backtest(
        entry,
        rank=rank,
        top=top,
        rebalance=rebalance,
        exit=exit,
        stop=stop,
        target=target,
        hold=hold,
        short=short,
        cost_bps=cost_bps,
        cash=cash,
        universe=universe,
        start=start,
        end=end,
        params=parse_params(param),
    )
    report(result, draw_backtest, table, form)
    write_trades(lake, result.trades, trades)
    if html is not None:
        write_page(result, html)


@app.command()
def factor(
    expression: Annotated[str, argument("EXPR", 'The value to rank by, in quotes, such as "returns(126)".')],
    horizons: HorizonsOption = "1,5,20",
    quantiles: Annotated[int, option("N", "How many groups to split each day's ranking into.")] = 5,
    universe: UniverseOption = None,
    start: StartOption = None,
    end: EndOption = None,
    table: Annotated[str | None, table_option(_FACTOR_TABLES)] = None,
    html: HtmlOption = None,
    form: FormatOption = Format.TABLE,
) -> None:
    """Measure how well a value ranks instruments by their later returns."""
    from mdlake.render.factor import draw_factor

    result = open_lake().factor(expression, parse_horizons(horizons), quantiles, universe, start, end)
    report(result, draw_factor, table, form)
    if html is not None:
        write_page(result, html)
