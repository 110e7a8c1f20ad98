"""The steps that follow a merge, whatever brought the bars."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any

import polars as pl

from mdlake.catalog.routing import SERIES
from mdlake.config import Settings
from mdlake.gaps import freshness
from mdlake.gaps.freshness import store_session_closes
from mdlake.gaps.review import Review, watch
from mdlake.gaps.states import ANSWERS
from mdlake.ingest.edit import Edit, apply
from mdlake.ledger import event_log, runs
from mdlake.ledger.counts import COUNTS, NEW_ACTIONS
from mdlake.ledger.report import Report, read_report
from mdlake.ledger.runs import DONE, FAILED, PARTIAL, SUCCEEDED, Clock, Run, open_run
from mdlake.model.errors import MdlakeError, UsageError
from mdlake.model.faults import Fault
from mdlake.model.schemas import ID
from mdlake.model.timeframes import Timeframe
from mdlake.pipeline import evidence
from mdlake.pipeline.derived_timeframes import build
from mdlake.research.definitions import check_definitions
from mdlake.research.saved_scans import save_scans
from mdlake.research.stored_features import update_features
from mdlake.store import tables
from mdlake.store.store import Store
from mdlake.store.transaction import Transaction
from mdlake.studies.pairs import Panel
from mdlake.sync.cache import Cache, Price
from mdlake.sync.cached_results import Results
from mdlake.sync.timescale.sync import sync_after

_LOOK = "See them with `mdlake quarantine SYMBOL`."
_FOLLOWS = "A provider's new scale is taken once its whole history has shown it on two nights."
_NEXT_STEPS = {
    Fault.RESCALED: f"{_FOLLOWS} If a split or spin-off is not listed, give it with "
    "`mdlake fix SYMBOL --on DAY --split RATIO` or `--factor F`. To take the new history now, run "
    "`mdlake refresh SYMBOL --start FIRST_STORED_DAY`; for a file, check --basis.",
    Fault.UNRELATED: "If the ticker now belongs to another company, end the old one with "
    "`mdlake delist SYMBOL --on DAY`. If the source spells it otherwise, correct that with `mdlake map`. "
    "If the stored bars are the wrong ones, run `mdlake refresh SYMBOL --start FIRST_STORED_DAY`.",
    Fault.SPLIT_MISMATCH: "Later refreshes take them once the provider has corrected itself. If the split "
    "is wrong, run `mdlake fix SYMBOL --on DAY --remove split`; for a file, check --basis.",
    Fault.UNIT_FLIP: "Later refreshes take them once the provider has corrected itself. If the move is "
    "real, run `mdlake quarantine SYMBOL --release`.",
}


def with_blockages(items: pl.DataFrame, blocked: pl.DataFrame) -> pl.DataFrame:
    """Fail the items whose newest bars continuity holds back, since those series have stopped moving."""
    reasons = {
        fault.name: f"New bars are held: {fault.reason}. {_LOOK} {step}"
        for fault, step in _NEXT_STEPS.items()
    }
    reason = pl.col("fault").cast(pl.String).replace_strict(reasons, return_dtype=pl.String)
    failures = blocked.select(ID, status=pl.lit(FAILED), cause=pl.lit("continuity"), reason=reason)
    unmarked = {name: pl.lit(None, pl.String) for name in ("cause", "reason") if name not in items.columns}
    reason = pl.col("reason")
    named = reason.str.split("SYMBOL").list.join(pl.col("symbol"))
    return (
        items.with_columns(**unmarked)
        .update(failures, on=ID)
        .with_columns(reason=pl.when(cause="continuity").then(named).otherwise(reason))
    )


def catch_up(tx: Transaction, settings: Settings, run: Run, answers: pl.DataFrame | None = None) -> None:
    """Carry changed bars to built timeframes, gaps, doubts and features.

    Features come last, as they clear the marks. `answers` are what providers said in this commit.
    """
    build(tx, settings, run)
    # Tails are judged by when the run began: it cannot have fetched the bars that closed since.
    started = tx.read(tables.RUNS, [run.number])["started"].item()
    changed = tx.read(tables.SERIES).drop_nulls("changed_from")
    answers = pl.DataFrame(schema=ANSWERS) if answers is None else answers
    tails = pl.concat([changed[SERIES], answers[SERIES]])
    watch(tx, settings, run, Review(started, run.number, tails, answers))
    evidence.review(tx, changed, started)
    if update_features(tx, settings):
        run.amend(tx, features_recomputed=True)


def conclude(tx: Transaction, settings: Settings, run: Run) -> dict[str, int]:
    """Bring all that follows from bars up to date, and end the run. Returns each saved scan's hits."""
    catch_up(tx, settings, run)
    store_session_closes(tx, run.clock())
    hits, skipped = save_scans(tx, settings, run.number)
    if skipped:
        earlier = tx.read(tables.RUNS, [run.number])["message"].drop_nulls()
        run.amend(tx, message=" ".join([*earlier, *skipped]))
    run.finish(tx)
    return hits


# Runs that do all their work in one commit, such as a fix or a merge.


