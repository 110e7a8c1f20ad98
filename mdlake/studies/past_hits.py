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
    if not days or not snapshot.has(tables.SCAN_HITS):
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
    day, place = pl.col("date"), pl.col("place")
    followed = (
        closes.join(used.lazy().select(ID, "benchmark", until=until), ID, maintain_order="left")
        .filter(day <= pl.col("until"))
        .with_columns(place=pl.int_range(pl.len()), traded=pl.col("close") / pl.col("factor"))
    )
    ends = followed.filter(pl.col(ID).is_last_distinct())
    ends = ends.select(ID, last_day=day, last_place=place, last="traded", last_close="close")
    # Each instrument's newest bar is left out first, so neighbouring places are always of one instrument.
    repeats = (place == place.shift() + 1) & (pl.col("scan") == pl.col("scan").shift())
    levels = closes.join(used.lazy().select(symbol="benchmark"), "symbol", "semi")
    levels = levels.select(benchmark="symbol", date="date", level="close")
    return (
        hits.lazy()
        .select(ID, "scan", "date")
        .join(followed, [ID, "date"])
        .join(ends, ID)
        .filter(place < pl.col("last_place"))
        .sort("scan", "place")
        .filter(~repeats.fill_null(False), day >= pl.col("until") - timedelta(days=DAYS))
        .join(levels, ["benchmark", "date"], "left")
        .join(levels.rename({"date": "last_day", "level": "last_level"}), ["benchmark", "last_day"], "left")
        .with_columns(
            (pl.col("last_close") / pl.col("close") - 1).alias("return"),
            benchmark=pl.col("last_level") / pl.col("level") - 1,
            sessions=pl.col("last_place") - place,
            close="traded",
        )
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
