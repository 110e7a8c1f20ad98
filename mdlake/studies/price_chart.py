"""The bars of one instrument's chart, with expressions evaluated on the same basis.

Weekly and monthly candles are built from daily bars as they are needed, unless the lake stores them. Two
kinds of candle are drawn although scans leave them out. Lines skip a period that lacks a session, as scans
do. On the period under way, they have the values that they would have if it ended now.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import date, timedelta
from itertools import chain
from typing import Any, NamedTuple

import polars as pl

from mdlake.catalog.instruments import row_of
from mdlake.config import Settings
from mdlake.expr.compiler import Expression
from mdlake.expr.graph import Dependency, Node
from mdlake.expr.plan import Plan
from mdlake.expr.terms import PLAIN, PRICE, VOLUME, Power
from mdlake.model.arguments import MOST_ROWS
from mdlake.model.drawable import Drawable
from mdlake.model.errors import UsageError
from mdlake.model.markets import MARKETS
from mdlake.model.schemas import ID, OHLCV, PRICES
from mdlake.model.timeframes import MONTHLY, Timeframe
from mdlake.prices.resample import EVERY_DAY, ON_SUNDAYS, absent_bars, aggregate_bars, period_end
from mdlake.research.definitions import definitions
from mdlake.research.engine.evaluation import evaluate
from mdlake.research.engine.history import spanning, stored_series
from mdlake.research.features import compute_features
from mdlake.research.requirements import reads_others
from mdlake.store import prices, tables
from mdlake.store.snapshot import Snapshot

AVERAGES = {"sma_20": "sma(close, 20)", "sma_50": "sma(close, 50)"}
_PERIODS = {Timeframe.W1.value: "week", MONTHLY: "month"}
_FACTORS = ["factor", "split_factor"]
_LONGEST_PERIOD = timedelta(days=35)


@dataclass(frozen=True)
class ChartRequest:
    interval: str = "1d"  # a timeframe, or "1mo"
    adjusted: bool = True
    count: int = 500
    end: date | None = None
    overlays: Sequence[str] = ()  # `[name=]expression`, to draw among the prices
    panes: Sequence[str] = ()  # the same, to draw below them


@dataclass(frozen=True)
class PriceChart(Drawable):
    instrument: dict[str, Any]  # its row of `instruments`
    timeframe: Timeframe  # daily for a monthly chart, since no lake stores months
    interval: str  # the length of a candle: the timeframe, or "1mo"
    adjusted: bool
    bars: pl.DataFrame = field(repr=False)  # the newest complete ones, with AVERAGES on the same basis
    change: float | None  # the last bar's return, with any dividend
    # What a chart draws: `bars`, and any week or month that is not `complete`. Each has its own `change`.
    candles: pl.DataFrame = field(repr=False)
    overlays: pl.DataFrame = field(repr=False)  # a column for each expression, and a row for each candle
    panes: pl.DataFrame = field(repr=False)


class _Line(NamedTuple):
    expression: Expression
    units: Power
    on_candles: bool  # whether it runs on the weeks or months that were built, instead of the stored bars


def source_timeframe(snapshot: Snapshot, instrument: int, interval: str) -> Timeframe:
    """Choose the bars to build a chart from, which are the days unless only weeks are stored."""
    if interval not in _PERIODS:
        return Timeframe(interval)
    stored = snapshot.read(tables.SERIES, [instrument]).filter(pl.col("bars") > 0)["timeframe"]
    return Timeframe.W1 if interval in stored and Timeframe.D1.value not in stored else Timeframe.D1


def price_chart(snapshot: Snapshot, settings: Settings, instrument: int, asked: ChartRequest) -> PriceChart:
    """Read an instrument's newest candles, and evaluate the averages, overlays and panes on them."""
    if not isinstance(asked.count, int) or asked.count < 2:
        raise UsageError(f"Show 2 bars or more, not {asked.count!r}.")
    listing, source = row_of(snapshot, instrument), source_timeframe(snapshot, instrument, asked.interval)
    period = _PERIODS.get(asked.interval) if source is Timeframe.D1 else None
    averages = [f"{name}={text}" for name, text in AVERAGES.items()]
    groups = [
        _lines(settings, texts, period, overlaid)
        for texts, overlaid in ((averages, True), (asked.overlays, True), (asked.panes, False))
    ]
    lines = {f"line_{at}": line for at, line in enumerate(chain(*(group.values() for group in groups)))}

    candles = stored = _stored(snapshot, instrument, source, asked)
    if period and stored.height:
        candles = _built(stored, period, listing, asked.adjusted)
        if period == "week":
            candles = _with_stored_weeks(candles, _stored(snapshot, instrument, Timeframe.W1, asked))
    # Values arrive in each bar's own prices, as everywhere, and are adjusted last.
    on_candles = {name: line.expression.term.node for name, line in lines.items() if line.on_candles}
    if on_candles and candles.height:
        found = Plan(on_candles).apply(_as_traded(candles.filter("counted"), asked.adjusted), "date")
        candles = candles.join(found, "date", "left", maintain_order="left")

    growth = pl.col("close") if asked.adjusted else pl.col("close") * pl.col("factor")
    gain = pl.when(growth.shift() > 0).then(growth / growth.shift() - 1)
    change = candles.filter("complete").tail(2).select(gain.last()).item()
    later = pl.col("complete").sum() - pl.col("complete").cum_sum()
    candles = candles.with_columns(change=gain).filter(later < min(asked.count, MOST_ROWS))

    texts = {name: line.expression.text for name, line in lines.items() if not line.on_candles}
    if texts and candles.height:
        # The first candle may be dated on a holiday, after its last bar.
        start = stored["date"][max(stored["date"].search_sorted(candles["date"][0]) - 1, 0)]
        computed = compute_features(snapshot, settings, texts, [instrument], source, start, asked.end)
        found = computed.select(source.key, *texts).collect()
        if asked.adjusted:
            found = _adjusted_for_others(snapshot, instrument, source, start, found, lines)
        candles = candles.join_asof(found, on=source.key, check_sortedness=False)
    values = candles.select(
        (pl.col(name) if candles.height else pl.repeat(None, 0)).cast(pl.Float64).alias(name)
        * (_to_today(line.units) if asked.adjusted else 1)
        for name, line in lines.items()
    )
    names = iter(lines)
    averaged, overlays, panes = (
        pl.DataFrame([values[next(names)].alias(heading) for heading in group]) for group in groups
    )
    candles = candles.select(*source.time_columns, *OHLCV, "flags", "change", "complete").hstack(averaged)
    bars = candles.filter("complete").drop("change", "complete")
    timeframe = Timeframe.D1 if asked.interval == MONTHLY else Timeframe(asked.interval)
    interval = str(asked.interval)
    return PriceChart(listing, timeframe, interval, asked.adjusted, bars, change, candles, overlays, panes)


