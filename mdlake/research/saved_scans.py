"""The scans that are saved in lake.toml.

- `save_scans` stores their hits after a run, for every day that has arrived since they last ran.
- `saved_hits` lists their current hits, and `marked_hits` the dropped ones too.
- `save_scan` adds one to lake.toml.
"""

import shutil
from collections.abc import Iterator, Mapping
from datetime import date, timedelta
from typing import cast

import msgspec
import polars as pl

from mdlake.catalog.metrics import own_names
from mdlake.config import FILE_NAME, SavedScan, Settings, load_settings
from mdlake.expr.compiler import Expression
from mdlake.expr.graph import Node
from mdlake.expr.terms import CLOSE
from mdlake.model.enums import GapState
from mdlake.model.errors import UsageError
from mdlake.model.schemas import ID
from mdlake.model.timeframes import Timeframe
from mdlake.research.definitions import DEFAULT_SCANS, Definitions, definitions
from mdlake.research.engine.cross_section import cross_section
from mdlake.research.engine.evaluation import evaluate, split_ranked
from mdlake.research.engine.panel import panel
from mdlake.research.requirements import check_requirements
from mdlake.research.scan_days import by_market, candidates, day_before, last_days, market_dates
from mdlake.research.scans import DROPPED, MARK, NEW, STATUS
from mdlake.store import tables
from mdlake.store.manifest import with_retries, write_file
from mdlake.store.snapshot import Snapshot
from mdlake.store.store import Store
from mdlake.store.tables.research import SCAN_HITS, SCAN_PROGRESS
from mdlake.store.transaction import Transaction

# More new bars than this are a load of history, which scanning every day would slow down.
_LONGEST_CATCH_UP = timedelta(days=366)
_ONE_DAY = timedelta(days=1)
_KEY = [ID, "date"]
_MARKED = {"scan": pl.String(), "symbol": pl.String(), "date": pl.Date(), STATUS: pl.String()}


def save_scans(tx: Transaction, settings: Settings, run: int) -> tuple[dict[str, int], list[str]]:
    """Store every saved scan's hits on each market's last day, and on the days that were missed.

    Return the number of hits that each scan has on the last day, and a note on each scan that could not run.
    """
    wanted = candidates(tx, Timeframe.D1, None, None).drop_nulls("date")
    scans, skipped = _runnable(tx, settings, wanted[ID])
    tonight = cross_section(tx, Timeframe.D1, {"close": CLOSE.node} | _outputs(scans), wanted)
    listed = wanted.drop_nulls("last").join(tx.read(SCAN_PROGRESS), ID, "left", maintain_order="left")
    missed = _missed_days(tx, listed, run)

    found = [_hits(rows, scans) for rows in (tonight, *_evaluate(tx, scans, listed, missed))]
    hits = pl.concat(found).with_columns(run=pl.lit(run, pl.Int32))
    earlier = _stored_hits(tx, pl.concat([wanted.select(_KEY), missed]))
    content = [name for name in SCAN_HITS.columns if name != "run"]
    dropped, added = earlier.join(hits, content, "anti"), hits.join(earlier, content, "anti")
    tx.swap(SCAN_HITS, dropped.select(SCAN_HITS.key), added)
    _record_progress(tx, listed)
    return {name: int(tonight[_column(name)].sum()) for name in scans}, skipped


def saved_hits(snapshot: Snapshot, settings: Settings, since: date | str | None = None) -> pl.DataFrame:
    """List every saved scan's hits on the last day. A scan that the lake lacks data for has no rows."""
    marked, _ = marked_hits(snapshot, settings, candidates(snapshot, Timeframe.D1, None, None), since)
    return marked.filter(pl.col(STATUS) != DROPPED).select(
        "scan", "symbol", "date", new=pl.col(STATUS) == NEW
    )


