"""The tick store. It keeps each trade once, each consumer's position, and the spans known to be complete."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta
from itertools import groupby

import polars as pl
from filelock import FileLock

from mdlake.model.errors import StoreError, UsageError
from mdlake.model.schemas import ID, INSTANT
from mdlake.model.ticks import SPANS, TAPE, id_order, in_trade_order, joined
from mdlake.store.manifest import HIDDEN
from mdlake.store.snapshot import Snapshot
from mdlake.store.store import Store
from mdlake.store.tables.catalog import RETIRED, RETIREMENT
from mdlake.store.tables.ticks import CHANGES, COVERAGE, HOLES, TABLES, TAPES, TICKS
from mdlake.store.tick_files import TickSnapshot, TickTransaction

# Two reports of one trade agree on its time to within this, so only files from around then are read.
# An id that comes back later is another trade: some venues number each day afresh.
_SAME_TRADE = timedelta(minutes=1)
_TRADE = [*TAPE, "trade_id"]
_SAME_VALUES = [*TAPE, "ts", "price", "quantity", "snapshot"]
_CROWDED = 120  # small files, at which the writer merges them itself: no compactor is running
_SWEEP_SECONDS = 60
_MINUTE = timedelta(minutes=1)


class TickStore:
    def __init__(self, store: Store) -> None:
        self._lake, self.files = store, store.tick_folder()
        self._swept = time.monotonic()

    def snapshot(self) -> TickSnapshot:
        """Return the newest commit. Read it soon, since a replaced small file is kept for minutes only."""
        return TickSnapshot(self.files.root, self.files.snapshot().manifest)

    def offset(self, name: str) -> str | None:
        return self.snapshot().offsets().get(name)

    def checkpoints(self) -> pl.DataFrame:
        """List the `trade_id` and `ts` of the newest stored trade, by `instrument_id` and `venue`."""
        return self.snapshot().read(TAPES).drop("top_id")

    def holes(self) -> pl.DataFrame:
        return self.snapshot().read(HOLES)

    def append(
        self,
        ticks: pl.DataFrame,
        *,
        offset: tuple[str, str] | None = None,
        holes: pl.DataFrame | None = None,
        covered: pl.DataFrame | None = None,
        whole: bool = False,
    ) -> int:
        """Commit everything that is given together, and return how many ticks were new.

        `covered` has the columns of `model.ticks.SPANS`, and lists the spans in which every trade is now
        stored, except in holes. Spans that overlap or touch add up, and a candle is built only if it lies
        wholly inside one.

        A tick with no id is always new, unless the batch is `whole`. A whole batch, such as a file, has every
        tick of its instants, so only those beyond the stored number of identical ticks are new.
        """
        ticks = _checked(ticks)
        with self.transaction() as transaction:
            new = _append(transaction, ticks, holes, covered, whole)
            if offset:
                transaction.set_offset(*offset)
            if transaction.crowding() >= _CROWDED:
                transaction.merge()
        if time.monotonic() - self._swept > _SWEEP_SECONDS:
            self._swept = time.monotonic()
            self.files.sweep()
        return new

    def merge(self) -> int:
        """Join small files and delete replaced ones. Return how many fewer files hold the ticks."""
        with self.transaction() as transaction:
            fewer = transaction.merge()
        self.files.sweep()
        return fewer

    @contextmanager
    def changes(self, now: datetime) -> Iterator[TickSnapshot]:
        """Yield the newest commit, and clear its `CHANGES` up to `now` if the block ends without an error.

        Writers go on meanwhile. Compactors take turns, so that an older candle never replaces a newer.
        """
        with FileLock(self.files.root / HIDDEN / "candles.lock"):
            with self.transaction() as transaction:
                if (spans := transaction.read(CHANGES)).height:
                    transaction.reset(CHANGES, joined(spans, TAPE, _MINUTE).with_columns(claimed=True))
            yield transaction
            if spans.height:
                claimed = pl.col("claimed").is_not_null()
                first = pl.when(claimed).then(pl.max_horizontal("first", now)).otherwise("first")
                with self.transaction() as transaction:
                    left = transaction.read(CHANGES).filter(
                        ~claimed | (pl.col("last") >= now - timedelta.resolution)
                    )
                    transaction.reset(
                        CHANGES, left.with_columns(pl.min_horizontal(first, "last").alias("first"))
                    )

    def follow_catalog(self) -> None:
        """Delete the ticks of purged instruments, and give those of merged ones to their successors.

        It is one commit, which also notes how far it got. So it can be repeated after a crash or a full disk.
        """
        if self._retired(self.snapshot()).is_empty():
            return
        with self.transaction() as transaction:
            retired = self._retired(transaction)
            for old, into in retired.drop_nulls("successor").select(ID, "successor").iter_rows():
                _transfer(transaction, old, into)
            _purge(transaction, retired[ID].to_list())
            serials = transaction.manifest.serials
            serials[RETIREMENT] = max([serials.get(RETIREMENT, 0), *retired[RETIREMENT]])

    def _retired(self, ticks: Snapshot) -> pl.DataFrame:
        """Return the retired instruments that may still have ticks, in order."""
        lake = self._lake.snapshot()
        if not lake.has(RETIRED):
            return RETIRED.empty()
        # A stream that was running at the time, or a repair from a backup, can bring an id back.
        returned = pl.col(ID).is_in(ticks.read(TAPES)[ID].implode())
        unseen = pl.col(RETIREMENT) > ticks.manifest.serials.get(RETIREMENT, 0)
        # Its successor may have been retired since, so every later retirement is repeated too.
        return lake.read(RETIRED).filter((unseen | returned).cum_max())

    @contextmanager
    def transaction(self) -> Iterator[TickTransaction]:
        with self.files.transaction() as transaction:
            assert isinstance(transaction, TickTransaction)
            yield transaction


def catch_up(lake: Store) -> None:
    """Apply committed purges and merges to the ticks. If that fails, say what it means for the user."""
    try:
        TickStore(lake).follow_catalog()
    except StoreError as error:
        cause = getattr(error.__cause__, "strerror", None) or str(error).rstrip(".")
        raise StoreError(
            f"A purge or merge is committed, but its ticks could not be deleted or moved yet: {cause}. "
            "Until then they are kept, but not shown. Every mdlake command tries again."
        ) from error


def _append(
    transaction: TickTransaction,
    ticks: pl.DataFrame,
    holes: pl.DataFrame | None,
    covered: pl.DataFrame | None,
    whole: bool,
) -> int:
    if ticks.height:
        known = _stored_by_id(transaction, ticks)
        ticks = ticks.filter(~(known | _stored_by_count(transaction, ticks) if whole else known))
    changed = []
    if ticks.height:
        transaction.add(ticks)
        changed.append(note_trades(transaction, ticks))
    if holes is not None and holes.height:
        changed.append(_note_holes(transaction, HOLES.conform(holes)))
    if covered is not None and covered.height:
        changed.append(_note_coverage(transaction, COVERAGE.conform(covered)))
    if any(spans.height for spans in changed):
        spans = pl.concat([transaction.read(CHANGES), *map(CHANGES.conform, changed)])
        transaction.reset(CHANGES, joined(spans, [*TAPE, "claimed"], _MINUTE))
    return ticks.height


def _transfer(transaction: TickTransaction, old: int, into: int) -> None:
    """Copy one instrument's ticks to another, a day at a time."""
    parts = [part for part in transaction.parts(TICKS) if part.low <= old <= part.high]
    renamed = pl.lit(into, pl.Int32).alias(ID)
    for _, of_day in groupby(parts, lambda part: part.period):
        ticks = transaction.to_rewrite(list(of_day)).filter(pl.col(ID) == old).with_columns(renamed)
        _append(transaction, _checked(ticks.collect()), None, None, whole=True)
    holes, covered = (transaction.read(table, [old]).with_columns(renamed) for table in (HOLES, COVERAGE))
    _append(transaction, TICKS.empty(), holes, covered, whole=False)