def _stored(snapshot: Snapshot, instrument: int, timeframe: Timeframe, asked: ChartRequest) -> pl.DataFrame:
    """Read bars with their factors. Those that are `counted` are the ones that lines are evaluated on."""
    read = prices.bars(snapshot, timeframe, [instrument], None, asked.end, True)
    bars = read.select(ID, *timeframe.time_columns, *OHLCV, "flags", *_FACTORS).collect()
    if not asked.adjusted:
        traded = prices.bars(snapshot, timeframe, [instrument], None, asked.end, False).select(OHLCV)
        bars = bars.with_columns(traded.collect())
    return bars.with_columns(complete=pl.lit(True), counted=pl.lit(True))


def _lines(settings: Settings, texts: Sequence[str], period: str | None, overlaid: bool) -> dict[str, _Line]:
    """Compile expressions by their headings. With a `period`, their windows count such periods.

    One that needs more than the instrument's own bars cannot do that, and its heading then says "daily".
    """
    lines = {}
    if len(columns := definitions(settings).columns(texts)) < len(texts):
        raise UsageError("Give each expression of a chart once. It must be a number or a condition.")
    for name, each in columns.items():
        if each.term.text or each.term.date:
            kind = "text" if each.term.text else "a date"
            raise UsageError(f"{name} is {kind}. A chart can draw only numbers and conditions.")
        on_candles = bool(period) and each.term.node.dependency == Dependency.OWN_BARS
        heading = f"{name}, daily" if period and not on_candles else name
        lines[heading] = _Line(each, _units(each, overlaid), on_candles)
    return lines


