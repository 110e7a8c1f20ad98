"""Why an instrument is, or is not, among a scan's hits. The values come from the scan's own engine."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from datetime import date
from functools import cache
from typing import Any, cast

import polars as pl

from mdlake.config import Settings
from mdlake.model.errors import UsageError
from mdlake.model.timeframes import Timeframe
from mdlake.research.definitions import definitions
from mdlake.research.engine.warmup import missing_bars
from mdlake.research.evaluating import Clause, clauses, values_on
from mdlake.research.history import regular_bars
from mdlake.research.needs import reads_others
from mdlake.research.scan_days import candidates
from mdlake.research.studies.absence import Cause, Finding, trace_absence
from mdlake.research.studies.hindsight import Hindsight, look_back
from mdlake.store import tables
from mdlake.store.snapshot import Snapshot

Value = float | bool | str | None


@dataclass(frozen=True)
class Verdict:
    depth: int  # 0 for the whole scan
    kind: str  # and, or, not, or test
    text: str
    name: str | None  # the saved scan or feature that it was written as
    holds: bool | None  # None: undefined
    values: dict[str, Value]  # what a test compares
    missing_bars: int  # how many more an undefined test needs to warm up


@dataclass(frozen=True)
class Explanation:
    expression: str
    symbol: str
    date: date
    cause: Cause
    reason: str
    run: int | None  # the run that the cause was traced to
    clauses: list[Verdict]  # each before its parts; none where the scan had no bar to judge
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
    root = clauses(settings, scan)
    instrument = snapshot.read(tables.INSTRUMENTS, [instrument_id]).row(0, named=True)
    day = on or _scanned_day(snapshot, timeframe, instrument, universe)
    if day is None:
        raise UsageError(
            f"There are no {timeframe} bars to scan. Load some with `mdlake refresh` or `import`."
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
        verdicts = list(_verdicts(root, values, missing))
        finding = _judged(verdicts, bars)

    def is_hit(then: Snapshot) -> bool:
        try:
            found = values_on(then, settings, [root.text], instrument_id, timeframe, day, None)
        except UsageError:  # the lake then lacked a series that the scan needs
            return False
        return bool(found and found[root.text])

    hindsight, name = None, scan.strip()
    saved = name in definitions(settings).scans and timeframe is Timeframe.D1 and universe is None
    if saved:
        hit = finding.cause is Cause.HIT
        # A rank or a benchmark lets another instrument's revision overturn a verdict.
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


def _judged(verdicts: list[Verdict], bars: int) -> Finding:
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
    return Finding(
        Cause.UNDEFINED,
        f"`{culprit}` has no value: it divides by zero, or needs a price, a volume, a fact or another "
        "series that the lake lacks for that day, or a week or month that has a gap.",
    )
