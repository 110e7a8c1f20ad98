"""The bars of one instrument's chart, with expressions evaluated on the same basis.

Weekly and monthly candles are built from daily bars as they are needed, so the last one may be under way.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import date
from itertools import chain
from typing import Any, NamedTuple

import polars as pl

from mdlake.catalog.instruments import row_of
from mdlake.config import Settings
from mdlake.expr.compiler import Expression
from mdlake.expr.graph import Dependency
from mdlake.expr.plan import Plan
from mdlake.expr.terms import PLAIN, PRICE, VOLUME, Power
from mdlake.model.arguments import MOST_ROWS
from mdlake.model.drawable import Drawable
from mdlake.model.errors import UsageError
from mdlake.model.schemas import OHLCV, PRICES
from mdlake.model.timeframes import MONTHLY, Timeframe
from mdlake.prices.resample import EVERY_DAY, ON_SUNDAYS, aggregate_bars, period_end
from mdlake.research.definitions import definitions
from mdlake.research.features import compute_features
from mdlake.research.requirements import reads_others
from mdlake.store import prices, tables
from mdlake.store.snapshot import Snapshot

AVERAGES = {"sma_20": "sma(close, 20)", "sma_50": "sma(close, 50)"}
_PERIODS = {Timeframe.W1.value: "week", MONTHLY: "month"}
_FACTORS = ["factor", "split_factor"]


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
    bars: pl.DataFrame = field(repr=False)  # the newest, with AVERAGES on the same basis
    change: float | None  # the last bar's return, with any dividend
    overlays: pl.DataFrame = field(repr=False)  # a column for each expression, and a row for each bar
    panes: pl.DataFrame = field(repr=False)


class _Line(NamedTuple):
    expression: Expression
    units: Power
    on_candles: bool  # whether it runs on the weeks or months that were built, instead of the stored bars


def source_timeframe(snapshot: Snapshot, instrument: int, interval: str) -> Timeframe:
    """Choose the bars to build a chart from. Stored weeks are used only if they begin before the days."""
    if interval not in _PERIODS:
        return Timeframe(interval)
    series = snapshot.read(tables.SERIES, [instrument]).filter(pl.col("bars") > 0)
    first = dict(series.select("timeframe", "first").iter_rows())
    longer = interval != MONTHLY and first.get("1w", date.max) < first.get("1d", date.max)
    return Timeframe.W1 if longer else Timeframe.D1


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

    stored = prices.bars(snapshot, source, [instrument], None, asked.end, True).collect()
    bars = stored.select(*source.time_columns, *OHLCV, "flags", *_FACTORS)
    if not asked.adjusted:
        traded = prices.bars(snapshot, source, [instrument], None, asked.end, False).select(OHLCV)
        bars = bars.with_columns(traded.collect())
    if period:
        bars = _candles(bars, period, listing["market"], asked.adjusted)
    growth = pl.col("close") if asked.adjusted else pl.col("close") * pl.col("factor")
    change = bars.tail(2).select((growth / growth.shift() - 1).filter(growth.shift() > 0).last()).item()

    # Values arrive in each bar's own prices, as everywhere, and are adjusted last.
    on_candles = {name: line.expression.term.node for name, line in lines.items() if line.on_candles}
    if on_candles and bars.height:
        bars = bars.hstack(Plan(on_candles).apply(_as_traded(bars, asked.adjusted)))
    bars = bars.tail(min(asked.count, MOST_ROWS))
    texts = {name: line.expression.text for name, line in lines.items() if not line.on_candles}
    if texts and bars.height:
        # The first candle may be dated on a holiday, after its last bar.
        start = stored["date"][max(stored["date"].search_sorted(bars["date"][0]) - 1, 0)]
        found = compute_features(snapshot, settings, texts, [instrument], source, start, asked.end)
        bars = bars.join_asof(
            found.select(source.key, *texts).collect(), on=source.key, check_sortedness=False
        )
    values = bars.select(
        (pl.col(name) if bars.height else pl.repeat(None, 0)).cast(pl.Float64).alias(name)
        * (_to_today(line.units) if asked.adjusted else 1)
        for name, line in lines.items()
    )
    names = iter(lines)
    averaged, overlays, panes = (
        pl.DataFrame([values[next(names)].alias(heading) for heading in group]) for group in groups
    )
    bars = bars.select(*source.time_columns, *OHLCV, "flags").hstack(averaged)
    timeframe = Timeframe.D1 if asked.interval == MONTHLY else Timeframe(asked.interval)
    return PriceChart(listing, timeframe, str(asked.interval), asked.adjusted, bars, change, overlays, panes)


def _lines(settings: Settings, texts: Sequence[str], period: str | None, overlaid: bool) -> dict[str, _Line]:
    """Compile expressions by their headings. With a `period`, their windows count such periods.

    One that needs more than the instrument's own bars cannot do that, and its heading then says "daily".
    """
    lines = {}
    if len(columns := definitions(settings).columns(texts)) < len(texts):
        raise UsageError("Give each expression of a chart once. It must be a number or a condition.")
    for name, each in columns.items():
        if each.term.text:
            raise UsageError(f"{name} is text. A chart can draw only numbers and conditions.")
        on_candles = bool(period) and each.term.node.dependency == Dependency.OWN_BARS
        heading = f"{name}, daily" if period and not on_candles else name
        lines[heading] = _Line(each, _units(each, overlaid), on_candles)
    return lines


def _units(line: Expression, overlaid: bool) -> Power:
    """Say how a value scales with a split. An overlay of mixed units, such as `close - 1`, is a price."""
    if line.term.power is not None:
        return line.term.power
    return PRICE if overlaid and not reads_others(line.term.node) else PLAIN


def _candles(days: pl.DataFrame, period: str, market: str, adjusted: bool) -> pl.DataFrame:
    """Combine daily bars into periods. One that is under way is dated by its last bar."""
    weekends = market in (ON_SUNDAYS if period == "month" else EVERY_DAY)
    days = days.with_columns(ends=period_end(period, pl.col("date"), pl.lit(weekends)))
    if not adjusted:  # a candle is then in the prices and shares of its last day
        days = days.with_columns(forward="factor", forward_split="split_factor")
    built = days.group_by("ends", maintain_order=True).agg(
        *aggregate_bars(days.columns), pl.last("date", *_FACTORS)
    )
    return built.with_columns(
        date=pl.min_horizontal("ends", pl.col("date").max()), flags=pl.lit(None, pl.String)
    )


def _as_traded(bars: pl.DataFrame, adjusted: bool) -> pl.DataFrame:
    """Give candles as expressions take bars: in their own prices and shares, with their factors."""
    if adjusted:
        bars = bars.with_columns(pl.col(PRICES) / _to_today(PRICE), pl.col("volume") / _to_today(VOLUME))
    return bars.with_columns(forward="factor", forward_split="split_factor")


def _to_today(units: Power) -> pl.Expr:
    return pl.col("factor") ** units.price / pl.col("split_factor") ** units.volume
