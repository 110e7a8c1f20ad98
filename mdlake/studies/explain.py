"""Explain why an instrument is or is not among a scan's hits.

If the instrument has a bar that day, `explain` evaluates each clause of the scan with the scan's own engine.
If it has none, `trace_absence` finds out why, and names the run responsible if there is one.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import date
from enum import StrEnum
from functools import cache
from typing import Any, NamedTuple, cast

import polars as pl

from mdlake.catalog.instruments import row_of
from mdlake.config import Settings
from mdlake.expr.graph import walk
from mdlake.gaps.sessions import is_session
from mdlake.ingest.quarantine import IN_QUARANTINE
from mdlake.ledger.runs import FAILED
from mdlake.model import calendars
from mdlake.model.enums import GapState
from mdlake.model.errors import UsageError
from mdlake.model.markets import MARKETS
from mdlake.model.schemas import ID
from mdlake.model.timeframes import Timeframe
from mdlake.research.clauses import Clause, clauses
from mdlake.research.definitions import definitions
from mdlake.research.engine.history import regular_bars, stored_series
from mdlake.research.metrics import describe_sources
from mdlake.research.missing_values import missing_bars
from mdlake.research.requirements import readings_of, reads_others
from mdlake.research.scan_days import candidates
from mdlake.research.scans import values_on
from mdlake.store import tables
from mdlake.store.snapshot import Snapshot
from mdlake.store.tables.gaps import UNFILLED
from mdlake.studies.hindsight import Hindsight, look_back
from mdlake.studies.population import memberships

Value = float | bool | str | None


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


@dataclass(frozen=True)
class Verdict:
    """The result of one clause of the scan."""

    depth: int  # 0 for the whole scan
    kind: str  # and, or, not, or test
    text: str
    name: str | None  # the saved scan or feature that it was written as
    holds: bool | None  # None if undefined
    values: dict[str, Value]  # what a test compares
    missing_bars: int  # how many more bars an undefined test needs to warm up
    sources: tuple[str, ...] = ()  # the filing or file behind each dated figure that a test reads
    obstacles: tuple[str, ...] = ()  # why such a figure could not be used, if the test is undefined


@dataclass(frozen=True)
class Explanation:
    expression: str
    symbol: str
    date: date
    cause: Cause
    reason: str
    run: int | None  # the run that the cause was traced to
    clauses: list[Verdict]  # each comes before its parts; empty if the scan had no bar
    hindsight: Hindsight | None

    @property
    def hit(self) -> bool:
        return self.cause is Cause.HIT


def explain(
    snapshot: Snapshot,
    as_of: Callable[[int, list[int] | None], Snapshot],
    settings: Settings,
    scan: str,
    instrument_id: int,
    timeframe: Timeframe,
    on: date | None,
    universe: str | None,
) -> Explanation:
    """Explain the scan's result for one instrument. `as_of` rebuilds the lake as it was after a run."""
    root = clauses(settings, scan)
    instrument = row_of(snapshot, instrument_id)
    day = on or _scanned_day(snapshot, timeframe, instrument, universe)
    if day is None:
        raise UsageError(
            f"There are no {timeframe} bars to scan. Load some with `mdlake refresh` or `mdlake import`."
        )
    texts = dict.fromkeys(text for each in root.walk() for text in (each.text, *each.operands))
    values = values_on(snapshot, settings, texts, instrument_id, timeframe, on, universe)
    if values is None:
        verdicts, finding = [], trace_absence(snapshot, instrument, timeframe, day, universe)
    else:
        missing, bars = {}, 0
        if undefined := [each for each in root.walk() if values[each.text] is None and not each.parts]:
            stored = regular_bars(snapshot, timeframe, [instrument_id], None, day)
            series = stored.select(
                bars=pl.len(), first=pl.min("date"), date=day, market=pl.lit(instrument["market"])
            ).collect()
            missing = {each.text: missing_bars(each.node, timeframe, series).item() for each in undefined}
            bars = series["bars"].item()
        verdicts = [
            _with_sources(verdict, clause, snapshot, instrument_id, day)
            for verdict, clause in zip(_verdicts(root, values, missing), root.walk(), strict=True)
        ]
        finding = _finding(verdicts, bars)

    def is_hit(then: Snapshot) -> bool:
        try:
            found = values_on(then, settings, [root.text], instrument_id, timeframe, day, None)
        except UsageError:  # at that time the lake lacked a series that the scan needs
            return False
        return bool(found and found[root.text])

    hindsight, name = None, scan.strip()
    if name in definitions(settings).scans and timeframe is Timeframe.D1 and universe is None:
        hit = finding.cause is Cause.HIT
        # With a rank or a benchmark, a revision of another instrument can change the result.
        ids = None if reads_others(root.node) else [instrument_id]
        past = cache(lambda run: as_of(run, ids))
        hindsight = look_back(snapshot, past, is_hit, (name, root.text), instrument_id, day, hit, ids)
    return Explanation(root.text, instrument["symbol"], day, *finding, verdicts, hindsight)


def _scanned_day(
    snapshot: Snapshot, timeframe: Timeframe, instrument: Mapping[str, Any], universe: str | None
) -> date | None:
    days = candidates(snapshot, timeframe, None, universe)
    if instrument["market"] not in days["market"]:
        days = candidates(snapshot, timeframe, None, None)
    return cast(date | None, days.filter(market=instrument["market"])["date"].max() or days["date"].max())