def _purge(transaction: TickTransaction, ids: list[int]) -> None:
    transaction.forget(ids)
    for table in TABLES:
        if table is not TICKS and table.on_purge == "delete":
            transaction.delete(table, pl.DataFrame({ID: ids}))


def _checked(ticks: pl.DataFrame) -> pl.DataFrame:
    if ticks.is_empty():
        return TICKS.empty()
    ticks = TICKS.conform(ticks).with_columns(pl.col("snapshot").fill_null(False))
    if lacking := [name for name in (*TAPE, "ts", "price") if ticks[name].has_nulls()]:
        raise UsageError(f"Some ticks have no {' or '.join(lacking)}, so none was stored. Leave those out.")
    return in_trade_order(ticks)


def note_trades(transaction: TickTransaction, ticks: pl.DataFrame) -> pl.DataFrame:
    """Advance the checkpoints, and return the spans that these trades fall in. They must be in order."""
    trades = ticks.filter(~pl.col("snapshot"))
    trade_id, ts = pl.col("trade_id"), pl.col("ts")
    length = trade_id.str.len_bytes()
    minutes = trades.group_by(*TAPE, ts.dt.truncate("1m").alias("first")).agg(
        trade_id.last(), ts.last(), top_id=trade_id.filter(length == length.max()).max()
    )
    if minutes.height:
        tapes = pl.concat([transaction.read(TAPES), TAPES.conform(minutes)]).sort(ts, *id_order())
        top = pl.col("top_id").sort_by(id_order("top_id")).last()
        transaction.reset(TAPES, tapes.group_by(TAPE).agg(trade_id.last(), ts.last(), top))
    return minutes.rename({"ts": "last"})


