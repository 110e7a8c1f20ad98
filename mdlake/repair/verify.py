"""Checking a lake against itself: its files, its bookkeeping, its factors and its stored features."""

from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import polars as pl

from mdlake.catalog.instruments import listing_of
from mdlake.config import Settings
from mdlake.events import Bus, Progress
from mdlake.ingest.restate import with_stored_steps
from mdlake.ledger.runs import Clock
from mdlake.model.enums import Rank
from mdlake.model.schemas import ID, PRICES
from mdlake.model.timeframes import Timeframe
from mdlake.pipeline.fetch import fetch
from mdlake.pipeline.plan import FetchTask
from mdlake.prices import factors
from mdlake.providers.contract import Page, Request
from mdlake.providers.registry import ProviderPool, provider_class
from mdlake.research.stored_features import update_features
from mdlake.store import integrity, tables
from mdlake.store.manifest import DATA, HIDDEN, SPARE_MANIFEST, TICK_FOLDER, DamagedManifest, read_manifest
from mdlake.store.series import in_groups
from mdlake.store.snapshot import Snapshot
from mdlake.store.transaction import Transaction

_REPAIR = "mdlake verify --repair"
Finding = tuple[str, str, pl.Series]  # a check, its problem, and the instruments that have it


class Problem(NamedTuple):
    check: str
    subject: str
    problem: str
    remedy: str


def as_frame(problems: Iterable[Problem]) -> pl.DataFrame:
    return pl.DataFrame(list(problems), dict.fromkeys(Problem._fields, pl.String), orient="row")


def verify(snapshot: Snapshot, settings: Settings, bus: Bus) -> list[Problem]:
    bus.publish(Progress("Checking files", 0, None))
    ticks = Snapshot(snapshot.root / TICK_FOLDER, read_manifest(snapshot.root / TICK_FOLDER))
    problems = [
        Problem("files", path.relative_to(snapshot.root).as_posix(), problem, f"{_REPAIR} [--from BACKUP]")
        for store in (ticks, snapshot)
        for path, problem in _damage(store)
    ]
    if problems:
        return problems
    symbols = dict(snapshot.read(tables.INSTRUMENTS, columns=[ID, "symbol"]).iter_rows())
    every_series = snapshot.read(tables.SERIES).filter(pl.col("bars") > 0)
    batches = list(in_groups(every_series))
    with TemporaryDirectory(prefix="mdlake-", ignore_cleanup_errors=True) as scratch:
        bus.publish(Progress("Rebuilding features", 0, None))
        rebuilt = Transaction(snapshot.root, snapshot.manifest, Path(scratch))
        discard_features(rebuilt)
        update_features(rebuilt, settings)
        for done, (timeframe, series) in enumerate(batches):
            bus.publish(Progress("Checking factors and features", done, len(batches)))
            findings = [
                *_of_bars(snapshot, timeframe, series, every_series),
                *_of_features(snapshot, rebuilt, timeframe, series),
            ]
            problems += [
                Problem(check, f"{symbols[each]} {timeframe}", problem, _REPAIR)
                for check, problem, ids in findings
                for each in ids.unique().sort()
            ]
    return problems


def _damage(store: Snapshot) -> Iterator[tuple[Path, str]]:
    root, manifest = store.root, store.manifest
    hidden = [(root / DATA / file[1].file, file) for file in integrity.damaged(root, manifest)]
    for path, (table, part) in hidden or integrity.damaged_in_tree(root, manifest):
        yield path, f"{'damaged' if path.exists() else 'missing'}: {part.rows:,} rows of {table.folder}"
    try:
        if (root / SPARE_MANIFEST).exists():  # a commit stands without it, and the next one writes it
            read_manifest(root, SPARE_MANIFEST)
    except DamagedManifest:
        yield root / SPARE_MANIFEST, "damaged: the manifest's spare copy"


