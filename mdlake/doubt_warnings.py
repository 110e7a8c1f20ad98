"""Warnings that a result uses an instrument whose prices are in doubt.

Each function finds the instruments behind one kind of result. If no doubt is open, it reads nothing more.
Those for results that can be drawn also return the notice, for the page to repeat.
The research modules load only when one is, so that reading bars and running SQL start quickly.
"""

import re
import sys
import warnings
from collections.abc import Collection, Iterable
from contextlib import suppress
from datetime import date
from typing import TYPE_CHECKING, cast

import polars as pl

from mdlake.catalog.tickers import Tickers
from mdlake.config import Settings
from mdlake.events import Bus, Notice
from mdlake.ledger.doubts import notice, open_doubts, symbols_of
from mdlake.model.enums import AssetClass
from mdlake.model.errors import DoubtWarning, UsageError
from mdlake.model.schemas import ID
from mdlake.model.timeframes import Timeframe
from mdlake.store import tables, views
from mdlake.store.memo import memoized
from mdlake.store.snapshot import Snapshot

if TYPE_CHECKING:
    from mdlake.expr.compiler import Expression
    from mdlake.research.definitions import Features

Days = tuple[date | None, date | None]


@memoized(tables.DOUBTS, tables.INSTRUMENTS)
def _open(snapshot: Snapshot) -> pl.DataFrame:
    return open_doubts(snapshot)


@memoized(tables.DOUBTS, tables.INSTRUMENTS)
def _in_doubt(snapshot: Snapshot) -> frozenset[int]:
    return frozenset(_open(snapshot)[ID])


def _any_doubt(snapshot: Snapshot) -> bool:
    return snapshot.has(tables.DOUBTS) and bool(_in_doubt(snapshot))


def warn_of_instruments(bus: Bus, snapshot: Snapshot, ids: Collection[int] | None) -> Notice | None:
    """Warn about a result that shows these instruments. None means all of them."""
    if not _any_doubt(snapshot):
        return None
    return _warn(bus, snapshot, _in_doubt(snapshot) if ids is None else ids)


def warn_of_symbols(
    bus: Bus, snapshot: Snapshot, symbols: Iterable[str], start: date | None = None
) -> Notice | None:
    return _warn(bus, snapshot, _ids(snapshot, symbols), start=start) if _any_doubt(snapshot) else None


def warn_of_breadth(
    bus: Bus, snapshot: Snapshot, universe: str | None, result: pl.DataFrame
) -> Notice | None:
    if not _any_doubt(snapshot) or result.is_empty():
        return None
    days = cast(Days, (result["date"].min(), result["date"].max()))
    counted = snapshot.read(tables.INSTRUMENTS, _members(snapshot, universe, days)).filter(
        pl.col("market").is_in(result["market"].implode()),
        (pl.col("asset_class") != AssetClass.MACRO.value) | bool(universe),
    )
    return _warn(bus, snapshot, set(counted[ID]), start=days[0])


def warn_of_features(
    bus: Bus,
    snapshot: Snapshot,
    settings: Settings,
    expressions: "Features",
    ids: Collection[int] | None,
    universe: str | None,
) -> None:
    if not _any_doubt(snapshot):
        return
    from mdlake.research.definitions import definitions

    features = definitions(settings).chosen_features(expressions)
    shown = _in_doubt(snapshot) if ids is None else ids
    _warn(bus, snapshot, shown, _inputs(snapshot, features.values(), ids, universe, (None, None)))


def warn_of_explanation(
    bus: Bus,
    snapshot: Snapshot,
    settings: Settings,
    scan: str,
    instrument: int,
    universe: str | None,
    day: date,
) -> None:
    if not _any_doubt(snapshot):
        return
    from mdlake.research.definitions import definitions

    expression = definitions(settings).scan(scan)
    inputs = _inputs(snapshot, [expression], [instrument], universe, (day, day))
    _warn(bus, snapshot, [instrument], inputs, start=day)


def warn_of_scan(
    bus: Bus,
    snapshot: Snapshot,
    settings: Settings,
    texts: Iterable[str],
    hits: pl.Series,
    universe: str | None,
    days: Days,
    noun: str = "hit",
) -> Notice | None:
    """Warn about a scan or a study. `texts` are its expressions, and `hits` the symbols that it picked."""
    if not _any_doubt(snapshot):
        return None
    from mdlake.research.definitions import definitions

    known, scanned = definitions(settings), _members(snapshot, universe, days)
    expressions = []
    for text in texts:
        with suppress(UsageError):  # a scan may be sorted by a fixed column, such as `symbol`
            expressions.append(known.value(text))
    inputs = _inputs(snapshot, expressions, scanned, universe, days)
    return _warn(bus, snapshot, _ids(snapshot, hits.unique()), scanned | inputs, noun, days[0])


