"""Checking a lake against itself: its files, its bookkeeping, its factors and its stored features."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import polars as pl

from mdlake.config import Settings
from mdlake.events import Bus, Progress
from mdlake.ingest.restate import with_stored_steps
from mdlake.model.schemas import ID
from mdlake.model.timeframes import Timeframe
from mdlake.prices import factors
from mdlake.research.stored_features import update_features
from mdlake.store import integrity, tables
from mdlake.store.manifest import DATA, SPARE_MANIFEST, TICK_FOLDER, DamagedManifest, read_manifest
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


def verify(snapshot: Snapshot, settings: Settings, bus: Bus) -> list[Problem]:
    """Check the files first, and if they are intact, everything that is derived from the bars."""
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
                *_check_bars(snapshot, timeframe, series, every_series),
                *_check_features(snapshot, rebuilt, timeframe, series),
            ]
            problems += [
                Problem(check, f"{symbols[each]} {timeframe}", problem, _REPAIR)
                for check, problem, ids in findings
                for each in ids.unique().sort()
            ]
    return problems


def as_frame(problems: Iterable[Problem]) -> pl.DataFrame:
    return pl.DataFrame(list(problems), dict.fromkeys(Problem._fields, pl.String), orient="row")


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


def _check_bars(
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
        derived.filter(_differs("forward", "forward_split"))[ID],
    )
    if timeframe is Timeframe.D1:
        steps = with_stored_steps(snapshot, actions, actions, every_series).with_columns(
            step_old=actions["step"]
        )
        yield (
            "factors",
            "a dividend's factor does not follow from the close before it",
            steps.filter(_differs("step"))[ID],
        )


def _check_features(
    snapshot: Snapshot, rebuilt: Snapshot, timeframe: Timeframe, series: pl.DataFrame
) -> Iterator[Finding]:
    for table in (tables.features(timeframe), tables.latest(timeframe)):
        # After a change in lake.toml they rightly differ, until the next run.
        if rebuilt.note(tables.features(timeframe)) == snapshot.note(tables.features(timeframe)):
            current = series.filter(pl.col("changed_from").is_null())[ID]
            fresh, stored = (each.read(table, current) for each in (rebuilt, snapshot))
            both = fresh.join(stored, [ID, *timeframe.time_columns], "full", suffix="_old", coalesce=True)
            values = set(stored.columns) - {ID, "date", "ts"}
            yield (
                "features",
                f"{table.name}_{timeframe} differs from a rebuild",
                both.filter(_differs(*values))[ID],
            )


def discard_features(tx: Transaction) -> None:
    """Delete the stored features, so that the next update rebuilds them all."""
    for timeframe in Timeframe:
        tx.reset(tables.features(timeframe), tables.features(timeframe).empty())


def _differs(*names: str) -> pl.Expr:
    def differs(name: str) -> pl.Expr:
        new, old = (
            pl.col(name).cast(pl.Float64, strict=False),
            pl.col(f"{name}_old").cast(pl.Float64, strict=False),
        )
        return ((new - old).abs() > 1e-9 * pl.max_horizontal(old.abs(), 1.0)).fill_null(
            new.is_null() != old.is_null()
        )

    return pl.any_horizontal(map(differs, names))