def _note_holes(transaction: TickTransaction, holes: pl.DataFrame) -> pl.DataFrame:
    """Store holes, and return the spans that they cover or covered before."""
    holes = holes.unique(HOLES.key, keep="last")
    before = transaction.read(HOLES, holes[ID]).join(holes, HOLES.key, "semi")
    transaction.put(HOLES, holes)
    # A hole whose end is not known yet has no `last`.
    newest = pl.lit(transaction.read(COVERAGE, holes[ID])["last"].max(), INSTANT)
    return pl.concat([before, holes]).with_columns(
        pl.col("last").fill_null(pl.max_horizontal("first", newest))
    )


def _note_coverage(transaction: TickTransaction, covered: pl.DataFrame) -> pl.DataFrame:
    """Store coverage, and return the spans that were not covered before."""
    before = transaction.read(COVERAGE)
    covered = covered.filter(pl.col("first") <= pl.col("last"))
    after = joined(pl.concat([before, covered]), TAPE, timedelta(microseconds=1))
    if not after.equals(before.select(after.columns)):
        transaction.reset(COVERAGE, after)
    # A stream names the same start each time, and only its growing end is new.
    reached = pl.col("reached")
    return (
        covered.sort("first")
        .join_asof(
            before.select(*TAPE, "first", reached="last").sort("first"),
            on="first",
            by=TAPE,
            check_sortedness=False,
        )
        .filter(reached.is_null() | (reached < pl.col("last")))
        .with_columns(first=pl.max_horizontal("first", reached))
        .select(*SPANS)
    )


def _stored_by_id(stored: TickSnapshot, ticks: pl.DataFrame) -> pl.Series:
    """Mark the `ticks` whose id is stored, or comes earlier among them. They must be in trade order."""
    trade_id, top = pl.col("trade_id"), pl.col("top_id")
    named = ticks.select(*_TRADE, "ts").with_row_index("row").filter(trade_id.is_not_null())
    twins = named.filter(pl.struct(_TRADE).hash().is_duplicated()).sort(*_TRADE, "row")
    follows = pl.all_horizontal(pl.col(name) == pl.col(name).shift() for name in _TRADE)
    rows = twins.filter(follows, pl.col("ts").diff() <= _SAME_TRADE)["row"]

    # Ids mostly count up, and one above the greatest stored is new without a look at any file.
    length, top_length = trade_id.str.len_bytes(), top.str.len_bytes()
    doubtful = named.join(stored.read(TAPES).select(*TAPE, top), TAPE).filter(
        (length < top_length) | ((length == top_length) & (trade_id <= top))
    )
    if doubtful.height:
        known = stored.near(doubtful["ts"], _SAME_TRADE).filter(
            pl.col(ID).is_in(doubtful[ID].unique().to_list()),
            trade_id.is_between(pl.lit(doubtful["trade_id"].min()), pl.lit(doubtful["trade_id"].max())),
        )
        met = doubtful.join(known.select(*_TRADE, known="ts").collect(), _TRADE)
        rows = pl.concat([rows, met.filter((pl.col("ts") - pl.col("known")).abs() <= _SAME_TRADE)["row"]])
    return _marked(ticks, rows)


def _stored_by_count(stored: TickSnapshot, ticks: pl.DataFrame) -> pl.Series:
    """Mark as many of each set of identical ticks with no id as are stored."""
    unnamed = pl.col("trade_id").is_null()
    given = ticks.with_row_index("row").filter(unnamed).select("row", *_SAME_VALUES)
    if given.is_empty():
        return _marked(ticks, given["row"])
    known = stored.near(given["ts"], timedelta(0)).filter(unnamed).group_by(_SAME_VALUES).len().collect()
    met = given.join(known, _SAME_VALUES, nulls_equal=True, maintain_order="left")
    return _marked(ticks, met.filter(pl.col("row").cum_count().over(_SAME_VALUES) <= pl.col("len"))["row"])


def _marked(ticks: pl.DataFrame, rows: pl.Series) -> pl.Series:
    return pl.repeat(False, ticks.height, eager=True).scatter(rows.unique().sort(), True)
