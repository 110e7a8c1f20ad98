"""A run's report as text: the full summary, or one sentence."""

from collections.abc import Iterable, Iterator

import polars as pl

from mdlake.catalog.mappings import WRONG_MARKET
from mdlake.ledger.doubts import doubts_by_cause, explained
from mdlake.ledger.report import Report
from mdlake.model.text import counted, name_some
from mdlake.render.cells import labelled
from mdlake.store.tables import OUTCOMES

_MOST_LINES, _MOST_DOUBTS, _MOST_REASONS = 12, 5, 4


def report_lines(report: Report) -> Iterator[str]:
    took = f" in {(report.finished - report.started).total_seconds():.1f} s" if report.finished else ""
    yield f"Run {report.run} ({report.command}): {report.status}{took}"
    for label, lines in _sections(report).items():
        shown = list(lines)
        if len(shown) > _MOST_LINES:
            shown[_MOST_LINES - 1 :] = [
                f"and {len(shown) - _MOST_LINES + 1:,} more: `mdlake runs {report.run} --format csv`"
            ]
        for index, line in enumerate(shown):
            yield labelled("" if index else label, line)


def report_items(report: Report) -> pl.DataFrame:
    return report.items.select(pl.lit(report.run).alias("run"), pl.all())


def outcome(report: Report) -> str:
    """Say in one sentence what a run changed, followed by its message if it has one."""
    removed = report.checks.filter(outcome="removed")
    counts = [
        (report.inserted, "bar", "stored"),
        (report.updated, "bar", "replaced"),
        (removed.filter(reason="bar")["rows"].sum(), "bar", "removed"),
        (report.new_actions, "action", "stored"),
        (removed.filter(reason="action")["rows"].sum(), "action", "removed"),
    ]
    problems = [(report.quarantined, "row", "quarantined"), (report.failed, "symbol", "failed")]
    changes, rest = (
        [f"{counted(int(count), noun)} {verb}" for count, noun, verb in each if count]
        for each in (counts, problems)
    )
    parts = [report.status, *(changes or ["no price changed"]), *rest]
    return f"Run {report.run}: {', '.join(parts)}. {report.message or ''}".strip()


def _sections(report: Report) -> dict[str, Iterable[str]]:
    """Map each label of the summary to its lines."""
    outcomes = ", ".join(f"{getattr(report, outcome):,} {outcome}" for outcome in OUTCOMES)
    hits = ", ".join(f"{name} {count:,}" for name, count in report.scans.items())
    return {
        "Symbols": [
            f"{report.requested:,} requested, {report.succeeded:,} succeeded, {report.failed:,} failed"
        ],
        "Timeframes": [report.timeframes.replace(",", ", ")] if report.timeframes else [],
        "Rows": [f"{report.received:,} received: {outcomes}"],
        "Quarantined": _checks(report, "quarantined", "action quarantined"),
        "Flagged": _checks(report, "flagged"),
        "Skipped": _checks(report, "skipped"),
        "Corrected": _corrected(report),
        "Removed": _removed(report.checks.filter(outcome="removed")),
        "New actions": _actions(report.actions),
        "Features": ["recomputed where bars changed" if report.features_recomputed else "not recomputed"],
        "Scan hits": [hits] if hits else [],
        "Alerts": _alerts(report.alerts),
        "Check": _by_cause(report.items.filter(cause=WRONG_MARKET)),
        "In doubt": _doubts(report.doubts),
        "Stale": _by_cause(report.items.filter(cause="stale")),
        "Failed": _by_cause(report.failures),
        "Error" if report.exit_code == 1 else "Note": [report.message] if report.message else [],
    }


def _checks(report: Report, *outcomes: str) -> Iterator[str]:
    totals = (
        report.checks.filter(pl.col("outcome").is_in(outcomes))
        .group_by("check_name", "reason")
        .agg(pl.col("rows").sum(), pl.col("symbol").unique().sort())
        .sort("rows", "reason", descending=[True, False])
    )
    for check, reason, rows, symbols in totals.iter_rows():
        yield f"{rows:,} by {check}, {reason}: {name_some(symbols)}"


