"""Parse a chart reply into arrays. Prices and volumes are still adjusted for splits, as Yahoo sends them."""

from dataclasses import dataclass
from datetime import date, timedelta

import msgspec
import numpy as np
from msgspec import field
from numpy.typing import NDArray

from mdlake.model.timeframes import Timeframe
from mdlake.providers.arrays import Days, Floats, Seconds, instants
from mdlake.providers.contract import Cause, ProviderError

_HOUR, _DAY = 3_600, 86_400
_LONG_WEEKEND = timedelta(days=4)


class _Wire(msgspec.Struct, rename="camel", gc=False):
    pass


class Payment(_Wire):
    date: int
    amount: float | None = None
    currency: str | None = None


class _Split(_Wire):
    date: int
    numerator: float | None = None
    denominator: float | None = None

    @property
    def ratio(self) -> float:
        """Return the new shares per old share. A missing or zero term gives NaN, zero or infinity."""
        with np.errstate(all="ignore"):
            return float(np.float64(self.numerator) / np.float64(self.denominator))


class _Events(_Wire):
    dividends: dict[str, Payment] = {}
    capital_gains: dict[str, Payment] = {}
    splits: dict[str, _Split] = {}


class _Period(_Wire):
    start: int = 0
    end: int = 0


class _Periods(_Wire):
    regular: _Period = field(default_factory=_Period)


class Meta(_Wire):
    data_granularity: str | None = None
    exchange_timezone_name: str | None = None
    instrument_type: str | None = None
    currency: str | None = None
    long_name: str | None = None
    short_name: str | None = None
    regular_market_time: int | None = None
    current_trading_period: _Periods = field(default_factory=_Periods)


class _Quote(_Wire):
    open: list[float | None] = []
    high: list[float | None] = []
    low: list[float | None] = []
    close: list[float | None] = []
    volume: list[float | None] = []


class _Indicators(_Wire):
    quote: list[_Quote] = []


class _Result(_Wire):
    meta: Meta
    timestamp: list[int] = []
    indicators: _Indicators = field(default_factory=_Indicators)
    events: _Events = field(default_factory=_Events)


class _Error(_Wire):
    code: str = ""
    description: str | None = None


class _Body(_Wire):
    result: list[_Result] | None = None
    error: _Error | None = None


class _Reply(_Wire):
    chart: _Body


_decoder = msgspec.json.Decoder(_Reply)


@dataclass(frozen=True)
class Chart:
    meta: Meta
    seconds: Seconds
    days: Days  # the trading date of each row
    values: Floats  # open, high, low, close and volume, a row each; NaN for null
    splits: dict[date, float]  # new shares per old
    unapplied_splits: dict[date, float]  # listed with no usable ratio, or for a second time
    dividends: list[tuple[date, Payment]]
    gains: list[tuple[date, Payment]]


def read_chart(symbol: str, status: int, body: bytes, timeframe: Timeframe, zone: str) -> Chart | None:
    """Parse a reply, or return None if the symbol was not listed in the range.

    `zone` is used when the reply names no time zone.
    """
    result = _result(symbol, status, body)
    if result is None:
        return None
    meta, events = result.meta, result.events
    quote = result.indicators.quote[0] if result.indicators.quote else _Quote()
    columns = msgspec.structs.astuple(quote)
    if any(len(column) != len(result.timestamp) for column in columns):
        raise bad_reply(symbol, "its columns differ in length")
    granularity = "1h" if meta.data_granularity == "60m" else meta.data_granularity
    if result.timestamp and granularity != timeframe:
        raise bad_reply(symbol, f"it holds {meta.data_granularity} rows instead of {timeframe}")

    payments = [*events.dividends.values(), *events.capital_gains.values()]
    event_times = [split.date for split in events.splits.values()] + [payment.date for payment in payments]
    rows = len(result.timestamp)
    seconds = np.array(result.timestamp + event_times, dtype=np.int64)
    days = _trading_days(seconds, meta.exchange_timezone_name or zone, meta, timeframe)
    day_of = dict(zip(event_times, days[rows:].tolist(), strict=True))
    values = np.array(columns, dtype=np.float64)
    keep = _without_live_row(seconds[:rows], days[:rows], values[4], meta, timeframe)
    listed = {day_of[split.date]: split.ratio for split in events.splits.values()}
    applied = _applied_splits(listed, days[keep], values[3, keep])
    return Chart(
        meta,
        seconds[keep],
        days[keep],
        values[:, keep],
        applied,
        {day: ratio for day, ratio in listed.items() if day not in applied},
        [(day_of[payment.date], payment) for payment in events.dividends.values()],
        [(day_of[payment.date], payment) for payment in events.capital_gains.values()],
    )


