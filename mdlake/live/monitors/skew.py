"""Receive time less exchange time, as a distribution for each venue. Its median is what is judged."""

from collections import deque
from typing import Any

import polars as pl

from mdlake.live.monitors.incidents import Fault, Kind, spoken

_WINDOW_SECONDS = 60
_SAMPLE = 250  # ticks kept of each batch
_LEAST_TICKS = 20
_QUANTILES = {"min_ms": 0, "p50_ms": 0.5, "p90_ms": 0.9, "p99_ms": 0.99, "max_ms": 1}


class Skew:
    def __init__(self, limit: float) -> None:
        self.distribution: list[dict[str, Any]] = []
        self._limit = limit
        self._samples: deque[tuple[float, pl.DataFrame]] = deque()
        self._faults: dict[str, Fault] = {}

    def see(self, ticks: pl.DataFrame, now: float) -> None:
        skew = (pl.col("received") - pl.col("ts")).dt.total_microseconds() / 1000
        trades = ticks.filter(~pl.col("snapshot")).select("venue", skew=skew)
        for own in trades.partition_by("venue"):
            self._samples.append((now, own.gather_every(-(-own.height // _SAMPLE))))

    def faults(self, now: float) -> list[Fault]:
        while self._samples and self._samples[0][0] < now - _WINDOW_SECONDS:
            self._samples.popleft()
        quantiles = {name: pl.col("skew").quantile(share) for name, share in _QUANTILES.items()}
        self.distribution = []
        if self._samples:
            by_venue = pl.concat(sample for _, sample in self._samples).group_by("venue")
            self.distribution = by_venue.agg(ticks=pl.len(), **quantiles).sort("venue").to_dicts()
        for row in self.distribution:
            venue, median = row["venue"], row["p50_ms"] / 1000
            if row["ticks"] >= _LEAST_TICKS and abs(median) > self._limit:
                self._faults[venue] = Fault(Kind.SKEW, venue, _message(venue, median, row["p99_ms"]))
            elif abs(median) <= self._limit / 2:
                self._faults.pop(venue, None)
        return list(self._faults.values())


def _message(venue: str, median: float, p99: float) -> str:
    order, cause = ("after", "ahead, or the link is slow") if median > 0 else ("before", "behind")
    return (
        f"Trades from {venue} arrive {spoken(abs(median))} {order} their exchange time (the median; the "
        f"99th percentile is {p99 / 1000:+.1f} s). This machine's clock is {cause}. Check its time service."
    )