def marked_hits(
    snapshot: Snapshot,
    settings: Settings,
    today: pl.DataFrame,
    since: date | str | None,
    stored: bool = False,
) -> tuple[pl.DataFrame, list[str]]:
    """Mark every saved scan's hits among `today`, the `candidates`, as new, still in or dropped.

    Return `scan, symbol, date, status`, and a note on each scan that could not run. `stored` says that
    `save_scans` has just stored today's hits, so that they need not be found again.
    """
    today = today.drop_nulls("date")
    scans, skipped = _runnable(snapshot, settings, today[ID])
    never_hit = stored and not snapshot.has(SCAN_HITS)
    if today.is_empty() or not scans or never_hit:
        return pl.DataFrame(schema=_MARKED), skipped
    days, order = market_dates(today), pl.col("scan").cast(pl.Enum(list(scans)), strict=False)

    def found(wanted: pl.DataFrame) -> pl.DataFrame:
        return _hits(cross_section(snapshot, Timeframe.D1, _outputs(scans), wanted), scans)

    def named(hits: pl.DataFrame, wanted: pl.DataFrame, flag: str) -> pl.DataFrame:
        listed = hits.join(wanted.select(ID, "symbol", "market"), ID)
        return listed.select(order, "symbol", "market", pl.lit(True).alias(flag)).drop_nulls("scan")

    earlier = day_before(snapshot, Timeframe.D1, days, None, since)
    now = named(_stored_hits(snapshot, today.select(_KEY)) if stored else found(today), today, "_hit")
    marked = now.join(
        named(found(earlier), earlier, "_was"), ["scan", "symbol", "market"], "full", coalesce=True
    )
    shown = pl.col("scan").cast(pl.String), "symbol", by_market(days).alias("date"), MARK.alias(STATUS)
    return marked.sort("scan", "symbol").select(shown), skipped


def save_scan(store: Store, name: str, scan: SavedScan, replace: bool) -> None:
    """Add a scan to lake.toml, keeping the user's comments and layout."""
    import tomlkit

    path = (store.root / FILE_NAME).resolve()
    with store.writing():
        settings = load_settings(store.root)
        scans = DEFAULT_SCANS if settings.scans is None else settings.scans
        if name in scans and not replace:
            raise UsageError(f"There is a scan named {name!r} already. Choose another name, or replace it.")
        Definitions(settings.features, {**scans, name: scan}, own_names(store.snapshot()))
        written = path.read_bytes().decode("utf-8-sig") if path.exists() else ""
        document = tomlkit.parse(written)
        # A new [scans] section replaces the default scans, so write them into it too.
        section = document.setdefault("scans", scans)
        if scan == SavedScan(scan.when):
            section[name] = scan.when
        else:
            section[name] = tomlkit.inline_table()
            section[name].update(msgspec.to_builtins(scan))
        text = tomlkit.dumps(document)
        if "\r\n" in written:
            text = text.replace("\r\n", "\n").replace("\n", "\r\n")
        draft = path.with_name(f".{path.name}.draft")
        write_file(draft, text.encode())
        if path.exists():
            shutil.copymode(path, draft)
        with_retries(lambda: draft.replace(path))


def _runnable(
    snapshot: Snapshot, settings: Settings, ids: pl.Series
) -> tuple[dict[str, Expression], list[str]]:
    """Return the scans that the lake has the data for, and a note on each of the others."""
    scans, skipped = {}, []
    for name, scan in definitions(settings).scans.items():
        try:
            check_requirements(snapshot, Timeframe.D1, [scan], ids)
            scans[name] = scan
        except UsageError as error:
            skipped.append(f"The saved scan {name} was not run. {error}")
    return scans, skipped


def _column(scan: str) -> str:
    return f"_hit_{scan}"


def _outputs(scans: Mapping[str, Expression]) -> dict[str, Node]:
    return {_column(name): scan.term.node for name, scan in scans.items()}


