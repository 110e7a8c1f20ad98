"""What a scan found and what it left out, in words."""

from collections.abc import Iterator

from mdlake.model.text import counted, name_some
from mdlake.research.scans import ScanResult


def scan_summary(result: ScanResult, since: bool = False) -> Iterator[str]:
    ranged = result.ranged
    markets: dict[str, list[str]] = {}
    for market, day in result.dates.items():
        markets.setdefault(str(day), []).append(market)
    days = ", ".join(f"{day} ({', '.join(names)})" for day, names in markets.items())
    matched = "bars matched up to" if ranged else "matched on"
    yield f"{result.matched:,} of {result.scanned:,} {matched} {days}."
    if result.hits.height < result.matched:
        yield f"Shown: {result.hits.height:,}."
    if since and result.compared_with:
        yield f"New means since {' or '.join(map(str, sorted(set(result.compared_with.values()))))}."
    if result.dropped.height and not ranged:
        earlier = "then" if since else "the day before"
        yield f"Dropped since {earlier}: {name_some(result.dropped['symbol'])}."
    yield from left_out(result, ranged)


def left_out(result: ScanResult, ranged: bool = False) -> Iterator[str]:
    """Count the instruments that could not be scanned, by cause."""
    if result.warming_up:
        yield f"Still warming up: {result.warming_up:,}."
    if lacking := result.undefined - result.warming_up:
        yield f"{'Warming up or lacking' if ranged else 'Lacking'} a value: {lacking:,}."
    if result.no_bar:
        yield f"Left out as stale, with no bar that day: {result.no_bar:,}."
    if result.no_bar > result.scanned:
        yield "That is most of them: see `mdlake status`."


def scan_heading(result: ScanResult) -> str:
    scanned = result.hits["date"].to_list() or [max(result.dates.values())]
    first, last = min(scanned), max(scanned)
    days = f"{first}" if first == last else f"{first} to {last:{'%m-%d' if first.year == last.year else ''}}"
    new = result.hits.filter(status="new").height
    return f"{days}: {counted(result.matched, 'hit')}, {new:,} new, {result.dropped.height:,} dropped"
