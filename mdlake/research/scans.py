"""Scans: the instruments for which a condition holds, on a day or over a range."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import date
from typing import cast

import polars as pl

from mdlake.config import Settings
from mdlake.ingest.sessions import is_session
from mdlake.model.errors import UsageError
from mdlake.model.markets import MARKETS
from mdlake.model.schemas import ID
from mdlake.model.timeframes import Timeframe
from mdlake.model.wording import name_some
from mdlake.research.definitions import definitions
from mdlake.research.engine.cross_section import cross_section
from mdlake.research.engine.warmup import missing_bars
from mdlake.research.history import regular_bars
from mdlake.research.language.graph import Node
from mdlake.research.language.terms import Term
from mdlake.research.layout import DROPPED, HIT, MARK, STATUS, Layout, Sheet
from mdlake.research.missing import missing_values
from mdlake.research.needs import check_needs
from mdlake.research.scan_days import candidates, day_before, last_trading_day
from mdlake.store.snapshot import Snapshot

_USUAL = Layout()


@dataclass(frozen=True)
class ScanResult:
    """Over a range, the counts are of bars, and `no_bar` and `warming_up` are not taken."""

    expression: str
    hits: pl.DataFrame  # symbol, date, [ts,] [status,] close, then the values; one page of them
    dropped: pl.DataFrame  # with marks, the same for those that were hits on the earlier day and are no more
    dates: dict[str, date]  # the (last) day scanned in each market; empty if the lake has no such bars
    matched: int  # hits on all pages
    scanned: int  # instruments with a bar on their day, the undefined among them
    no_bar: int  # left out as stale: listed, but without a bar on their day
    undefined: int  # neither a hit nor a miss: warming up, or lacking a value
    warming_up: int  # those of the undefined that have too few bars so far
    notes: tuple[str, ...]  # what the lake lacks for some instruments, such as a benchmark
    compared_with: dict[str, date] = field(default_factory=dict)  # the earlier day of each market's marks


def run_scan(
    snapshot: Snapshot,
    settings: Settings,
    name_or_expression: str,
    timeframe: Timeframe,
    on: date | None,
    universe: str | None,
    layout: Layout = _USUAL,
) -> ScanResult:
    known = definitions(settings)
    scan = known.scan(name_or_expression)
    sheet = Sheet(layout, known, scan, timeframe, ranged=False)
    wanted = candidates(snapshot, timeframe, on, universe)
    notes = check_needs(snapshot, timeframe, sheet.expressions, wanted[ID], on)
    values = cross_section(snapshot, timeframe, sheet.terms | {"_hit": scan.term}, wanted, universe)
    if on and values.is_empty():
        raise _no_bars(snapshot, timeframe, wanted, on)
    if on:
        wanted = _where_open(snapshot, wanted, values, on)
    else:
        notes += _ahead(wanted)
    dates, compared_with = _days(wanted), {}
    named = values.join(wanted.select(ID, "symbol"), ID)
    dropped = named.clear()
    if layout.marks:
        earlier = day_before(snapshot, timeframe, dates, universe, layout.since)
        compared_with = _days(earlier)
        before = cross_section(snapshot, timeframe, {"_was": scan.term}, earlier, universe).filter("_was")
        # One that has no bar today, or has left the universe, is dropped too, with no values.
        before = before.join(earlier.select(ID, "symbol"), ID).select(ID, "symbol", "_was")
        named = named.join(before, [ID, "symbol"], "full", coalesce=True).with_columns(MARK.alias(STATUS))
        dropped = named.filter(status=DROPPED)
    hits = named.filter(HIT)
    undefined = wanted.filter(pl.col(ID).is_in(values[ID].filter(values["_hit"].is_null()).implode()))

    def evaluate(terms: Mapping[str, Term], ids: pl.Series) -> list[pl.DataFrame]:
        chosen = wanted if scan.term.node.ranked else wanted.filter(pl.col(ID).is_in(ids.implode()))
        return [cross_section(snapshot, timeframe, terms, chosen, universe)]

    undecided = undefined.select(ID, "date")
    notes += missing_values(snapshot, settings, name_or_expression, timeframe, undecided, evaluate)
    # Every instrument should have daily bars, but one without any of another length is not stale.
    begun = (wanted["first"] <= wanted["date"]).fill_null(timeframe is Timeframe.D1)
    return ScanResult(
        scan.text,
        sheet.page(hits),
        sheet.labelled(dropped.sort("symbol")),
        dates,
        matched=hits.height,
        scanned=values.height,
        no_bar=int(begun.sum()) - values.height,
        undefined=undefined.height,
        warming_up=_warming_up(snapshot, timeframe, undefined, scan.term.node),
        notes=tuple(notes),
        compared_with=compared_with,
    )


def _days(wanted: pl.DataFrame) -> dict[str, date]:
    return dict(wanted.select("market", "date").drop_nulls().unique().sort("market").iter_rows())


def _ahead(wanted: pl.DataFrame) -> list[str]:
    """Name the instruments whose bars run past their market's last day, which the scan leaves unread."""
    ahead = wanted.filter(pl.col("last") > pl.col("date")).sort("market", "symbol")
    return [
        f"Most of {market} has bars only up to {rows['date'][0]}, so that day was scanned. There are later "
        f"bars of {name_some(rows['symbol'].to_list())}: scan those with `--on {rows['last'].max()!s}`."
        for (market,), rows in ahead.group_by("market", maintain_order=True)
    ]


def _where_open(snapshot: Snapshot, wanted: pl.DataFrame, values: pl.DataFrame, day: date) -> pl.DataFrame:
    """A market that had no session is neither stale nor dropped. Only one without bars needs its calendar."""
    silent = set(wanted["market"]) - set(wanted.join(values, ID, "semi")["market"])
    closed = [code for code in silent if not is_session(snapshot, MARKETS[code], day)]
    return wanted.filter(~pl.col("market").is_in(closed))


def _warming_up(snapshot: Snapshot, timeframe: Timeframe, undefined: pl.DataFrame, scan: Node) -> int:
    if undefined.is_empty():
        return 0
    if timeframe.intraday or (undefined["date"] != undefined["last"]).any():
        rows = regular_bars(snapshot, timeframe, undefined[ID], None, cast(date, undefined["date"].max()))
        so_far = rows.join(undefined.lazy().select(ID, day="date"), ID).filter(
            pl.col("date") <= pl.col("day")
        )
        undefined = undefined.drop("bars").join(so_far.group_by(ID).len("bars").collect(), ID)
    return int((missing_bars(scan, timeframe, undefined) > 0).sum())


def _no_bars(snapshot: Snapshot, timeframe: Timeframe, wanted: pl.DataFrame, on: date) -> UsageError:
    if wanted.is_empty():
        advice = "No active instrument belongs to the scan on that day: see `mdlake universe show NAME`."
    elif before := last_trading_day(snapshot, timeframe, wanted, on):
        advice = f"The last day before it that has some is {before}: scan that, or leave the date out."
    elif first := wanted["first"].min():
        advice = f"They begin on {first!s}. Scan a later day, or load earlier bars."
    else:
        advice = "Load some with `mdlake refresh` or `mdlake import`."
    return UsageError(f"There are no {timeframe} bars to scan on {on:%A} {on}. {advice}")
