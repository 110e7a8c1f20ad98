"""Build candles from trades, and decide which are final. These are pure functions over frames.

A slot is the time that one candle covers. A tape is the trades of one instrument at one venue.
"""

from collections.abc import Iterable
from datetime import datetime, timedelta

import polars as pl

from mdlake.model import calendars
from mdlake.model.calendars import with_time_columns
from mdlake.model.markets import MARKETS
from mdlake.model.schemas import ID, PRICES
from mdlake.model.ticks import TAPE, id_order, in_trade_order
from mdlake.model.timeframes import Timeframe
from mdlake.prices.resample import aggregate, aggregate_bars

_TS, _END, _FIRST, _LAST = map(pl.col, ("ts", "end", "first", "last"))
_INSTANT = timedelta(microseconds=1)
_BOUNDARIES = ["open", "break_start", "break_end", "close"]


def timeframes_of(listed: str | None) -> list[Timeframe]:
    """Return 1m and the instrument's other intraday timeframes, or 1m and 5m if it has no others."""
    others = [each for each in Timeframe if each.intraday and each in (listed or "").split(",")]
    return [Timeframe.M1, *([each for each in others if each is not Timeframe.M1] or [Timeframe.M5])]


def minutes_in(spans: pl.DataFrame, first: pl.Expr = _FIRST, last: pl.Expr = _LAST) -> pl.DataFrame:
    """Return a row for each `minute` that a span touches."""
    minutes = pl.datetime_ranges(first.dt.truncate("1m"), last, "1m")
    return spans.with_columns(minute=minutes).explode("minute").drop_nulls("minute")


def on_one_venue(minutes: pl.DataFrame, coverage: pl.DataFrame, instruments: pl.DataFrame) -> pl.DataFrame:
    """Keep one venue for each instrument and UTC day: its provider, or else the one streamed first."""
    day = pl.col("minute").dt.date().alias("day")
    venues = (
        minutes.select(ID, day)
        .unique()
        .join(coverage.with_columns(since=_FIRST.min().over(TAPE)), ID)
        .filter(pl.col("day").is_between(_FIRST.dt.date(), _LAST.dt.date()))
        .join(instruments.select(ID, "provider"), ID)
    )
    chosen = venues.sort(pl.col("venue").ne_missing(pl.col("provider")), "since", "venue")
    return minutes.with_columns(day).join(chosen.unique([ID, "day"], keep="first"), [*TAPE, "day"], "semi")


def slots(minutes: pl.DataFrame, timeframe: Timeframe, instruments: pl.DataFrame) -> pl.DataFrame:
    """Return the slots that the minutes fall in, each with its tape, `date`, `ts` and `end`.

    Slots are counted from the latest session open, break or close, and never cross one. Before the open, they
    are counted back from it.
    """
    found = []
    for (code,), members in instruments.group_by("market"):
        market = MARKETS[code]
        own = minutes.join(members, ID, "semi").select(*TAPE, ts="minute")
        dated = with_time_columns(own, timeframe, members).join(
            calendars.days(market).select("date", *_BOUNDARIES), "date"
        )
        boundaries = [pl.col(name) for name in _BOUNDARIES[: 1 if market.round_the_clock else None]]
        origin = pl.max_horizontal(
            pl.when(boundary <= _TS).then(boundary) for boundary in boundaries
        ).fill_null(boundaries[0])
        steps = (_TS - origin).dt.total_seconds() // int(timeframe.length.total_seconds())
        start = origin + steps * pl.lit(timeframe.length)
        end = pl.min_horizontal(
            start + timeframe.length, *(pl.when(boundary > _TS).then(boundary) for boundary in boundaries)
        )
        found.append(dated.select(*TAPE, "date", ts=start, end=end).unique([*TAPE, "ts"]))
    return pl.concat(found)


def covered(slots: pl.DataFrame, coverage: pl.DataFrame, now: datetime) -> pl.DataFrame:
    """Select the slots that have ended and whose trades were collected from start to end."""
    near = slots.sort("ts").join_asof(
        coverage.sort("first"), left_on="ts", right_on="first", by=TAPE, check_sortedness=False
    )
    return near.filter(_END - _INSTANT <= _LAST, now >= _END).select(slots.columns)


def with_holes(slots: pl.DataFrame, holes: pl.DataFrame) -> pl.DataFrame:
    """Select the slots in which trades are missing."""
    # A hole with no end yet reaches every later slot.
    reach = _LAST.fill_null(pl.datetime(9999, 1, 1, time_zone="UTC")).cum_max().over(TAPE)
    unfilled = holes.filter(pl.col("state") != "filled").sort("first").select(*TAPE, "first", reach)
    near = slots.with_columns(closing=_END - _INSTANT).sort("closing")
    near = near.join_asof(unfilled, left_on="closing", right_on="first", by=TAPE, check_sortedness=False)
    return near.filter(_LAST >= _TS).select(slots.columns)


def parts_of(slots: pl.DataFrame) -> pl.DataFrame:
    """Return a row for each `minute` of each slot."""
    return minutes_in(slots, _TS, _END - _INSTANT)


def by_minute(pieces: Iterable[pl.DataFrame]) -> pl.DataFrame:
    """Aggregate trades to OHLCV for each tape and `minute`, with one piece of them in memory at a time."""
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
    """Combine the result of `by_minute` into a bar for each slot that has a trade."""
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
