"""Find whether a later correction changed a saved scan's result for a day, and which run made it."""

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import date

import polars as pl

from mdlake.ingest.write import CONFIRMED
from mdlake.model.schemas import ID, OHLCV
from mdlake.model.timeframes import Timeframe
from mdlake.store import tables
from mdlake.store.snapshot import Snapshot

_BARS = tables.bars(Timeframe.D1)
_MOST_DESCRIBED = 3


@dataclass(frozen=True)
class Hindsight:
    was_hit: bool
    known_after: int  # the run that gave the original result
    changed_by: int | None  # the run that changed it; None if no price revision did
    reason: str
    # That run's changes up to the day: symbol, date, field, was, became. Null means that there was no value.
    changes: pl.DataFrame = field(repr=False)


def look_back(
    snapshot: Snapshot,
    as_of: Callable[[int], Snapshot],
    is_hit: Callable[[Snapshot], bool],
    saved_scan: tuple[str, str],
    instrument: int,
    day: date,
    hit: bool,
    sources: list[int] | None,
) -> Hindsight | None:
    """Compare today's result, `hit`, with the result on the night. Return None if they agree.

    `saved_scan` is a name and its expression. `sources` are the instruments that it reads, or None for all.
    Earlier states of the lake are rebuilt only if a later run wrote something that the scan reads.
    """
    name, expression = saved_scan
    saved = snapshot.read(tables.SCAN_HITS, [instrument], day, day).filter(scan=name).sort("run")
    saved = saved.clear() if hit else saved  # a stored hit needs explaining only if it is no longer one
    night = saved["run"][0] if saved.height else _first_stored(snapshot, instrument, day)
    if night is None:
        return None
    touched = _touched(snapshot, sources, day, night)
    runs = touched["run"].unique().sort().to_list()
    if not runs or is_hit(as_of(night)) == hit:
        if saved.is_empty():
            return None
        was = saved["expression"][0]
        why = (
            f"The scan was then `{was}`."
            if was != expression
            else "A definition that it uses, or the catalog, has changed."
        )
        reason = f"Run {night} saved it as a hit, and no revised price explains the difference. {why}"
        return Hindsight(True, night, None, reason, _changes(snapshot, snapshot, touched.clear()))

    at = bisect_left(runs[:-1], True, key=lambda run: is_hit(as_of(run)) == hit)
    places = touched.filter(run=runs[at])
    places = own if (own := places.filter(pl.col(ID) == instrument)).height else places
    before = as_of(runs[at - 1] if at else night)
    changes = _changes(before, snapshot if at == len(runs) - 1 else as_of(runs[at]), places)
    verdicts = ("not a hit", "is one") if hit else ("a hit", "is not")
    reason = (
        f"It was {verdicts[0]} as known after run {night}, and {verdicts[1]} on corrected data. "
        f"Run {runs[at]} changed that: {_describe(changes)}."
    )
    return Hindsight(not hit, night, runs[at], reason, changes)


def _first_stored(snapshot: Snapshot, instrument: int, day: date) -> int | None:
    earlier = snapshot.scan(tables.REVISIONS).filter(
        pl.col(ID) == instrument, date=day, timeframe=Timeframe.D1.value
    )
    writers = [
        *snapshot.read(_BARS, [instrument], day, day)["run"],
        *earlier.collect()["written_by"].drop_nulls(),
    ]
    return min(writers, default=None)


def _touched(snapshot: Snapshot, ids: list[int] | None, day: date, night: int) -> pl.DataFrame:
    """List `run, instrument_id, date` for the daily bars and actions up to `day` written after `night`."""
    later = snapshot.read(tables.RUNS).filter(pl.col("run") > night)["run"]
    revised = snapshot.scan(tables.REVISIONS, later, end=day).filter(
        pl.col("reason") != CONFIRMED,
        pl.col("timeframe").fill_null(Timeframe.D1.value) == Timeframe.D1.value,
        pl.col(ID).is_in(ids) if ids else True,
    )
    sources = [
        revised,
        *(snapshot.scan(table, ids, end=day) for table in (tables.ACTIONS, _BARS) if len(later)),
    ]
    rows = pl.concat(rows.filter(pl.col("run") > night).select("run", ID, "date") for rows in sources)
    return rows.unique().collect()


def _changes(before: Snapshot, after: Snapshot, places: pl.DataFrame) -> pl.DataFrame:
    key = [ID, "date", "field"]

    def values(snapshot: Snapshot, name: str) -> pl.DataFrame:
        bars, actions = (
            snapshot.scan(table, places[ID]).join(places.lazy(), [ID, "date"], "semi").collect()
            for table in (_BARS, tables.ACTIONS)
        )
        fields = bars.unpivot(OHLCV, index=[ID, "date"], variable_name="field")
        return pl.concat([fields, actions.select(ID, "date", field="kind", value="value")]).rename(
            {"value": name}
        )

    both = values(before, "was").join(values(after, "became"), key, "full", coalesce=True)
    changed = both.filter(pl.col("was").ne_missing(pl.col("became")))
    named = changed.join(after.read(tables.INSTRUMENTS, columns=[ID, "symbol"]), ID)
    ordered = named.sort(-pl.col("date").to_physical(), "symbol", pl.col("field") != "close", "field")
    return ordered.select("symbol", "date", "field", "was", "became")


def _describe(changes: pl.DataFrame) -> str:
    def describe(symbol: str, day: date, name: str, was: float | None, became: float | None) -> str:
        subject = f"{symbol}'s {name} of {day}"
        if was is None or became is None:
            return f"{subject}, {was or became or 0:.10g}, was {'added' if was is None else 'removed'}"
        return f"{subject} went from {was:.10g} to {became:.10g}"

    rest = [f"and {changes.height - _MOST_DESCRIBED:,} more"] if changes.height > _MOST_DESCRIBED else []
    return (
        "; ".join([*(describe(*row) for row in changes.head(_MOST_DESCRIBED).rows()), *rest])
        or "see `mdlake runs`"
    )
