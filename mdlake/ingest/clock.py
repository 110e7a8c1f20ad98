"""Noticing that this machine's clock has been set back."""

from datetime import datetime, timedelta

import polars as pl

from mdlake.model.errors import MdlakeError
from mdlake.store import tables
from mdlake.store.snapshot import Snapshot

_SLACK = timedelta(days=1)  # a daily bar's date can be ahead of UTC's


def clock_problem(snapshot: Snapshot, now: datetime) -> str | None:
    """Say so if a provider has already given bars from after `now`. Nothing can be called due then."""
    series = snapshot.read(tables.SERIES).filter(pl.col("timeframe") != "1w")
    newest = series.select(pl.max("fetched_to")).item()
    if newest is None or newest <= now + _SLACK:
        return None
    return (
        f"The clock says {now:%Y-%m-%d %H:%M} UTC, but the lake has fetched bars of {newest:%Y-%m-%d}. "
        "Set this machine's clock. If it is right, `mdlake undo` the run that fetched those bars."
    )


def check_clock(snapshot: Snapshot, now: datetime) -> None:
    if problem := clock_problem(snapshot, now):
        raise MdlakeError(problem)
