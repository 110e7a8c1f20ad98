"""Finding the bars that a calendar expects and a series lacks. These are pure functions over frames.

A bar's place in time is its opening instant, or for a day or a week its date at midnight in UTC. Bars need
not lie on a grid. A hole runs from the end of one bar to the start of the next, and the missing bars are
those that fit into its trading hours.
"""

from datetime import UTC, date, datetime, time, timedelta
from functools import lru_cache
from zoneinfo import ZoneInfo

import polars as pl

from mdlake.model import calendars
from mdlake.model.markets import MARKETS, Market
from mdlake.model.schemas import ID, INSTANT
from mdlake.model.timeframes import Timeframe

_DAY = timedelta(days=1)
_FIRST_DAY = (calendars.FIRST_DAY - date(1970, 1, 1)).days
_START, _END = pl.col("start"), pl.col("end")
# Treasury yields are not quoted on bond holidays or late in the day, although their market is open.
_YIELDS = ["US10Y", "IRX.IDX", "FVX.IDX", "TYX.IDX"]
_LAST_QUOTE = time(15)


def stretches(
    bars: pl.DataFrame, timeframe: Timeframe, market: Market, also: tuple[date, ...] = ()
) -> pl.DataFrame:
    """Return `instrument_id, start, end` for each unbroken run of bars, in order.

    Each instrument's bars must be in time order, but instruments may be interleaved. `also` lists the
    sessions that the calendar does not know.
    """
    key = pl.col(timeframe.key)
    if timeframe.intraday:
        end = key + timeframe.length
    else:
        following = _following(market, timeframe, also)
        end = pl.lit(following).gather((key.cast(pl.Int32) - _FIRST_DAY).clip(0, len(following) - 1))
    opens = ((pl.col(ID) != pl.col(ID).shift()) | (key > _END.shift())).fill_null(True)
    marked = bars.select(ID, key, end=end).with_columns(opens=opens)
    starts = marked.filter("opens").select(ID, start=place(timeframe))
    ends = marked.filter(pl.col("opens").shift(-1, fill_value=True)).select(_END.cast(INSTANT))
    return starts.hstack(ends).sort(ID, "start")


def between(runs: pl.DataFrame) -> pl.DataFrame:
    """Return the holes between `stretches`, in the same columns."""
    holes = runs.filter(pl.col(ID) == pl.col(ID).shift(-1)).select(ID, start="end")
    ends = runs.filter(pl.col(ID) == pl.col(ID).shift()).select(end="start")
    return holes.hstack(ends).filter(_START < _END)


def missing(
    holes: pl.DataFrame,
    timeframe: Timeframe,
    market: Market,
    now: datetime | None,
    also: tuple[date, ...] = (),
) -> pl.DataFrame:
    """Return `instrument_id, hole, at` for each bar that belongs in `holes` and has closed by `now`."""
    if holes.is_empty():
        return pl.DataFrame(schema={ID: holes[ID].dtype, "hole": pl.get_index_type(), "at": INSTANT})
    hours, length = _expected(market, timeframe, also), min(timeframe.length, _DAY)
    reach = holes.sort(ID, "start").with_row_index("hole")
    rows = pl.int_ranges(
        hours["close"].search_sorted(reach["start"], "right"),
        hours["open"].search_sorted(reach["end"], "left"),
        eager=True,
    )
    pieces = reach.with_columns(row=rows).explode("row").drop_nulls("row")
    first = pl.max_horizontal("start", "open")
    room = (pl.min_horizontal("end", "close") - first) / length
    # A short bar is expected at the end of a session. One at the start is not, since some vendors omit it.
    count = pl.when(pl.col("close") <= _END).then(room.ceil()).otherwise(room.floor()).cast(pl.Int64)
    slots = (
        pieces.hstack(hours[pieces["row"]])
        .select(ID, "hole", "over", first=first, step=pl.int_ranges(count))
        .explode("step")
        .drop_nulls("step")
        .with_columns(at=pl.col("first") + pl.col("step") * pl.lit(length))
    )
    if now is not None:
        over = pl.min_horizontal("over", pl.col("at") + length) if timeframe.intraday else pl.col("over")
        slots = slots.filter(over <= now)
    return slots.select(ID, "hole", "at")