def warn_of_saved_hits(bus: Bus, snapshot: Snapshot, settings: Settings, hits: pl.Series) -> None:
    """Warn about the saved scans. Even if they have no hit, a wrong price may be hiding one."""
    if not _any_doubt(snapshot) or settings.scans == {}:
        return
    from mdlake.research.scan_days import candidates

    if len(days := candidates(snapshot, Timeframe.D1, None, None)["date"].drop_nulls().sort()):
        warn_of_scan(bus, snapshot, settings, [], hits, None, (days[0], days[-1]))


def warn_of_query(bus: Bus, snapshot: Snapshot, query: str, result: pl.DataFrame | None = None) -> None:
    """Warn about the symbols in a price query's result. Failing that, use those in its text, or all."""
    if not _any_doubt(snapshot) or not views.timeframes_in(query):
        return
    if result is not None and result.schema.get("symbol") == pl.String:
        warn_of_symbols(bus, snapshot, result["symbol"].unique())
        return
    quoted = pl.col("symbol").is_in(re.findall(r"'([^']*)'", query))
    named = snapshot.read(tables.INSTRUMENTS, columns=[ID, "symbol"]).filter(quoted)
    if named.height:
        _warn(bus, snapshot, set(named[ID]))
    else:
        _warn(bus, snapshot, (), _in_doubt(snapshot))


def _warn(
    bus: Bus,
    snapshot: Snapshot,
    shown: Collection[int],
    others: Collection[int] = (),
    noun: str = "instrument",
    start: date | None = None,
) -> Notice | None:
    """Publish a notice about a result that begins on `start`. If nothing listens, issue a Python warning."""
    first = _in_doubt(snapshot).intersection(shown)
    second = _in_doubt(snapshot).intersection(others) - first
    if not first and not second:
        return None
    doubts = [_open(snapshot).filter(pl.col(ID).is_in(list(ids))) for ids in (first, second)]
    found = Notice(notice(doubts[0], doubts[1], noun, start), tuple(symbols_of(pl.concat(doubts))))
    if bus.has_handler(Notice):
        bus.publish(found)
        return found
    level = 1  # Python shows a warning once for each line that it points at, so that must be the caller's
    while sys._getframe(level).f_globals.get("__name__", "").startswith("mdlake."):
        level += 1
    warnings.warn(found.message, DoubtWarning, stacklevel=level + 1)
    return found


def _ids(snapshot: Snapshot, symbols: Iterable[str]) -> set[int]:
    return set(_open(snapshot).filter(pl.col("symbol").is_in(list(symbols)))[ID])


def _members(snapshot: Snapshot, universe: str | None, days: Days) -> set[int]:
    """Find the instruments that a scan of these days covers, even those whose bars a doubt has kept out."""
    from mdlake.studies.population import memberships

    start, end = days[0] or date.min, days[1] or date.max
    stays = memberships(snapshot, universe).filter(pl.col("joined") <= end, pl.col("left") >= start)
    catalog = snapshot.read(tables.INSTRUMENTS, stays[ID], columns=[ID, "delisted"])
    return set(catalog.filter((pl.col("delisted") > start).fill_null(True))[ID])


def _inputs(
    snapshot: Snapshot,
    expressions: Iterable["Expression"],
    ids: Collection[int] | None,
    universe: str | None,
    days: Days,
) -> set[int]:
    """Find what else the expressions read: peers in a rank, named instruments, benchmarks and FX pairs."""
    from mdlake.research.engine.exchange_rates import rate_pairs
    from mdlake.research.requirements import external_inputs

    nodes, tickers = [each.term.node for each in expressions], Tickers(snapshot)
    read = _members(snapshot, universe, days) if any(each.ranked for each in nodes) else set()
    # Outer inputs come first, so each inner one applies to all the instruments that were found before it.
    for kind, name, *_ in external_inputs(nodes):
        if kind == "symbol" and tickers.knows(name):
            read |= {instrument for _, instrument in tickers.timeline(name)}
        elif kind in ("benchmark", "rate"):
            own = snapshot.read(tables.INSTRUMENTS, None if ids is None else {*ids, *read})
            if kind == "rate":
                read |= rate_pairs(snapshot, own["currency"].drop_nulls().unique())
            else:
                read |= _ids(snapshot, own["benchmark"].drop_nulls().unique())
    return read
