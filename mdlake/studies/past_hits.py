"""What has become of the hits that the saved scans found on recent nights."""

from datetime import date, timedelta
from typing import cast

import polars as pl

from mdlake.config import Settings
from mdlake.model.markets import LONGEST_CLOSURE
from mdlake.model.schemas import ID
from mdlake.model.timeframes import Timeframe
from mdlake.research.definitions import definitions
from mdlake.store import prices, tables
from mdlake.store.snapshot import Snapshot

DAYS = 30
_SCHEMA = {
    "scan": pl.String(),
    "symbol": pl.String(),
    "date": pl.Date(),
    "close": pl.Float64(),
    "last": pl.Float64(),
    "sessions": pl.Int64(),
    "return": pl.Float64(),
    "benchmark": pl.Float64(),
}


def past_hits(snapshot: Snapshot, settings: Settings, days: dict[str, date]) -> pl.DataFrame:
    """List the stored hits of the 30 days before each market's day in `days`, newest first.

    A run of hits on consecutive bars counts once, on its first day. The return is from that close to the
    last close, with dividends. A stock that has stopped trading stays in, at its last price.
    """
    none = pl.DataFrame(schema=_SCHEMA)
    if not days:
        return none
    start, end = min(days.values()) - timedelta(days=DAYS) - LONGEST_CLOSURE, max(days.values())
    # The hits of a scan's earlier wording say nothing about the scan as it is now.
    wording = {name: scan.text for name, scan in definitions(settings).scans.items()}
    hits = snapshot.read(tables.SCAN_HITS, None, start, end - timedelta(days=1))
    hits = hits.filter(pl.col("expression") == pl.col("scan").replace_strict(wording, default=None))
    if hits.is_empty():
        return none
    catalog = snapshot.read(tables.INSTRUMENTS, columns=[ID, "symbol", "market", "benchmark"])
    used = catalog.filter(
        pl.col(ID).is_in(hits[ID].implode()) | pl.col("symbol").is_in(pl.col("benchmark").implode())
    )
    until = pl.col("market").replace_strict(days, default=None, return_dtype=pl.Date)
    start = max(start, cast(date, hits["date"].min()))
    bars = prices.bars(snapshot, Timeframe.D1, used[ID].to_list(), start, end, adjusted=True)
    closes = bars.select(ID, "symbol", "date", "close", "factor").drop_nulls().collect().lazy()
    day, adjusted = pl.col("date"), pl.col("close")
    followed = (
        closes.join(used.lazy().select(ID, "benchmark", until=until), ID, maintain_order="left")
        .filter(day <= pl.col("until"))
        .with_columns(
            close=adjusted / pl.col("factor"),
            last=(adjusted / pl.col("factor")).last().over(ID),
            last_day=day.last().over(ID),
            sessions=pl.int_range(pl.len() - 1, -1, -1).over(ID),
            **{"return": adjusted.last().over(ID) / adjusted - 1},
        )
    )
    sessions = pl.col("sessions")
    benchmark = closes.select(benchmark="symbol", date="date", level="close")
    return (
        hits.lazy()
        .select(ID, "scan", "date")
        .join(followed, [ID, "date"])
        .sort("scan", ID, "date")
        .filter((sessions.shift().over("scan", ID) != sessions + 1).fill_null(True))
        .filter(sessions > 0, day >= pl.col("until") - timedelta(days=DAYS))
        .join(benchmark, ["benchmark", "date"], "left")
        .join(
            benchmark.rename({"date": "last_day", "level": "last_level"}), ["benchmark", "last_day"], "left"
        )
        .with_columns(benchmark=pl.col("last_level") / pl.col("level") - 1)
        .sort("date", "scan", "symbol", descending=[True, False, False])
        .select(*_SCHEMA)
        .collect()
    )


def summarize(hits: pl.DataFrame) -> pl.DataFrame:
    """Sum up each scan's past hits. `excess` is their mean return over that of their benchmarks."""
    gain = pl.col("return")
    return (
        hits.group_by("scan")
        .agg(
            hits=pl.len().cast(pl.Int64),
            rose=(gain > 0).mean(),
            median=gain.median(),
            mean=gain.mean(),
            excess=(gain - pl.col("benchmark")).mean(),
        )
        .sort("mean", "scan", descending=[True, False])
    )