def _corrected(report: Report) -> Iterator[str]:
    for (symbol,), rows in report.corrections.sort("symbol", "kind").group_by("symbol", maintain_order=True):
        yield f"{symbol}: {', '.join(counted(count, kind) for _, kind, count in rows.iter_rows())}"
    if report.corrections.height:
        yield f'The old values are in `mdlake sql "from revisions where run = {report.run}"`.'


def _doubts(doubts: pl.DataFrame) -> Iterator[str]:
    """Explain the doubts that make the lake untrusted, and only name the others, which may be weeks old."""
    serious = doubts.filter("serious").head(_MOST_DOUBTS)
    listed = doubts.join(serious, "symbol", "anti", maintain_order="left")
    yield from map(explained, serious.iter_rows(named=True))
    if listed.height:
        yield f"{'Also ' * bool(serious.height)}{doubts_by_cause(listed)}: see `mdlake status`."


def _removed(checks: pl.DataFrame) -> Iterator[str]:
    for (what,), rows in checks.group_by("reason", maintain_order=True):
        yield f"{counted(int(rows['rows'].sum()), what)}: {name_some(rows['symbol'].unique().sort())}"


def _actions(actions: pl.DataFrame) -> Iterator[str]:
    if actions.is_empty():
        yield "none"
    for (kind,), rows in actions.sort("date", descending=True).group_by("kind", maintain_order=True):
        described = [f"{symbol} {value:g} on {day}" for symbol, day, _, value in rows.head(3).iter_rows()]
        more = " and earlier ones" if rows.height > len(described) else ""
        yield f"{counted(rows.height, kind)}: {', '.join(described)}{more}"


def _alerts(alerts: pl.DataFrame) -> Iterator[str]:
    if alerts.height <= _MOST_REASONS:
        yield from (f"{kind} {symbol}: {message}" for symbol, kind, message in alerts.iter_rows())
        return
    reason = pl.col("message").str.replace(r"^\d+ ", "")
    groups = (
        alerts.group_by("kind", reason)
        .agg("symbol")
        .sort(pl.col("symbol").list.len(), "message", descending=[True, False])
    )
    for kind, message, symbols in groups.iter_rows():
        yield f"{kind} {name_some(symbols)}: {message}"


def _by_cause(items: pl.DataFrame) -> Iterator[str]:
    """List each cause's reasons, the commonest cause first. Many reasons become a count and an example."""
    for rows in sorted(items.partition_by("cause"), key=len, reverse=True):
        if len(lines := list(_by_reason(rows))) <= _MOST_REASONS:
            yield from lines
        else:
            symbols = rows["symbol"].unique(maintain_order=True)
            yield f"{rows['cause'][0]}, {counted(len(symbols), 'symbol')}: {name_some(symbols)}"
            yield f"  For example, {lines[0]}"


def _by_reason(items: pl.DataFrame) -> Iterator[str]:
    """Give one line for each reason, so that a provider that refused 500 symbols is reported once."""
    # Commands that differ only in their symbol share a line too.
    general = pl.col("reason").str.replace_all(
        r"(`mdlake (?:quarantine|fix|refresh|delist)) [^-\s`][^\s`]*", "$1 SYMBOL"
    )
    grouped = items.group_by(general.alias("general"), maintain_order=True).agg(
        pl.col("reason").first(), pl.col("symbol", "timeframe").unique(maintain_order=True)
    )
    for shared, own, symbols, timeframes in grouped.iter_rows():
        reason, which = own if len(symbols) == 1 else shared, ", ".join(filter(None, timeframes))
        yield f"{name_some(symbols)}{f' ({which})' if which else ''}: {reason}"