def bad_reply(symbol: str, reason: str) -> ProviderError:
    return ProviderError(
        Cause.BAD_REPLY, f"Yahoo's reply for {symbol} is unusable: {reason}. Run again later."
    )


def _result(symbol: str, status: int, body: bytes) -> _Result | None:
    try:
        chart = _decoder.decode(body).chart
    except msgspec.DecodeError as fault:
        chart = _Body(error=_Error(description=f"HTTP {status}, {fault}"))
    if status == 200 and chart.result:
        return chart.result[0]
    error = chart.error or _Error()
    reason = (error.description or f"HTTP {status} with no chart").rstrip(".")
    if status == 404 or error.code == "Not Found":
        message = (
            f"Yahoo does not know {symbol}. Check the spelling, or correct it with `mdlake map`. "
            "If it has ended or changed its ticker, use `mdlake delist` or `mdlake rename`."
        )
        raise ProviderError(Cause.UNKNOWN_SYMBOL, message)
    if status == 422:
        message = f"Yahoo does not serve that range of {symbol} ({reason}). Ask for a later start."
        raise ProviderError(Cause.TOO_OLD, message)
    if reason.startswith("Data doesn't exist"):
        return None
    raise bad_reply(symbol, reason)


def _applied_splits(listed: dict[date, float], days: Days, closes: Floats) -> dict[date, float]:
    """Select the splits that Yahoo scaled its prices by.

    If it lists one twice and its prices run smoothly across both days, it has applied it only once.
    """
    applied: dict[date, float] = {}
    for day, ratio in sorted(listed.items()):
        if not 0 < ratio < np.inf:
            continue
        first = max(applied, default=date.min)
        if day - first <= _LONG_WEEKEND and applied.get(first) == ratio:
            sides = days < np.datetime64(first), days >= np.datetime64(day)
            before, after = (closes[side & (closes > 0)] for side in sides)
            priced = before.size and after.size
            if not priced or abs(np.log(after[0] / before[-1])) < abs(np.log(ratio)) / 2:
                continue
        applied[day] = ratio
    return applied


def _trading_days(seconds: Seconds, zone: str, meta: Meta, timeframe: Timeframe) -> Days:
    wall_clock = instants(seconds).dt.convert_time_zone(zone).dt.replace_time_zone(None)
    day, time = np.divmod(wall_clock.to_physical().to_numpy() // 1_000_000, _DAY)
    if not timeframe.intraday:
        # Yahoo misplaces midnight around changes of the clocks. The time of the last trade is exact.
        day += ((time == 22 * _HOUR) | (time == 23 * _HOUR)) & (seconds != meta.regular_market_time)
    days: Days = day.astype("datetime64[D]")
    return days


def _without_live_row(
    seconds: Seconds, days: Days, volume: Floats, meta: Meta, timeframe: Timeframe
) -> NDArray[np.intp]:
    """Select the rows to keep when Yahoo has appended the latest trade as a row of its own.

    In a daily chart that row replaces the day's other row. In an intraday chart it is dropped.
    """
    rows = np.arange(len(seconds))
    same_day = len(rows) > 1 and days[-1] == days[-2]
    if not timeframe.intraday:
        return np.delete(rows, -2) if same_day else rows
    if not len(rows):
        return rows
    length, last = int(timeframe.length.total_seconds()), seconds[-1]
    # Hourly bars count from the opening, which may be on any five minutes: ^TNX opens at 08:20.
    off_grid = last % min(length, _HOUR // 12) or (same_day and (last - seconds[-2]) % length)
    return rows[:-1] if off_grid or (last == meta.regular_market_time and not volume[-1] > 0) else rows
