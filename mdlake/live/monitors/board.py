"""The latest price and the rate of each instrument."""

from collections import Counter, deque
from collections.abc import Mapping
from typing import Any

import polars as pl

from mdlake.live.monitors.heartbeat import Pulse
from mdlake.live.state import Rows
from mdlake.model.schemas import ID

_RATE_SECONDS = 5


class Board:
    def __init__(self, pulses: Mapping[int, Pulse], now: float) -> None:
        self._pulses = pulses
        self._latest: dict[int, dict[str, Any]] = {}
        self._opening: dict[int, float] = {}
        self._ticks: Counter[int] = Counter()
        self._marks = deque([(now, self._ticks.copy())])

    def see(self, ticks: pl.DataFrame) -> None:
        ts = pl.col("ts")
        latest = pl.col("price", "bid", "ask", "snapshot").filter(ts == ts.max()).last()
        summary = ticks.group_by(ID).agg(
            latest, ts.max().dt.epoch("us") / 1e6, count=pl.len(), opening=pl.col("price").first()
        )
        for row in summary.iter_rows(named=True):
            instrument = row.pop(ID)
            self._ticks[instrument] += row.pop("count")
            self._opening.setdefault(instrument, row.pop("opening"))
            if row["ts"] >= self._latest.get(instrument, row)["ts"]:
                self._latest[instrument] = row

    def rows(self, now: float) -> Rows:
        while len(self._marks) > 1 and self._marks[1][0] <= now - _RATE_SECONDS:
            self._marks.popleft()
        then, earlier = self._marks[0]
        self._marks.append((now, self._ticks.copy()))
        rows = []
        for instrument, pulse in self._pulses.items():
            latest, opening = self._latest.get(instrument, {}), self._opening.get(instrument, 0)
            state = "late" if pulse.fault else "live" if latest else "waiting"
            rows.append(
                {
                    "symbol": pulse.subscription.symbol,
                    "venue": pulse.subscription.venue,
                    **latest,
                    "change": latest["price"] / opening - 1 if opening > 0 else None,
                    "rate": (self._ticks[instrument] - earlier[instrument]) / max(now - then, 1.0),
                    "ticks": self._ticks[instrument],
                    "state": state if pulse.is_open else "closed",
                }
            )
        return rows