def _verdicts(
    clause: Clause, values: Mapping[str, Value], missing: Mapping[str, int], depth: int = 0
) -> Iterator[Verdict]:
    holds = cast(bool | None, values[clause.text])
    operands = {text: values[text] for text in clause.operands}
    yield Verdict(depth, clause.kind, clause.text, clause.name, holds, operands, missing.get(clause.text, 0))
    for part in clause.parts:
        yield from _verdicts(part, values, missing, depth + 1)


def _with_sources(
    verdict: Verdict, clause: Clause, snapshot: Snapshot, instrument: int, day: date
) -> Verdict:
    readings = readings_of(each.external for each in walk([clause.node]) if each.external)
    if clause.parts or not readings:
        return verdict
    sources, obstacles = describe_sources(snapshot, instrument, day, readings)
    return replace(verdict, sources=(*sources,), obstacles=(*obstacles,) if verdict.holds is None else ())


def _finding(verdicts: list[Verdict], bars: int) -> Finding:
    """Summarize the clauses' results as a cause and a sentence."""
    whole = verdicts[0]
    if whole.holds:
        return Finding(Cause.HIT, "The condition holds.")
    if whole.holds is not None:
        parts = [each for each in verdicts if each.depth == 1 and whole.kind == "and"] or [whole]
        failed = " and ".join(f"`{each.name or each.text}`" for each in parts if each.holds is False)
        return Finding(Cause.MISS, f"It fails {failed}.")
    slowest = max(verdicts, key=lambda each: each.missing_bars)
    if missing := slowest.missing_bars:
        reason = f"`{slowest.text}` needs {bars + missing:,} bars and has {bars:,}: {missing:,} missing."
        return Finding(Cause.WARMING_UP, reason)
    test = next(each for each in verdicts if each.holds is None and each.kind == "test")
    culprit = next((text for text, value in test.values.items() if value is None), test.text)
    if test.obstacles:
        return Finding(Cause.UNDEFINED, " ".join([f"`{culprit}` has no value.", *test.obstacles]))
    return Finding(
        Cause.UNDEFINED,
        f"`{culprit}` has no value. Either it divides by zero, or the lake lacks something that it needs "
        "for that day: a price, a volume, fundamentals, another series, or a complete week or month.",
    )


def trace_absence(
    snapshot: Snapshot, instrument: Mapping[str, Any], timeframe: Timeframe, day: date, universe: str | None
) -> Finding:
    """Find why the scan had no bar, checking the catalog, the quarantine, the calendar and the runs."""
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
    periods = (
        memberships(snapshot, universe).filter(pl.col(ID) == instrument[ID]).select("joined", "left").rows()
    )
    if any(joined <= day <= left for joined, left in periods):
        return None
    texts = [
        " ".join([f"from {joined}"] * (joined > date.min) + [f"through {left}"] * (left < date.max))
        for joined, left in sorted(periods)
    ]
    history = f"It is a member {', and '.join(texts)}." if texts else "It has never been one."
    return Finding(Cause.NOT_A_MEMBER, f"It was not a member of {universe} that day. {history}")


def _in_quarantine(
    snapshot: Snapshot, instrument: Mapping[str, Any], timeframe: Timeframe, day: date
) -> Finding | None:
    quarantined = snapshot.read(tables.QUARANTINE, [instrument[ID]], day, day)
    if (quarantined := quarantined.filter(timeframe=timeframe.value, state=IN_QUARANTINE)).is_empty():
        return None
    run, check, reason = quarantined.sort("run").select("run", "check_name", "reason").row(-1)
    text = (
        f"Run {run} quarantined that day's bar, which failed the {check} check: {reason}. See "
        "`mdlake quarantine`."
    )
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
    stored = (
        f"Its last {timeframe} bar is dated {series[0][1]}." if series else f"It has no {timeframe} bars."
    )
    cause = Cause.STALE if series else Cause.NO_HISTORY
    local_day = pl.col("started").dt.convert_time_zone(instrument["zone"]).dt.date()
    since = snapshot.read(tables.RUNS).filter(local_day >= day)["run"]
    attempts = snapshot.scan(tables.RUN_ITEMS, since).filter(
        pl.col(ID) == instrument[ID], timeframe=timeframe.value
    )
    if (attempt := attempts.sort("run").tail(1).collect()).is_empty():
        no_provider = "It has no provider: import newer bars, or `mdlake add` it."
        advice = (
            "No run has fetched it since. Run `mdlake refresh`." if instrument["provider"] else no_provider
        )
        return Finding(cause, f"{stored} {advice}")
    run, status, kind, reason = attempt.select("run", "status", "cause", "reason").row(0)
    if status == FAILED:
        text = (
            f"{stored} It failed in run {run} ({kind}): {str(reason).rstrip('.')}. See `mdlake runs {run}`."
        )
        return Finding(Cause.FETCH_FAILED, text, run)
    return Finding(cause, f"{stored} Its latest run, {run}, brought nothing newer.", run)


def _in_gaps(snapshot: Snapshot, instrument: int, timeframe: Timeframe, day: date) -> Finding:
    gaps = snapshot.read(tables.GAPS, [instrument]).filter(
        UNFILLED, pl.lit(day).is_between("first_date", "last_date"), timeframe=timeframe.value
    )
    state, cause, run = gaps.select("state", "cause", "run").row(0) if gaps.height else (None, None, None)
    account = ", ".join(filter(None, [state, cause, run and f"run {run}"]))
    text = f"That day's bar is missing, though later bars are stored{account and f' ({account})'}."
    return Finding(
        Cause.FETCH_FAILED if state == GapState.FAILED else Cause.GAP, f"{text} See `mdlake gaps`.", run
    )