def _of_bars(
    snapshot: Snapshot, timeframe: Timeframe, series: pl.DataFrame, every_series: pl.DataFrame
) -> Iterator[Finding]:
    ids, day, key = series[ID], pl.col("date"), pl.col(timeframe.key)
    bars = snapshot.read(
        tables.bars(timeframe), ids, columns=[ID, *timeframe.time_columns, "forward", "forward_split"]
    )
    actions = snapshot.read(tables.ACTIONS, ids)

    yield (
        "bars",
        "a bar is stored twice",
        bars.filter(pl.col(ID) == pl.col(ID).shift(), key <= key.shift())[ID],
    )
    found = bars.group_by(ID).agg(first=day.min(), last=day.max(), bars=pl.len().cast(pl.Int64))
    yield "bars", "the bars differ from their count or dates", series.join(found, found.columns, "anti")[ID]

    derived = factors.forward(
        bars.rename({"forward": "forward_old", "forward_split": "forward_split_old"}),
        actions,
        "forward",
        "forward_split",
    )
    yield (
        "factors",
        "a bar's factor does not follow from the actions",
        derived.filter(_apart("forward", "forward_split"))[ID],
    )
    if timeframe is Timeframe.D1:
        steps = with_stored_steps(snapshot, actions, actions, every_series).with_columns(
            step_old=actions["step"]
        )
        yield (
            "factors",
            "a dividend's factor does not follow from the close before it",
            steps.filter(_apart("step"))[ID],
        )


def _of_features(
    snapshot: Snapshot, rebuilt: Snapshot, timeframe: Timeframe, series: pl.DataFrame
) -> Iterator[Finding]:
    for table in (tables.features(timeframe), tables.latest(timeframe)):
        # After a change in lake.toml they differ by right, until the next run.
        if rebuilt.note(tables.features(timeframe)) == snapshot.note(tables.features(timeframe)):
            current = series.filter(pl.col("changed_from").is_null())[ID]
            fresh, stored = (each.read(table, current) for each in (rebuilt, snapshot))
            both = fresh.join(stored, [ID, *timeframe.time_columns], "full", suffix="_old", coalesce=True)
            values = set(stored.columns) - {ID, "date", "ts"}
            yield (
                "features",
                f"{table.name}_{timeframe} differs from a rebuild",
                both.filter(_apart(*values))[ID],
            )


def discard_features(tx: Transaction) -> None:
    """Have the next feature update start from nothing."""
    for timeframe in Timeframe:
        tx.reset(tables.features(timeframe), tables.features(timeframe).empty())


def _apart(*names: str) -> pl.Expr:
    def apart(name: str) -> pl.Expr:
        new, old = (
            pl.col(name).cast(pl.Float64, strict=False),
            pl.col(f"{name}_old").cast(pl.Float64, strict=False),
        )
        return ((new - old).abs() > 1e-9 * pl.max_horizontal(old.abs(), 1.0)).fill_null(
            new.is_null() != old.is_null()
        )

    return pl.any_horizontal(map(apart, names))


# Comparing all stored daily history with what a provider serves today. Nothing is written.


_CHECK = "history"
# One source should repeat itself exactly; two see slightly different trades.
_SAME_SOURCE, _OTHER_SOURCE = 2e-6, 5e-3


