"""All saved scans at once."""

from contextlib import suppress
from datetime import date

import polars as pl

from mdlake.config import Settings
from mdlake.model.errors import UsageError
from mdlake.model.schemas import ID
from mdlake.model.timeframes import Timeframe
from mdlake.research.definitions import definitions
from mdlake.research.engine.cross_section import cross_section
from mdlake.research.needs import check_needs
from mdlake.research.scan_days import candidates, day_before
from mdlake.store.snapshot import Snapshot

_HITS = {"scan": pl.String(), "symbol": pl.String(), "date": pl.Date(), "new": pl.Boolean()}


def saved_hits(snapshot: Snapshot, settings: Settings, since: date | str | None = None) -> pl.DataFrame:
    """A scan that needs what the lake lacks has no rows."""
    today = candidates(snapshot, Timeframe.D1, None, None).drop_nulls("date")
    terms = {}
    for name, scan in definitions(settings).scans.items():
        with suppress(UsageError):
            check_needs(snapshot, Timeframe.D1, [scan], today[ID])
            terms[f"_{name}"] = scan.term
    if today.is_empty() or not terms:
        return pl.DataFrame(schema=_HITS)
    days = dict(today.select("market", "date").unique().rows())
    earlier = day_before(snapshot, Timeframe.D1, days, None, since)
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
