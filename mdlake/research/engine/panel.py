"""Evaluate expressions on every bar that a scan includes over a range of days, and compare peers."""

import math
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from datetime import date, timedelta

import polars as pl

from mdlake.expr.graph import MOMENT, Dependency, Node, constant_value, walk
from mdlake.expr.plan import Plan
from mdlake.model.markets import LONGEST_CLOSURE
from mdlake.model.parallel import side_by_side
from mdlake.model.schemas import ID
from mdlake.model.timeframes import Timeframe
from mdlake.prices import segments
from mdlake.research.engine import closings
from mdlake.research.engine.evaluation import evaluate, wanted_rows
from mdlake.research.engine.history import spanning
from mdlake.research.scan_days import scan_periods, scannable
from mdlake.store.snapshot import Snapshot

_RANKED_CELLS = 100_000_000  # held at once
_RANKED_ROWS = 750_000  # compared at once, since longer columns would each need fresh memory


def panel(
    snapshot: Snapshot,
    timeframe: Timeframe,
    outputs: Mapping[str, Node],
    start: date | None,
    end: date | None,
    universe: str | None,
) -> Iterator[pl.DataFrame]:
    """Yield `instrument_id`, the time columns and the outputs, in frames of bounded size.

    In each frame, an instrument's rows are together and in time order. Later frames have only its later rows.
    """
    listed = scannable(snapshot, timeframe).drop_nulls("last")
    stays = scan_periods(snapshot, listed, universe)

    def own(nodes: Mapping[str, Node], first: date | None, last: date | None) -> Iterator[pl.DataFrame]:
        wanted = spanning(stays, first, last)
        outer = wanted.group_by(ID).agg(pl.min("since"), pl.max("until"))
        spans = listed.join(outer, ID, maintain_order="left")
        for rows in evaluate(snapshot, timeframe, nodes, spans, universe):
            if (rows := rows if wanted.height == spans.height else wanted_rows(rows, wanted)).height:
                yield rows

    if not any(each.cross_sectional for each in outputs.values()):
        yield from own(outputs, start, end)
        return
    ranking = Ranking(outputs, timeframe)
    across = ranking.across_markets and listed.join(stays, ID, "semi")["market"].n_unique() > 1
    # Comparing across markets copies all the rows several times.
    held = _RANKED_CELLS / (len(ranking.inputs) + 2) / (2 if across else 1)
    for first, last in _date_ranges(spanning(listed, start, end), held):
        if not across:
            days = [day for day, _ in _date_ranges(spanning(listed, first, last), _RANKED_ROWS)]
            yield from side_by_side(ranking.apply, _by_days(own(ranking.inputs, first, last), days[1:]))
        elif pieces := list(own(ranking.inputs, first - LONGEST_CLOSURE, last + timedelta(days=1))):
            yield ranking.apply_across(pl.concat(pieces), listed).filter(
                pl.col("date").is_between(first, last)
            )


def _date_ranges(spans: pl.DataFrame, rows: float) -> Iterator[tuple[date, date]]:
    """Split the days of `spans` into ranges, so that none has more than about this many rows."""
    if spans.is_empty():
        return
    first, last, since, until = (pl.col(name).cast(pl.Int32) for name in ("first", "last", "since", "until"))
    busiest = spans.select((pl.col("bars") / (last - first + 1)).sum()).item()
    days = math.ceil(rows / busiest)
    start, end = spans.select(since.min(), until.max()).row(0)
    epoch = date(1970, 1, 1)
    for day in range(start, end + 1, days):
        yield epoch + timedelta(days=day), epoch + timedelta(days=min(day + days - 1, end))


def _by_days(frames: Iterable[pl.DataFrame], cuts: list[date]) -> Iterator[pl.DataFrame]:
    """Turn frames of some instruments each into frames of some days each, which change at the `cuts`."""
    divided = deque(zip(*(segments.cut_at(rows, cuts) for rows in frames), strict=True))
    while divided:
        if (rows := pl.concat(divided.popleft(), rechunk=True)).height:
            yield rows


class Ranking:
    """The last step of an evaluation, which compares instruments once their own `inputs` are computed."""

    def __init__(self, outputs: Mapping[str, Node], timeframe: Timeframe) -> None:
        self.timeframe = timeframe
        own = {
            each
            for each in walk(outputs.values())
            if not each.cross_sectional and constant_value(each) is None
        }
        own.discard(MOMENT)
        self.inputs = {each.key: each for each in walk(outputs.values(), own) if each in own}
        self.across_markets = any(each.dependency is Dependency.ALL_PEERS for each in outputs.values())
        self._plan = Plan(outputs, own)

    def apply(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Compute the outputs from rows that hold the `inputs`, comparing rows of the same date or time."""
        timed = rows.with_columns(rows[self.timeframe.key].alias(MOMENT.key))
        return self._plan.apply(timed, ID, *self.timeframe.time_columns)

    def apply_across(self, rows: pl.DataFrame, markets: pl.DataFrame) -> pl.DataFrame:
        """Compare each market's rows with those of other markets that had closed by then. Sort the result."""
        key = self.timeframe.key
        parts = rows.join(markets.select(ID, _market="market"), ID).partition_by("_market", as_dict=True)
        ranked = []
        for (market,), ours in parts.items():
            seen = [ours]
            for (other,), theirs in parts.items():
                if other != market:
                    pairs = closings.matched(self.timeframe, market, ours, other, theirs)
                    seen.append(theirs.rename({key: "_theirs"}).join(pairs, "_theirs").select(ours.columns))
            ranked.append(self.apply(pl.concat(seen)).head(ours.height))
        return pl.concat(ranked).sort(ID, key)
