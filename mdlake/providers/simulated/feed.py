"""The simulated market as a feed shows it at one moment: revised, spoiled and unfinished bars."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from math import ceil

import numpy as np
import polars as pl
from numpy.typing import NDArray

from mdlake.model.calendars import local_date
from mdlake.model.schemas import ACTIONS, bar_schema
from mdlake.providers.arrays import Floats, Seconds, bar_frame, days_between, instants
from mdlake.providers.contract import Page, Request
from mdlake.providers.simulated.market import History, Sessions, dice, history, sessions_of

_INTRADAY_PAGE = timedelta(days=90)
_REVISED = 0.15
_SETTLES_IN = 3
_SPOILED_FOR_A_DAY = 1 / 60
_SPOILED_FOR_EVER = 1 / 15_000


def page(seed: int, request: Request, start: datetime) -> Page:
    listing, now = request.listing, request.now
    sessions = sessions_of(listing.market)
    opened = int(np.searchsorted(sessions.opens, now.timestamp()))
    today = local_date(listing.market, now)
    # An action is known from the start of its day.
    known = int(np.searchsorted(sessions.days, np.datetime64(today), "right"))
    if not opened:
        return Page(pl.DataFrame(schema=bar_schema(request.timeframe)))
    truth = history(seed, request.provider_symbol, listing, max(opened, known))
    feed = _Feed((seed, request.provider_symbol), truth, sessions, opened, now.timestamp())
    end, next_start = request.end, None
    if request.timeframe.intraday:
        if start + _INTRADAY_PAGE < min(end, now):
            end = next_start = start + _INTRADAY_PAGE
        bars = feed.intraday(start, end, request.timeframe.length // timedelta(minutes=1))
    else:
        bars = feed.daily(days_between(sessions.days[:opened], listing.market, start, end))
    first = min(local_date(listing.market, start), request.actions_from or today, today)
    dated = [(sessions.days[day].item(), kind.value, value) for day, kind, value in truth.actions]
    actions = pl.DataFrame(sorted(row for row in dated if first <= row[0] <= today), ACTIONS, orient="row")
    return Page(bars, actions, (first, today), next_start, listing.currency, f"{listing.ticker} (simulated)")


@dataclass(frozen=True)
class _Feed:
    key: tuple[int, str]
    truth: History
    sessions: Sessions
    opened: int  # how many sessions have begun
    now: float

    def daily(self, rows: NDArray[np.bool_]) -> pl.DataFrame:
        values = self.truth.values[:, : self.opened].copy()
        closed = int(np.searchsorted(self.sessions.closes, self.now, "right"))
        if closed < self.opened:
            values[:, -1] = self._session(closed, 24 * 60 * 2)[1][:, 0]
        self._distort(values[:, :closed])
        return bar_frame(pl.Series("date", self.sessions.days[: self.opened][rows]), values[:, rows])

    def intraday(self, start: datetime, end: datetime, minutes: int) -> pl.DataFrame:
        first = int(np.searchsorted(self.sessions.closes, start.timestamp(), "right"))
        stop = min(self.opened, int(np.searchsorted(self.sessions.opens, end.timestamp())))
        days = [self._session(day, minutes) for day in range(first, stop)]
        seconds = np.concatenate([np.empty(0, np.int64), *(times for times, _ in days)])
        values = np.hstack([np.empty((5, 0)), *(bars for _, bars in days)])
        rows = (seconds >= start.timestamp()) & (seconds < end.timestamp())
        return bar_frame(instants(seconds[rows]), values[:, rows])

    def _distort(self, values: Floats) -> None:
        """Turn final daily bars into what the feed says of them today."""
        count = values.shape[1]
        revised, delay, slip, spoiled, how = dice(*self.key, "faults").random((count, 5)).T
        age = np.arange(count)[::-1]
        early = (revised < _REVISED) & (age <= delay * _SETTLES_IN)
        first_print = (values[3] * (1 + 0.002 * (slip - 0.5))).round(self.truth.decimals)
        values[3, early] = first_print.clip(values[2], values[1])[early]
        values[4, early] = np.rint(values[4, early] * 0.97)
        bad = spoiled < np.where(age == 0, _SPOILED_FOR_A_DAY, _SPOILED_FOR_EVER)
        swapped = bad & (how < 0.5)
        values[1:3, swapped] = values[2:0:-1, swapped]
        values[3, bad & ~swapped] = np.nan

    def _session(self, day: int, minutes: int) -> tuple[Seconds, Floats]:
        """A session's bars so far, cut from one path that agrees with its final daily bar."""
        opening, (first, high, low, close, volume) = self.sessions.opens[day], self.truth.values[:, day]
        length = int(self.sessions.closes[day] - opening) // 60
        steps, crowd = dice(*self.key, "minutes", day).standard_normal((2, length))
        share = np.linspace(0, 1, length + 1)
        walk = np.append(0, steps.cumsum())
        walk -= share * walk[-1]
        spare = high - low - abs(close - first) / 2
        path = (first + share * (close - first) + walk * 0.8 * spare / np.ptp(walk)).clip(low, high)
        order = path[1:-1].argsort(kind="stable") + 1
        path[order[0]], path[order[-1]] = low, high
        path = path.round(self.truth.decimals)
        busy = np.append(0, ((1 + 8 * (share[1:] - 0.5) ** 2) * np.exp(0.5 * crowd)).cumsum())
        traded = np.rint(volume * busy / busy[-1])

        elapsed = min(length, ceil((self.now - opening) / 60))
        starts = np.arange(0, elapsed, minutes)
        ends = np.append(starts[1:], elapsed)
        highs = np.maximum(np.maximum.reduceat(path[:elapsed], starts), path[ends])
        lows = np.minimum(np.minimum.reduceat(path[:elapsed], starts), path[ends])
        return opening + 60 * starts, np.array(
            [path[starts], highs, lows, path[ends], traded[ends] - traded[starts]]
        )
