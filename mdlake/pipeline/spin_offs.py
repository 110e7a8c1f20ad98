"""Taking spin-offs from the fallback where the provider has no list of them.

Without its factor, a spin-off looks like a loss, and most are too small to be flagged as a large move. So the
fallback is asked about each stock once, after each sharp fall, and again every quarter (`due`). Its factor is
stored if the prices show it and nothing else accounts for the fall (`take`).
"""

from collections.abc import Collection, Mapping, Sequence
from datetime import date, datetime, timedelta

import polars as pl

from mdlake.catalog.routing import SERIES, routed_series
from mdlake.ingest.actions import KEY, MOVED_WITHIN
from mdlake.ingest.edit import Edit
from mdlake.model.enums import ActionKind, AssetClass, Rank
from mdlake.model.schemas import ID, INSTANT
from mdlake.model.text import name_some
from mdlake.model.timeframes import Timeframe
from mdlake.pipeline.commit import Commit
from mdlake.pipeline.run import Run
from mdlake.pipeline.whole_market.progress import still_loading
from mdlake.prices import factors, unadjust
from mdlake.providers.contract import Page
from mdlake.providers.registry import provider_class
from mdlake.store import tables
from mdlake.store.snapshot import Snapshot
from mdlake.store.tables.audits import FALLBACK_READS
from mdlake.store.transaction import Transaction

_PURPOSE = "spin-offs"
_SHARP_FALL = 0.95  # the open and the close, as a share of the close before
_QUARTER = timedelta(days=90)
_LISTED_WITHIN = timedelta(days=7)  # a fall is asked about at once, and again after this long
_BARS, _DAY = tables.bars(Timeframe.D1), pl.col("date")


def due(run: Run, halted: Collection[str]) -> pl.DataFrame:
    """List the stocks to ask about, with their `fallback` and the days from `first` through `date`."""
    snapshot, today = run.store.snapshot(), run.clock().date()
    series = (
        routed_series(snapshot, run.settings, today)
        .filter("kept", pl.col("bars") > 0, timeframe=Timeframe.D1.value, asset_class=AssetClass.EQUITY.value)
        .drop_nulls(["fallback", "fetched_to"])
        .remove(pl.col("fallback").is_in(list(halted)))
    )
    pairs = series.select("provider", "fallback").unique()
    pairs = pairs.filter(pl.Series([_supplies_them(*each) for each in pairs.iter_rows()], dtype=pl.Boolean))
    if pairs.is_empty():
        return series.clear()
    reads = snapshot.read(FALLBACK_READS).filter(purpose=_PURPOSE)
    series = (
        series.join(pairs, pairs.columns, "semi")
        .join(snapshot.read(tables.RUN_ITEMS, [run.number]), SERIES, "semi")
        .join(still_loading(snapshot), [ID, "provider"], "anti")
        .join(reads.select(ID, fallback="provider", through="through"), [ID, "fallback"], "left")
    )
    through, last = pl.col("through"), pl.col("last")
    bars = snapshot.read(
        _BARS, series[ID], today - _QUARTER, columns=[ID, "date", "open", "close", "forward"]
    )
    before = pl.when(pl.col(ID) == pl.col(ID).shift()).then((pl.col("close") * pl.col("forward")).shift())
    falls = (
        bars.with_columns(fall=pl.max_horizontal("open", "close") * pl.col("forward") / before)
        .filter(pl.col("fall") < _SHARP_FALL)
        .join(series.select(ID, "through", "last"), ID)
        .filter((through < _DAY) | (_DAY + _LISTED_WITHIN).is_between(through, last, "right"))
        .group_by(ID)
        .agg(pl.min("fall"))
    )
    return (
        series.join(falls, ID, "left")
        .filter(pl.col("fall").is_not_null() | (last - through >= _QUARTER).fill_null(True))
        .sort("fall", "through", ID, nulls_last=[True, False, False])
        .with_columns(first=pl.max_horizontal("first", through - _QUARTER), date=last)
    )


def take(commit: Commit, fallback: str, pages: Mapping[int, Page | None]) -> None:
    """Store the spin-offs on a fallback's pages that the lake lacks, and record that it was asked."""
    tx = commit.tx
    series = tx.read(tables.SERIES, pages).filter(timeframe=Timeframe.D1.value)
    record_reads(tx, series.select(ID, through="last"), fallback, _PURPOSE, commit.log.get("started"))
    listed = [
        page.actions.with_columns(pl.lit(instrument_id, pl.Int32).alias(ID))
        for instrument_id, page in pages.items()
        if page and ActionKind.FACTOR.value in page.actions["kind"]
    ]
    if not listed:
        return
    rows = pl.concat(listed).filter(pl.col("value").is_between(0, 1, "none"), kind=ActionKind.FACTOR.value)
    stated = tables.ACTIONS.conform(rows.with_columns(source=pl.lit(fallback), rank=Rank.FALLBACK.value))
    if (missing := _unaccounted_for(tx, factors.with_known_steps(stated.unique(KEY).sort(KEY)))).height:
        commit.edit(Edit(put_actions=missing))
        symbols = tx.read(tables.INSTRUMENTS, missing[ID])["symbol"].sort().to_list()
        commit.log.add_message(f"Adjusted {name_some(symbols)} for spin-offs that {fallback} lists.")


def take_from_history(commit: Commit, fallback: str, pages: Sequence[tuple[int, Page]]) -> None:
    """Take them from the replies for older bars, where those list the actions up to now."""
    rows = commit.tx.read(tables.SERIES, dict(pages)).filter(timeframe=Timeframe.D1.value)
    stored = rows.join(commit.tx.read(tables.INSTRUMENTS), ID).select(ID, "provider", "last").drop_nulls()
    lasts = {number: last for number, name, last in stored.iter_rows() if _supplies_them(name, fallback)}
    whole = {
        number: page
        for number, page in pages
        if page.action_dates and page.action_dates[1] >= lasts.get(number, date.max)
    }
    take(commit, fallback, whole)


def record_reads(tx: Transaction, rows: pl.DataFrame, fallback: str, purpose: str, now: datetime) -> None:
    """Record that a fallback was asked about these instruments."""
    labels = {"provider": pl.lit(fallback), "purpose": pl.lit(purpose), "read": pl.lit(now, INSTANT)}
    tx.put(FALLBACK_READS, FALLBACK_READS.conform(rows.with_columns(**labels)))


def _supplies_them(provider: str, fallback: str) -> bool:
    return provider_class(fallback).lists_spin_offs and not provider_class(provider).lists_spin_offs


def _unaccounted_for(snapshot: Snapshot, spin_offs: pl.DataFrame) -> pl.DataFrame:
    """Select those that the stored prices show, and that no stored action or fix has dealt with."""
    ids = spin_offs[ID].unique()
    stored = snapshot.read(tables.ACTIONS, ids).select(ID, on="date", paid=factors.IS_DIVIDEND, own="step")
    # A provider may have booked it as a split or as a dividend, and perhaps on another day.
    booked = spin_offs.join(stored, ID).filter(
        (_DAY - pl.col("on")).abs() <= MOVED_WITHIN,
        ~pl.col("paid") | (pl.col("own").log() < pl.col("step").log() / 2),
    )
    removed = snapshot.read(tables.REMOVALS, ids).filter(pl.col("lifted_by").is_null())
    left = spin_offs.join(pl.concat([booked[KEY], removed[KEY]]), KEY, "anti", maintain_order="left")
    bars = snapshot.read(_BARS, left[ID].unique(), columns=[ID, "date", "close"])
    return unadjust.shown_splits(left, bars).filter("shown").select(spin_offs.columns)
