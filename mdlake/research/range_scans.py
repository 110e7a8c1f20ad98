"""A scan over a range of days."""

from datetime import date

import polars as pl

from mdlake.config import Settings
from mdlake.model.errors import UsageError
from mdlake.model.markets import LONGEST_CLOSURE
from mdlake.model.schemas import ID, time_schema
from mdlake.model.timeframes import Timeframe
from mdlake.research.definitions import definitions
from mdlake.research.engine.panel import panel
from mdlake.research.evaluating import last_undecided
from mdlake.research.layout import HIT, MARK, STATUS, WAS, Layout, Sheet
from mdlake.research.missing import missing_in_range
from mdlake.research.needs import check_needs
from mdlake.research.scan_days import roster
from mdlake.research.scans import ScanResult
from mdlake.store.snapshot import Snapshot


def scan_range(
    snapshot: Snapshot,
    settings: Settings,
    name_or_expression: str,
    timeframe: Timeframe,
    start: date | None,
    end: date | None,
    universe: str | None,
    layout: Layout,
) -> ScanResult:
    """Every bar that is a hit. Marks compare it with the instrument's bar before."""
    if start and end and start > end:
        raise UsageError(f"The range starts on {start}, after its end on {end}. Swap them.")
    if layout.since is not None:
        raise UsageError("A range compares each bar with the one before. Leave out --since, or scan one day.")
    known = definitions(settings)
    scan = known.scan(name_or_expression)
    sheet = Sheet(layout, known, scan, timeframe, ranged=True)
    listed = roster(snapshot, timeframe).select(ID, "symbol", "market")
    notes = check_needs(snapshot, timeframe, sheet.expressions, listed[ID], end)
    terms = sheet.terms | {"_hit": scan.term}
    start = max(start or date.min, date(2, 1, 1))
    dtypes = {name: term.dtype for name, term in terms.items()}
    schema = {ID: pl.Int32(), **time_schema(timeframe), **dtypes, STATUS: pl.String()}
    hits = [pl.DataFrame(schema=schema).join(listed, ID)]
    dropped, ends = [*hits], [hits[0].select(ID, "date", "_hit")]
    undecided = [last_undecided(hits[0])]
    scanned = undefined = matched = 0
    outputs = {name: term.node for name, term in terms.items()}
    for rows in panel(snapshot, timeframe, outputs, start - LONGEST_CLOSURE * layout.marks, end, universe):
        carried = pl.concat(ends).unique(ID, keep="last")
        ends = [carried, rows.select(ID, "date", "_hit").filter(pl.col(ID).ne_missing(pl.col(ID).shift(-1)))]
        earlier = pl.col(ID).is_in(carried[ID].filter(carried["_hit"]).implode())
        was = pl.when(pl.col(ID) == pl.col(ID).shift()).then(HIT.shift()).otherwise(earlier)
        rows = rows.with_columns(_was=was if layout.marks else False).filter(pl.col("date") >= start)
        scanned, undefined = scanned + rows.height, undefined + rows["_hit"].null_count()
        undecided.append(last_undecided(rows))
        rows = rows.filter(HIT | WAS).with_columns(MARK.alias(STATUS)).drop("_was").join(listed, ID)
        hits.append(rows.filter(HIT))
        dropped.append(rows.filter(~HIT))
        matched += hits[-1].height
        if layout.limit is not None:
            hits, dropped = ([sheet.leading(pl.concat(each))] for each in (hits, dropped))
    last = pl.concat(ends).filter(pl.col("date") >= start).join(listed, ID)
    dates = dict(last.group_by("market").agg(pl.max("date")).sort("market").iter_rows())
    asked = snapshot, settings, name_or_expression, timeframe
    notes += missing_in_range(*asked, pl.concat(undecided), (start, end), universe)
    pages = (sheet.page(pl.concat(each)) for each in (hits, dropped))
    return ScanResult(
        scan.text, next(pages), next(pages), dates, matched, scanned, 0, undefined, 0, tuple(notes)
    )
