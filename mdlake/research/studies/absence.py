"""Why a scan had no bar of an instrument to judge, traced to the run where there is one."""

from collections.abc import Mapping
from datetime import date
from enum import StrEnum
from typing import Any, NamedTuple

import polars as pl

from mdlake.ingest.gaps.states import UNFILLED, GapState
from mdlake.ingest.ledger import FAILED
from mdlake.ingest.quarantine import HELD
from mdlake.ingest.sessions import is_session
from mdlake.model import calendars
from mdlake.model.markets import MARKETS
from mdlake.model.schemas import ID
from mdlake.model.timeframes import Timeframe
from mdlake.research.history import stored_series
from mdlake.research.studies.population import memberships
from mdlake.store import tables
from mdlake.store.snapshot import Snapshot


class Cause(StrEnum):
    HIT = "hit"
    MISS = "miss"
    WARMING_UP = "warming up"
    UNDEFINED = "undefined"
    DELISTED = "delisted"
    REMOVED = "removed"
    NOT_A_MEMBER = "not a member"
    QUARANTINED = "quarantined"
    MARKET_CLOSED = "market closed"
    FETCH_FAILED = "fetch failed"
    NO_HISTORY = "no history"
    STALE = "stale"
    GAP = "gap"


class Finding(NamedTuple):
    cause: Cause
    reason: str
    run: int | None = None


def trace_absence(
    snapshot: Snapshot, instrument: Mapping[str, Any], timeframe: Timeframe, day: date, universe: str | None
) -> Finding:
    """The first cause that holds, from the catalog down to the bars."""
    return (
        _in_catalog(snapshot, instrument, day, universe)
        or _in_quarantine(snapshot, instrument, timeframe, day)
        or _in_calendar(snapshot, instrument, timeframe, day)
        or _in_runs(snapshot, instrument, timeframe, day)
    )


def _in_catalog(
    snapshot: Snapshot, instrument: Mapping[str, Any], day: date, universe: str | None
) -> Finding | None:
    if instrument["delisted"] and instrument["delisted"] <= day:
        return Finding(Cause.DELISTED, f"It was delisted on {instrument['delisted']}.")
    if not instrument["active"] and not instrument["delisted"]:
        return Finding(Cause.REMOVED, f"It was removed. `mdlake add {instrument['symbol']}` brings it back.")
    spells = (
        memberships(snapshot, universe).filter(pl.col(ID) == instrument[ID]).select("joined", "left").rows()
    )
    if any(joined <= day <= left for joined, left in spells):
        return None
    texts = [
        " ".join([f"from {joined}"] * (joined > date.min) + [f"through {left}"] * (left < date.max))
        for joined, left in sorted(spells)
    ]
    history = f"It is one {', and '.join(texts)}." if texts else "It has never been one."
    return Finding(Cause.NOT_A_MEMBER, f"It was not a member of {universe} that day. {history}")


def _in_quarantine(
    snapshot: Snapshot, instrument: Mapping[str, Any], timeframe: Timeframe, day: date
) -> Finding | None:
    held = snapshot.read(tables.QUARANTINE, [instrument[ID]], day, day)
    if (held := held.filter(timeframe=timeframe.value, state=HELD)).is_empty():
        return None
    run, check, reason = held.sort("run").select("run", "check_name", "reason").row(-1)
    text = f"Run {run} quarantined that day's bar by the {check} check: {reason}. See `mdlake quarantine`."
    return Finding(Cause.QUARANTINED, text, run)


def _in_calendar(
    snapshot: Snapshot, instrument: Mapping[str, Any], timeframe: Timeframe, day: date
) -> Finding | None:
    market = MARKETS[instrument["market"]]
    if timeframe is Timeframe.W1:
        ending = pl.select(calendars.week_ending(market, pl.lit(day))).item()
        return None if ending == day else Finding(Cause.MARKET_CLOSED, f"That week's bar is dated {ending}.")
    if not is_session(snapshot, market, day):
        return Finding(Cause.MARKET_CLOSED, f"Its market, {market.code}, had no session on that {day:%A}.")
    return None


def _in_runs(snapshot: Snapshot, instrument: Mapping[str, Any], timeframe: Timeframe, day: date) -> Finding:
    series = stored_series(snapshot, timeframe, [instrument[ID]]).select("first", "last").rows()
    if series and day < series[0][0]:
        return Finding(Cause.NO_HISTORY, f"Its {timeframe} bars begin on {series[0][0]}.")
    if series and day < series[0][1]:
        return _in_gaps(snapshot, instrument[ID], timeframe, day)
    stored = f"Its last {timeframe} bar is of {series[0][1]}." if series else f"It has no {timeframe} bars."
    cause = Cause.STALE if series else Cause.NO_HISTORY
    local_day = pl.col("started").dt.convert_time_zone(instrument["zone"]).dt.date()
    since = snapshot.read(tables.RUNS).filter(local_day >= day)["run"]
    attempts = snapshot.scan(tables.RUN_ITEMS, since).filter(
        pl.col(ID) == instrument[ID], timeframe=timeframe.value
    )
    if (attempt := attempts.sort("run").tail(1).collect()).is_empty():
        unfed = "It has no provider: import newer bars, or `mdlake add` it."
        advice = "No run has asked for it since. Run `mdlake refresh`." if instrument["provider"] else unfed
        return Finding(cause, f"{stored} {advice}")
    run, status, kind, reason = attempt.select("run", "status", "cause", "reason").row(0)
    if status == FAILED:
        text = (
            f"{stored} It failed in run {run} ({kind}): {str(reason).rstrip('.')}. See `mdlake runs {run}`."
        )
        return Finding(Cause.FETCH_FAILED, text, run)
    return Finding(cause, f"{stored} Run {run}, the last to deal with it, brought nothing newer.", run)


def _in_gaps(snapshot: Snapshot, instrument: int, timeframe: Timeframe, day: date) -> Finding:
    gaps = snapshot.read(tables.GAPS, [instrument]).filter(
        UNFILLED, pl.lit(day).is_between("first_date", "last_date"), timeframe=timeframe.value
    )
    state, cause, run = gaps.select("state", "cause", "run").row(0) if gaps.height else (None, None, None)
    account = ", ".join(filter(None, [state, cause, run and f"run {run}"]))
    text = f"That day's bar is missing, though later ones are there{account and f' ({account})'}."
    return Finding(
        Cause.FETCH_FAILED if state == GapState.FAILED else Cause.GAP, f"{text} See `mdlake gaps`.", run
    )
