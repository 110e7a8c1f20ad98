"""Storing dated figures: those from companies' filings, and the user's own columns."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from typing import Any

import polars as pl
from msgspec.structs import replace

from mdlake.catalog import ciks
from mdlake.catalog.fundamentals import Recorded
from mdlake.config import Settings
from mdlake.model.errors import StoreError
from mdlake.model.metrics import EARNINGS
from mdlake.model.schemas import ID
from mdlake.store.snapshot import Snapshot
from mdlake.store.tables import METRICS
from mdlake.store.tables.fundamentals import FILERS, METRIC_NAMES, METRIC_REVISIONS
from mdlake.store.transaction import Transaction

_KEY = list(METRICS.key)
_OWN_KEY = [ID, "name", "known"]


@dataclass(frozen=True)
class Filed:
    """What a reply or a file said of one company."""

    cik: str
    rows: pl.DataFrame  # some columns of `metrics`
    # The first and last days of the filings that were read. The rows replace the figures of those days.
    days: tuple[date, date] | None
    state: dict[str, Any]  # the columns of `filers` that it gives


def record_filed(tx: Transaction, companies: Sequence[Filed], run: int) -> tuple[set[int], int]:
    """Store the figures under each instrument with that CIK. Return them, and the count of new rows."""
    own = ciks.mapped(tx, None).filter(pl.col("cik").is_in([each.cik for each in companies]))
    if own.is_empty():
        return set(), 0
    states = [{"cik": each.cik, **each.state} for each in companies]
    given = pl.DataFrame(states, {name: kind for name, kind in FILERS.columns.items() if name != ID})
    tx.put(FILERS, FILERS.conform(own).update(given.unique("cik", keep="last"), "cik").unique([ID, "cik"]))

    frames = [each.rows.with_columns(cik=pl.lit(each.cik)) for each in companies]
    rows = pl.concat(frames, how="diagonal", rechunk=True).join(own.select(ID, "cik", "first", "last"), "cik")
    rows = METRICS.conform(rows.filter(ciks.IS_MAPPED).with_columns(run=run))
    if len({each.cik for each in companies}) < len(companies):
        rows = rows.unique(_KEY, keep="last")
    stored = tx.read(METRICS, own[ID]).drop_nulls("cik")
    if stored.is_empty():
        tx.append(METRICS, rows)
        return set(own[ID]), rows.height
    read = pl.DataFrame(
        [(each.cik, *each.days) for each in companies if each.days],
        {"cik": pl.String, "first": pl.Date, "last": pl.Date},
        orient="row",
    )
    replaced = stored.join(read, "cik").filter(ciks.IS_MAPPED, pl.col("name") != EARNINGS)
    gone = replaced.select(_KEY).join(rows, _KEY, "anti", nulls_equal=True)
    new = rows.join(stored, [name for name in METRICS.columns if name != "run"], "anti", nulls_equal=True)
    overwritten = stored.join(pl.concat([gone, new.select(_KEY)]), _KEY, "semi", nulls_equal=True)
    _replace(tx, overwritten, new, run)
    return set(own[ID]), new.height


def record_own(tx: Transaction, incoming: pl.DataFrame, run: int, settled_before: date) -> Recorded:
    """Store the user's rows of `instrument_id, name, known, value, source`, and perhaps `period_end`.

    On a day before `settled_before`, a stored value stays as it is.
    """
    rows = METRICS.conform(incoming.with_columns(usable="known", run=run))
    names = rows["name"].unique(maintain_order=True)
    stored = tx.scan(METRICS, rows[ID].unique()).filter(pl.col("name").is_in(names.implode())).collect()
    before, value = pl.col("before"), pl.col("value")
    rows = rows.join(stored.select(*_OWN_KEY, before="value", matched=True), _OWN_KEY, "left")
    settled = (pl.col("known") < settled_before) & before.is_not_null()
    disputed = rows.filter(settled, before != value).select(ID, "known").unique()
    new = rows.filter(pl.col("matched").is_null() | (before.ne_missing(value) & ~settled))
    _replace(tx, stored.join(new, _OWN_KEY, "semi"), new, run)
    tx.append(
        METRIC_NAMES, names.to_frame().join(tx.read(METRIC_NAMES), "name", "anti").with_columns(run=run)
    )
    return Recorded(new.height, disputed)


def _replace(tx: Transaction, old: pl.DataFrame, new: pl.DataFrame, run: int) -> None:
    tx.append(METRIC_REVISIONS, old.with_columns(revised_by=run))
    tx.swap(METRICS, old.select(_KEY), new)


def forget_after(tx: Transaction, run: int, ids: list[int] | None) -> None:
    """Drop the rows that later runs brought, and bring back those that they overwrote."""
    later = tx.scan(METRICS, ids).filter(pl.col("run") > run).select(ID, "run").unique().collect()
    earlier = tx.read(METRIC_REVISIONS, ids).filter(pl.col("run") <= run, pl.col("revised_by") > run)
    if later.height or earlier.height:
        tx.swap(METRICS, later, earlier)


def own_names(snapshot: Snapshot) -> tuple[str, ...]:
    """List the names that the user's columns have added to the language."""
    return tuple(snapshot.read(METRIC_NAMES)["name"]) if snapshot.has(METRIC_NAMES) else ()


def with_own_names(settings: Settings, snapshot: Snapshot) -> Settings:
    """Let the features and scans that are compiled from these settings use the user's columns."""
    with suppress(StoreError):  # the repair of a damaged file needs the settings too
        return replace(settings, own_names=own_names(snapshot))
    return settings