def _missed_days(snapshot: Snapshot, listed: pl.DataFrame, run: int) -> pl.DataFrame:
    """List the `instrument_id, date` rows to scan, apart from each market's last day (`listed["date"]`)."""
    day, last, scanned_to = pl.col("date"), pl.col("last"), pl.col("scanned_to")
    market_before = by_market(last_days(listed, "scanned_to") or _days_of_newest_hits(snapshot, listed))
    last_traded = pl.min_horizontal(last, pl.col("delisted") - _ONE_DAY)
    # Scan all instruments on the market's new days. One that was ahead may now have a different rank.
    of_market = listed.select(ID, since=market_before + _ONE_DAY, until=pl.min_horizontal(day, last_traded))
    own = listed.select(
        ID, since=pl.min_horizontal(scanned_to + _ONE_DAY, pl.when(last > day).then(last)), until=last_traded
    )
    filled = (
        snapshot.read(tables.GAPS)
        .filter(state=GapState.FILLED.value, timeframe=Timeframe.D1.value, run=run)
        .join(listed.drop_nulls("scanned_from").select(ID, "scanned_from"), ID)
        .select(ID, since=pl.max_horizontal("first_date", "scanned_from"), until="last_date")
    )
    since, until = pl.col("since"), pl.col("until")
    spans = pl.concat([of_market, own, filled]).filter(since <= until)
    spans = spans.with_columns(pl.max_horizontal(since, until - _LONGEST_CATCH_UP))
    days = spans.select(ID, date=pl.date_ranges("since", "until")).explode("date").drop_nulls()
    days = days.join(listed, _KEY, "anti")
    # Keeping only the days with a bar leaves nothing to do after an ordinary weekend.
    found = [
        snapshot.scan(tables.bars(Timeframe.D1), part[ID], start, end).select(_KEY).collect()
        for part, start, end in _date_ranges(days)
    ]
    return pl.concat([days.clear(), *found]).join(days, _KEY, "semi")


def _days_of_newest_hits(snapshot: Snapshot, listed: pl.DataFrame) -> dict[str, date]:
    """Find how far each market was scanned, in a lake that has hits but no recorded progress."""
    hits = snapshot.scan(SCAN_HITS).select(_KEY).join(listed.lazy().select(ID, "market"), ID)
    return dict(hits.group_by("market").agg(pl.max("date")).collect().rows())


def _date_ranges(days: pl.DataFrame) -> Iterator[tuple[pl.DataFrame, date, date]]:
    """Split `instrument_id, date` rows where their dates are far apart, to avoid reading the days between."""
    if days.is_empty():
        return
    apart = (pl.col("date").diff() > timedelta(days=31)).fill_null(False)
    for part in days.sort("date").with_columns(_stretch=apart.cum_sum()).partition_by("_stretch"):
        yield part.select(_KEY), cast(date, part["date"].min()), cast(date, part["date"].max())


def _evaluate(
    snapshot: Snapshot, scans: Mapping[str, Expression], listed: pl.DataFrame, days: pl.DataFrame
) -> Iterator[pl.DataFrame]:
    """Evaluate the scans on these `instrument_id, date` rows. Peers are read only for scans with a rank."""
    own, ranked = split_ranked(_outputs(scans))
    for part, start, end in _date_ranges(days):
        bounds = part.group_by(ID).agg(since=pl.min("date"), until=pl.max("date"))
        spans = listed.join(bounds, ID, maintain_order="left")
        if own:
            frames = evaluate(snapshot, Timeframe.D1, own | {"close": CLOSE.node}, spans)
            yield from (rows.join(part, _KEY, "semi") for rows in frames)
        if ranked:
            frames = panel(snapshot, Timeframe.D1, ranked | {"close": CLOSE.node}, start, end, None)
            yield from (rows.join(part, _KEY, "semi") for rows in frames)


def _hits(results: pl.DataFrame, scans: Mapping[str, Expression]) -> pl.DataFrame:
    found = (
        results.filter(_column(name)).with_columns(scan=pl.lit(name), expression=pl.lit(scan.text))
        for name, scan in scans.items()
        if _column(name) in results and results[_column(name)].any()
    )
    return pl.concat([SCAN_HITS.empty(), *map(SCAN_HITS.conform, found)])


def _stored_hits(snapshot: Snapshot, days: pl.DataFrame) -> pl.DataFrame:
    found = (snapshot.read(SCAN_HITS, part[ID], start, end) for part, start, end in _date_ranges(days))
    return pl.concat([SCAN_HITS.empty(), *found]).join(days, _KEY, "semi")


def _record_progress(tx: Transaction, listed: pl.DataFrame) -> None:
    last, scanned_to = pl.col("last"), pl.col("scanned_to")
    moved = listed.filter(last.ne_missing(scanned_to)).select(
        ID,
        scanned_from=pl.min_horizontal("scanned_from", "date", last),
        scanned_to=last,
        scanned_before=pl.when(scanned_to < last).then(scanned_to),
    )
    tx.put(SCAN_PROGRESS, moved)
