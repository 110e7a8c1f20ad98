"""Scans: the instruments for which a condition holds on a day."""

from dataclasses import dataclass
from datetime import date

import polars as pl

from mdlake.config import Settings
from mdlake.model.errors import UsageError
from mdlake.model.schemas import ID
from mdlake.model.timeframes import Timeframe
from mdlake.research.definitions import definitions
from mdlake.research.engine.cross_section import cross_section
from mdlake.research.language.terms import COLUMNS
from mdlake.research.scan_days import candidates, last_trading_day
from mdlake.store import tables
from mdlake.store.snapshot import Snapshot
from mdlake.store.transaction import Transaction

_CLOSE = {"close": COLUMNS["close"]}


@dataclass(frozen=True)
class ScanResult:
    expression: str
    hits: pl.DataFrame  # symbol, date, [ts,] close, then the values that the expression mentions
    dates: dict[str, date]  # the day scanned in each market; empty if the lake has no such bars
    scanned: int  # instruments with a bar on their day, the undefined among them
    no_bar: int  # left out for having none
    undefined: int  # neither a hit nor a miss: warming up, or lacking a value


def run_scan(
    snapshot: Snapshot,
    settings: Settings,
    name_or_expression: str,
    timeframe: Timeframe,
    on: date | None,
    universe: str | None,
) -> ScanResult:
    scan = definitions(settings).scan(name_or_expression)
    shown = _CLOSE | scan.mentions
    wanted = candidates(snapshot, timeframe, on, universe)
    # Labels such as `sma(close * 2, 5)` go on last, since Polars reads some column names as patterns.
    terms = {f"_shown_{number}": term for number, term in enumerate(shown.values())} | {"_hit": scan.term}
    values = cross_section(snapshot, timeframe, terms, wanted)
    if on and values.is_empty():
        raise _no_bars(snapshot, timeframe, wanted, on)
    hits = values.filter("_hit").join(wanted.select(ID, "symbol"), ID).sort("symbol")
    hits = hits.select("symbol", *timeframe.time_columns, *terms).drop("_hit")
    return ScanResult(
        scan.text,
        hits.rename(dict(zip(terms, shown, strict=False))),
        dict(wanted.select("market", "date").drop_nulls().unique().sort("market").iter_rows()),
        scanned=values.height,
        no_bar=wanted.height - values.height,
        undefined=values["_hit"].null_count(),
    )


def save_scans(tx: Transaction, settings: Settings, run: int) -> dict[str, int]:
    """Store every saved scan's hits on each market's last day. Returns how many each has."""
    scans, table = definitions(settings).scans, tables.SCAN_HITS
    wanted = candidates(tx, Timeframe.D1, None, None).drop_nulls("date")
    verdicts = {f"_hit_{name}": scan.term for name, scan in scans.items()}
    values = cross_section(tx, Timeframe.D1, _CLOSE | verdicts, wanted)
    found = {
        name: values.filter(verdict).with_columns(scan=pl.lit(name), expression=pl.lit(scan.text), run=run)
        for verdict, (name, scan) in zip(verdicts, scans.items(), strict=True)
    }
    hits = pl.concat([table.empty(), *map(table.conform, found.values())])
    earlier = pl.concat(
        [table.empty()]
        + [tx.read(table, day[ID], day["date"][0], day["date"][0]) for day in wanted.partition_by("date")]
    )
    content = [name for name in table.columns if name != "run"]
    dropped, added = earlier.join(hits, content, "anti"), hits.join(earlier, content, "anti")
    tx.swap(table, dropped.select(table.key), added)
    return {name: rows.height for name, rows in found.items()}


def _no_bars(snapshot: Snapshot, timeframe: Timeframe, wanted: pl.DataFrame, on: date) -> UsageError:
    if wanted.is_empty():
        advice = "No active instrument belongs to the scan on that day: see `mdlake sql 'from members'`."
    elif before := last_trading_day(snapshot, timeframe, wanted, on):
        advice = f"The last day before it that has some is {before}: scan that, or leave the date out."
    elif first := wanted["first"].min():
        advice = f"They begin on {first!s}. Scan a later day, or load earlier bars."
    else:
        advice = "Load some with `mdlake refresh` or `mdlake import`."
    return UsageError(f"There are no {timeframe} bars to scan on {on:%A} {on}. {advice}")