def audit(
    snapshot: Snapshot,
    settings: Settings,
    bus: Bus,
    clock: Clock,
    ids: list[int] | None,
    provider: str | None,
) -> list[Problem]:
    """Against `provider`, or else against each instrument's own."""
    daily = snapshot.read(tables.SERIES, ids).filter(pl.col("bars") > 0, timeframe=Timeframe.D1.value)
    mapped = snapshot.read(tables.PROVIDER_SYMBOLS).filter(pl.col("last").is_null())
    spellings = {
        (owner, name): symbol
        for owner, name, symbol in mapped.select(ID, "provider", "provider_symbol").iter_rows()
    }
    problems, orders, now = [], [], clock()
    for row in snapshot.read(tables.INSTRUMENTS, daily[ID]).iter_rows(named=True):
        name, listing = provider or row["provider"], listing_of(row)
        serves = name and listing.asset_class in provider_class(name).asset_classes
        if serves and (symbol := spellings.get((row[ID], name)) or provider_class(name).spell(listing)):
            request = Request(listing, symbol, Timeframe.D1, None, now, now)
            orders.append(FetchTask(row[ID], listing.symbol, name, Timeframe.D1, [request]))
        elif ids is not None:
            problems.append(
                Problem(_CHECK, listing.symbol, "no provider to compare it with", "pass --provider")
            )
    if not orders and not problems:
        return [Problem(_CHECK, "", "no instrument with daily bars has a provider", "pass --provider")]
    pool = ProviderPool(snapshot.root / HIDDEN, clock)
    with closing(pool), closing(fetch(pool, settings, orders)) as arrivals:
        for done, arrival in enumerate(arrivals, 1):
            bus.publish(Progress("Comparing history", done, len(orders)))
            order, fetched = arrival.task, arrival.fetched
            if fetched.error:
                problems.append(
                    Problem(_CHECK, order.symbol, f"not compared: {fetched.error}", "try again later")
                )
            elif fetched.page:
                problems += _differences(snapshot, order, fetched.page)
    return sorted(problems)


def _differences(snapshot: Snapshot, order: FetchTask, page: Page) -> Iterator[Problem]:
    owner, symbol, provider = order.instrument_id, order.symbol, order.provider
    stored = snapshot.read(tables.bars(Timeframe.D1), [owner])
    first, last = stored["date"][0], stored["date"][-1]
    inside = pl.col("date").is_between(first, last)
    tolerance = pl.when(source=provider).then(_SAME_SOURCE).otherwise(_OTHER_SOURCE)
    not_fixed = pl.col("rank").ne_missing(Rank.FIX.value)
    # The user has seen these, or has had the last word on them.
    dealt_with = pl.concat(
        snapshot.read(table, [owner]).select("date", "kind", "timeframe")
        for table in (tables.QUARANTINE, tables.REMOVALS)
    )

    def apart(name: str) -> pl.Expr:
        # A provider's zero stands for a price that it does not know.
        return (pl.col(name) - pl.col(f"{name}_served").replace(0, None)).abs() > tolerance * pl.col(
            name
        ).abs()

    def problem(rows: pl.DataFrame, what: str) -> Problem:
        day = rows["date"].min()
        return Problem(_CHECK, symbol, what, f"mdlake refresh {symbol} --start {day!s}, or mdlake fix")

    served = (
        page.bars.filter(inside).drop_nulls("close").join(dealt_with.filter(timeframe="1d"), "date", "anti")
    )
    both = stored.filter(not_fixed).join(served, "date", suffix="_served", maintain_order="left")
    if not (differing := both.filter(pl.any_horizontal(map(apart, PRICES)))).is_empty():
        name = next(
            name for name in ("close", "open", "high", "low") if differing[:1].select(apart(name)).item()
        )
        day, ours, theirs = differing.select("date", name, f"{name}_served").row(0)
        told = f"on {day} the {name} is {ours:g}, not {theirs:g}"
        yield problem(
            differing,
            f"{differing.height:,} bars differ from {provider}'s; {told}",
        )
    if not (absent := served.join(stored, "date", "anti")).is_empty():
        yield problem(
            absent,
            f"{provider} has {absent.height:,} bars that the lake lacks, from {absent['date'].min()!s}",
        )

    if page.action_dates:
        covered = inside & pl.col("date").is_between(*page.action_dates)
        actions = (
            snapshot.read(tables.ACTIONS, [owner])
            .join(page.actions, ["date", "kind"], "full", suffix="_served", coalesce=True)
            .join(dealt_with, ["date", "kind"], "anti")
            .filter(covered, not_fixed, apart("value").fill_null(True))
            .sort("date")
        )
        if not actions.is_empty():
            day, kind, ours, theirs = actions.select("date", "kind", "value", "value_served").row(0)
            told = f"the {kind} on {day} is {ours or 'absent'}, not {theirs or 'absent'}"
            yield problem(actions, f"{actions.height:,} actions differ from {provider}'s; {told}")