@contextmanager
def one_commit(
    store: Store, settings: Settings, clock: Clock, command: str
) -> Iterator[tuple[Transaction, Run]]:
    """The block must end the run. If it refuses the request, nothing happened, and the ledger has no run."""
    check_definitions(settings)
    run = None
    try:
        with open_run(store, command, clock, settings.gate.alert_after) as run, run.step() as tx:
            yield tx, run
    except UsageError:
        if run:
            with store.transaction() as tx:
                tx.delete(tables.RUNS, pl.DataFrame({"run": [run.number]}))
        raise


# Passing a committed run on to Redis and TimescaleDB. A server's failure only makes the run partial.


def relay(run: Run, settings: Settings, watched: Sequence[Panel] = ()) -> None:
    """`watched` has the closes of the pairs whose tests are to be cached."""
    if problems := [*filter(None, [_to_redis(run, settings, watched), sync_after(run.store, settings)])]:
        message = " ".join([*problems, "The bars are stored, and the next run catches up."])
        with run.step() as tx:
            status, note = tx.read(tables.RUNS, [run.number]).select("status", "message").row(0)
            told = " ".join(filter(None, [note, message]))
            run.amend(tx, status=PARTIAL if status == DONE else status, message=told)


def _to_redis(run: Run, settings: Settings, watched: Sequence[Panel]) -> str | None:
    if not settings.redis.url:
        return None
    outdated, run.outdated_results = run.outdated_results, False  # so that an outage is told once
    try:
        event_log.send(run.store, settings, run.clock())
        with closing(Cache(settings)) as cache:
            snapshot = run.store.snapshot()
            items = snapshot.read(tables.RUN_ITEMS, [run.number]).filter(status=SUCCEEDED)
            cache.set_prices(Price(*row) for row in _last_prices(run, items))
            if outdated or Timeframe.D1 in set(items["timeframe"]):  # an earlier run may have failed to
                runs.drop_results(settings)
            for panel in watched:
                Results(cache, snapshot.manifest.lake_id, run.clock()).pairs(panel, logs=True)
    except (MdlakeError, OSError) as error:
        return str(error)
    return None


def _last_prices(run: Run, items: pl.DataFrame) -> Iterator[tuple[Any, ...]]:
    """The newest close of each series, at the time when its bar closed. The cache keeps the latest."""
    snapshot = run.store.snapshot()
    catalog = snapshot.read(tables.INSTRUMENTS, items[ID]).select(ID, "market")
    sessions = freshness.closes(snapshot, catalog["market"], run.clock()).rename({"close": "bell"})
    for (name,), series in items.drop_nulls("source").group_by("timeframe"):
        if (timeframe := Timeframe(name)) is Timeframe.W1:
            continue
        bars = snapshot.read(tables.latest(timeframe), series[ID]).join(catalog, ID)
        ends = [pl.col("ts") + timeframe.length] if timeframe.intraday else []
        yield from (
            bars.select(ID, "market", "close", *timeframe.time_columns)
            .join(series, ID)
            .join(sessions, ["market", "date"], "left")
            .select("symbol", "close", pl.min_horizontal("bell", *ends).alias("closed"), "source")
            .drop_nulls()
            .iter_rows()
        )


# What the user's corrections share: each is a run of its own, shows in the ledger and can be undone.


Plan = Callable[[Transaction, Run], Edit]


def repair(store: Store, settings: Settings, clock: Clock, command: str, plan: Plan) -> Report:
    """Apply the edit that `plan` makes, and its features and scans, in one commit."""
    with one_commit(store, settings, clock, command) as (tx, run):
        edit = plan(tx, run)
        _account(tx, run, edit)
        apply(tx, edit, settings.gate, run.number)
        hits = conclude(tx, settings, run)
    return read_report(store.snapshot(), run.number, hits)


def _account(tx: Transaction, run: Run, edit: Edit) -> None:
    def count(
        rows: pl.DataFrame, timeframe: str | None, outcome: str, reason: str | None = None
    ) -> pl.DataFrame:
        labels = {
            "timeframe": timeframe,
            "outcome": outcome,
            "reason": reason,
            "check_name": reason and "repair",
        }
        counted = rows.group_by(pl.col(ID).cast(pl.Int32)).len("rows")
        return counted.with_columns(pl.lit(text, pl.String).alias(name) for name, text in labels.items())

    counts = [
        pl.DataFrame(schema=COUNTS),
        count(edit.put_actions, None, NEW_ACTIONS),
        count(edit.remove_actions, None, "removed", "action"),
        *(count(rows, timeframe.value, "removed", "bar") for timeframe, rows in edit.remove_bars.items()),
    ]
    for timeframe, rows in edit.put_bars.items():
        table = tables.bars(timeframe)
        first, last = rows.select(pl.min("date"), last=pl.max("date")).row(0)
        stored = tx.read(table, rows[ID].unique(), first, last, table.key)
        counts.append(count(rows.join(stored, table.key, "semi"), timeframe.value, "updated"))
        counts.append(count(rows.join(stored, table.key, "anti"), timeframe.value, "inserted"))
    tally = pl.concat(counts, how="diagonal_relaxed")
    # An action is counted with its instrument's daily bars.
    tally = tally.with_columns(pl.col("timeframe").fill_null("1d"))
    items = (
        tally.select(ID, "timeframe").unique().join(tx.read(tables.INSTRUMENTS, columns=[ID, "symbol"]), ID)
    )
    run.record(tx, items.with_columns(status=pl.lit(SUCCEEDED)), tally)