def _adjusted_for_others(
    snapshot: Snapshot,
    instrument: int,
    timeframe: Timeframe,
    start: date,
    values: pl.DataFrame,
    lines: dict[str, _Line],
) -> pl.DataFrame:
    """Adjust lines such as `close / benchmark(close)` for the other instruments' splits and dividends."""
    theirs: list[tuple[str, Node, float]] = [
        (name, factor, exponent)
        for name, line in lines.items()
        for factor, exponent in line.units.factors
        if factor.external
    ]
    if not theirs or values.is_empty():
        return values
    spans = spanning(stored_series(snapshot, timeframe, [instrument]), start, None)
    factors = pl.concat(evaluate(snapshot, timeframe, {factor.key: factor for _, factor, _ in theirs}, spans))
    factors = factors.select(timeframe.key, *{factor.key for _, factor, _ in theirs})
    to_today = pl.exclude(timeframe.key) / pl.exclude(timeframe.key).drop_nulls().last()
    values = values.join(factors.with_columns(to_today), timeframe.key, "left", maintain_order="left")
    for name, factor, exponent in theirs:
        values = values.with_columns(pl.col(name) * pl.col(factor.key) ** exponent)
    return values.drop(factors.columns[1:])


def _units(line: Expression, overlaid: bool) -> Power:
    """Say how a value scales with a split. An overlay of mixed units, such as `close - 1`, is a price."""
    if line.term.power is not None:
        return line.term.power
    return PRICE if overlaid and not reads_others(line.term.node) else PLAIN


def _built(days: pl.DataFrame, period: str, listing: dict[str, Any], adjusted: bool) -> pl.DataFrame:
    """Combine daily bars into periods. One that is under way is dated by its last bar."""
    day, first, last = pl.col("date"), days["date"][0], days["date"][-1]
    market, itself = listing["market"], pl.DataFrame([listing]).select(ID, "symbol")
    ends = period_end(period, day, pl.lit(market in (ON_SUNDAYS if period == "month" else EVERY_DAY)))
    absent = absent_bars(days, Timeframe.D1, MARKETS[market], _LONGEST_PERIOD, itself).with_columns(ends=ends)
    if period == "month":  # an instrument's first month counts from its first bar, but no part of a week does
        absent = absent.filter(day > first)
    lacking, to_come = (
        pl.col("ends").is_in(absent.filter(when)["ends"].implode()) for when in (day < last, day > last)
    )
    if not adjusted:  # a candle is then in the prices and shares of its last day
        days = days.with_columns(forward="factor", forward_split="split_factor")
    built = days.group_by(ends=ends, maintain_order=True).agg(
        *aggregate_bars(days.columns), pl.last(*_FACTORS)
    )
    return built.with_columns(
        date=pl.when(to_come).then(last).otherwise("ends"), complete=~lacking & ~to_come, counted=~lacking
    ).with_columns(flags=pl.lit(None, pl.String))


def _with_stored_weeks(built: pl.DataFrame, stored: pl.DataFrame) -> pl.DataFrame:
    """Prefer the lake's own weeks, if it has any. A built week then only fills a place that they leave."""
    if stored.is_empty():
        return built
    others = built.join(stored.select(ends="date"), "ends", "anti").with_columns(complete=False)
    return pl.concat([stored, others], how="diagonal").sort("date")


def _as_traded(bars: pl.DataFrame, adjusted: bool) -> pl.DataFrame:
    """Give candles as expressions take bars: in their own prices and shares, with their factors."""
    if adjusted:
        bars = bars.with_columns(pl.col(PRICES) / _to_today(PRICE), pl.col("volume") / _to_today(VOLUME))
    return bars.with_columns(forward="factor", forward_split="split_factor")


def _to_today(units: Power) -> pl.Expr:
    return pl.col("factor") ** units.price / pl.col("split_factor") ** units.volume