def drop_unquoted(rows: pl.DataFrame, instruments: pl.DataFrame, *places: str) -> pl.DataFrame:
    """Drop a yield's rows if all their `places` lie on one bond holiday, or after one day's last quote.

    `rows` has `instrument_id` and `timeframe`. A place is an opening instant, or a date at midnight in UTC.
    """
    yields = instruments.filter(pl.col("symbol").is_in(_YIELDS))[ID]
    if yields.is_empty():
        return rows
    daily = pl.col("timeframe") == "1d"
    local = [pl.col(name).dt.convert_time_zone(MARKETS["US"].zone) for name in places]
    days = [
        pl.when(daily).then(pl.col(name).dt.date()).otherwise(at.dt.date())
        for name, at in zip(places, local, strict=True)
    ]
    closed = _is_bond_holiday(days[0]) | (~daily & (local[0].dt.time() >= _LAST_QUOTE))
    own = pl.col(ID).is_in(yields.implode()) & (pl.col("timeframe") != "1w")
    return rows.remove(own & closed & (days[0] == days[-1]))


def session_before(days: pl.Series, market: Market) -> pl.Series:
    """Find the last day before each of `days` on which a daily bar is expected, or null if there is none."""
    sessions = _expected(market, Timeframe.D1, ())["open"].dt.date()
    return sessions.extend_constant(None, 1).shift().gather(sessions.search_sorted(days, "left"))


def place(timeframe: Timeframe) -> pl.Expr:
    return pl.col(timeframe.key).cast(INSTANT)


def place_of(instant: datetime, timeframe: Timeframe, market: Market) -> datetime:
    """Convert one end of a request's range to a place. Local midnight becomes midnight in UTC."""
    if timeframe.intraday:
        return instant.astimezone(UTC)
    return instant.astimezone(ZoneInfo(market.zone)).replace(tzinfo=UTC)


@lru_cache(maxsize=256)
def _expected(market: Market, timeframe: Timeframe, also: tuple[date, ...]) -> pl.DataFrame:
    """List the periods from `open` to `close` in which bars are expected. They are final at `over`."""
    if timeframe.intraday:
        return calendars.hours(market).select("open", "close", over="close")
    days = calendars.days(market)
    scheduled = pl.col("trading") & pl.col("known") & ~pl.col("thin")
    dates = days.filter(scheduled | pl.col("date").is_in(pl.Series(also, dtype=pl.Date).implode())).select(
        "date"
    )
    if timeframe is Timeframe.W1:
        dates = dates.select(date=calendars.week_ending(market, pl.col("date")).unique(maintain_order=True))
    midnight = place(timeframe)
    return dates.join(days, "date", maintain_order="left").select(
        open=midnight, close=midnight + _DAY, over="close"
    )


@lru_cache(maxsize=256)
def _following(market: Market, timeframe: Timeframe, also: tuple[date, ...]) -> pl.Series:
    """Give the date of the next expected bar, for each calendar day."""
    day = pl.col("date")
    expected = day.is_in(_expected(market, timeframe, also)["open"].dt.date().implode())
    following = pl.when(expected).then(day).shift(-1).backward_fill().fill_null(calendars.LAST_DAY)
    return calendars.days(market).select(following).to_series()


def _is_bond_holiday(day: pl.Expr) -> pl.Expr:
    """Test for Columbus Day and Veterans Day, on which stocks trade and bonds do not."""
    month, number, monday = day.dt.month(), day.dt.day(), day.dt.weekday() == 1
    columbus = (month == 10) & monday & number.is_between(8, 14)
    return columbus | ((month == 11) & ((number == 11) | (monday & (number == 12))))
