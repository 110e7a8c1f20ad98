"""Candles from trades, and which of them are final. Pure functions over frames."""

from collections.abc import Iterable
from datetime import datetime, timedelta

import polars as pl

from mdlake.ingest.batch import stamp
from mdlake.model import calendars
from mdlake.model.markets import MARKETS
from mdlake.model.schemas import ID, PRICES
from mdlake.model.ticks import TAPE, id_order, in_trade_order
from mdlake.model.timeframes import Timeframe
from mdlake.prices.aggregation import aggregate, aggregate_bars

_TS, _END, _FIRST, _LAST = map(pl.col, ("ts", "end", "first", "last"))
_INSTANT = timedelta(microseconds=1)
_BELLS = ["open", "break_start", "break_end", "close"]


def timeframes_of(listed: str | None) -> list[Timeframe]:
    """One minute, and an instrument's other intraday timeframes; five minutes if it has none."""
    others = [each for each in Timeframe if each.intraday and each in (listed or "").split(",")]
    return [Timeframe.M1, *([each for each in others if each is not Timeframe.M1] or [Timeframe.M5])]


def minutes_in(spans: pl.DataFrame, first: pl.Expr = _FIRST, last: pl.Expr = _LAST) -> pl.DataFrame:
    """A row for each `minute` that a span touches."""
    minutes = pl.datetime_ranges(first.dt.truncate("1m"), last, "1m")
    return spans.with_columns(minute=minutes).explode("minute").drop_nulls("minute")


def on_one_venue(minutes: pl.DataFrame, coverage: pl.DataFrame, instruments: pl.DataFrame) -> pl.DataFrame:
    """Keep one venue for each instrument and UTC day: its provider's, or else the longest followed."""
    day = pl.col("minute").dt.date().alias("day")
    rivals = (
        minutes.select(ID, day)
        .unique()
        .join(coverage.with_columns(since=_FIRST.min().over(TAPE)), ID)
        .filter(pl.col("day").is_between(_FIRST.dt.date(), _LAST.dt.date()))
        .join(instruments.select(ID, "provider"), ID)
    )
    chosen = rivals.sort(pl.col("venue").ne_missing(pl.col("provider")), "since", "venue")
    return minutes.with_columns(day).join(chosen.unique([ID, "day"], keep="first"), [*TAPE, "day"], "semi")


def slots(minutes: pl.DataFrame, timeframe: Timeframe, instruments: pl.DataFrame) -> pl.DataFrame:
    """The candles that the minutes fall in: tape, `date`, `ts` and `end`.

    They are counted from the last bell, or back from the first, and none lies across a bell.
    """
    found = []
    for (code,), members in instruments.group_by("market"):
        market = MARKETS[code]
        own = minutes.join(members, ID, "semi").select(*TAPE, ts="minute")
        dated = stamp(own, timeframe, members).join(calendars.days(market).select("date", *_BELLS), "date")
        bells = [pl.col(name) for name in _BELLS[: 1 if market.round_the_clock else None]]
        origin = pl.max_horizontal(pl.when(bell <= _TS).then(bell) for bell in bells).fill_null(bells[0])
        steps = (_TS - origin).dt.total_seconds() // int(timeframe.length.total_seconds())
        start = origin + steps * pl.lit(timeframe.length)
        end = pl.min_horizontal(start + timeframe.length, *(pl.when(bell > _TS).then(bell) for bell in bells))
        found.append(dated.select(*TAPE, "date", ts=start, end=end).unique([*TAPE, "ts"]))
    return pl.concat(found)


def covered(slots: pl.DataFrame, coverage: pl.DataFrame, now: datetime) -> pl.DataFrame:
    """The slots that are over, and were followed from beginning to end."""
    near = slots.sort("ts").join_asof(
        coverage.sort("first"), left_on="ts", right_on="first", by=TAPE, check_sortedness=False
    )
    return near.filter(_END - _INSTANT <= _LAST, now >= _END).select(slots.columns)


def holed(slots: pl.DataFrame, holes: pl.DataFrame) -> pl.DataFrame:
    """The slots in which trades are missing."""
    # A hole with no end yet reaches every later slot.
    reach = _LAST.fill_null(pl.datetime(9999, 1, 1, time_zone="UTC")).cum_max().over(TAPE)
    unfilled = holes.filter(pl.col("state") != "filled").sort("first").select(*TAPE, "first", reach)
    near = slots.with_columns(closing=_END - _INSTANT).sort("closing")
    near = near.join_asof(unfilled, left_on="closing", right_on="first", by=TAPE, check_sortedness=False)
    return near.filter(_LAST >= _TS).select(slots.columns)


def parts_of(slots: pl.DataFrame) -> pl.DataFrame:
    return minutes_in(slots, _TS, _END - _INSTANT)


def by_minute(pieces: Iterable[pl.DataFrame]) -> pl.DataFrame:
    """OHLCV for each tape's `minute` that has a trade. Only one piece of the trades is held at a time."""
    opening, closing = ([f"{end}_ts", *id_order(f"{end}_trade_id")] for end in ("first", "last"))
    return (
        pl.concat(map(_in_minutes, pieces))
        .group_by(*TAPE, "minute")
        .agg(
            aggregate("open", pl.col("open").sort_by(opening, maintain_order=True)),
            *aggregate_bars(["high", "low"]),
            aggregate("close", pl.col("close").sort_by(closing, maintain_order=True)),
            *aggregate_bars(["volume"]),
        )
    )


def build(slots: pl.DataFrame, minutes: pl.DataFrame) -> pl.DataFrame:
    """Bars for the slots that have a trade, from what `by_minute` gives."""
    parts = parts_of(slots).join(minutes, [*TAPE, "minute"]).sort(ID, "minute")
    return parts.group_by(ID, "date", "ts", maintain_order=True).agg(aggregate_bars())


def _in_minutes(trades: pl.DataFrame) -> pl.DataFrame:
    price, place = pl.col("price"), pl.col("ts", "trade_id")
    return (
        in_trade_order(trades)
        .group_by(*TAPE, minute=_TS.dt.truncate("1m"))
        .agg(
            place.first().name.prefix("first_"),
            place.last().name.prefix("last_"),
            *(aggregate(name, price) for name in PRICES),
            aggregate("volume", pl.col("quantity")),
        )
    )
