"""All saved scans at once, and the days that a scan can step to."""

from contextlib import suppress
from datetime import date, timedelta
from typing import cast

import polars as pl

from mdlake.config import Settings
from mdlake.ingest.faults import Flag
from mdlake.model.errors import UsageError
from mdlake.model.schemas import ID
from mdlake.model.timeframes import Timeframe
from mdlake.research.definitions import definitions
from mdlake.research.engine.cross_section import cross_section
from mdlake.research.history import LONGEST_CLOSURE, lacks, regular_bars
from mdlake.research.needs import check_needs
from mdlake.research.scan_days import candidates, day_before, roster
from mdlake.store.snapshot import Snapshot

_HITS = {"scan": pl.String(), "symbol": pl.String(), "date": pl.Date(), "new": pl.Boolean()}


def saved_hits(snapshot: Snapshot, settings: Settings) -> pl.DataFrame:
    """A scan that needs what the lake lacks has no rows."""
    today = candidates(snapshot, Timeframe.D1, None, None).drop_nulls("date")
    terms = {}
    for name, scan in definitions(settings).scans.items():
        with suppress(UsageError):
            check_needs(snapshot, Timeframe.D1, [scan], today[ID])
            terms[f"_{name}"] = scan.term
    if today.is_empty() or not terms:
        return pl.DataFrame(schema=_HITS)
    earlier = day_before(snapshot, Timeframe.D1, dict(today.select("market", "date").unique().rows()), None)
    now, before = (cross_section(snapshot, Timeframe.D1, terms, day) for day in (today, earlier))
    named = now.join(today.select(ID, "symbol"), ID).sort("symbol")
    return pl.concat(
        named.filter(column).select(
            pl.lit(column[1:]).alias("scan"),
            "symbol",
            "date",
            new=~pl.col(ID).is_in(before.filter(column)[ID].implode()),
        )
        for column in terms
    )


def step_day(snapshot: Snapshot, day: date | None, steps: int) -> date | None:
    """None stands for the newest day. A step past the oldest stops there."""
    series = roster(snapshot, Timeframe.D1).drop_nulls("last")
    if series.is_empty():
        return None
    newest = cast(date, series["last"].max())
    day, reach = min(day or newest, newest), LONGEST_CLOSURE + timedelta(days=2 * abs(steps))
    start, end = (day - reach, day) if steps < 0 else (day, day + reach)
    bars = regular_bars(snapshot, Timeframe.D1, series[ID], start, end).filter(lacks(Flag.CLOSED_DAY))
    others = bars.select(pl.col("date").unique()).collect()["date"].sort(descending=steps < 0)
    reached: date = [day, *others.filter(others != day).head(abs(steps))][-1]
    return None if reached == newest else reached
