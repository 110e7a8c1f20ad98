"""The history of fundamentals: a row for each day on which something new became known."""

from dataclasses import dataclass
from datetime import date

import polars as pl

from mdlake.model.fundamentals import EVENTS, FIGURES, FUNDAMENTAL_COLUMNS, LABELS, SUB_UNITS
from mdlake.model.schemas import ID
from mdlake.store import tables
from mdlake.store.snapshot import Snapshot
from mdlake.store.tables.fundamentals import FILERS, FUNDAMENTAL_REVISIONS
from mdlake.store.transaction import Transaction

_KEY = [ID, "known"]


@dataclass(frozen=True)
class Recorded:
    written: int
    disputed: pl.DataFrame  # `instrument_id` and `known` of rows that contradict a stored past day


def known_on(snapshot: Snapshot, ids: list[int] | None, day: date | None) -> pl.DataFrame:
    """Return each instrument's newest row, or its last one up to `day`."""
    rows = snapshot.read(tables.FUNDAMENTALS, ids).filter(pl.col("known") <= (day or date.max))
    return rows.sort(_KEY).unique(ID, keep="last", maintain_order=True)


def filers(snapshot: Snapshot) -> pl.DataFrame:
    """List the `name` and `industry` that the SEC gives each instrument's company today."""
    rows = snapshot.read(FILERS).drop_nulls("cik").sort(ID, "reported")
    return rows.unique(ID, keep="last", maintain_order=True).select(ID, "name", "industry")


def upcoming(day: pl.Expr | date) -> list[pl.Expr]:
    """Select the event columns, with null for dates before `day`."""
    return [pl.when(pl.col(name) >= day).then(name).alias(name) for name in EVENTS]


def record(tx: Transaction, incoming: pl.DataFrame, settled_before: date = date.min) -> Recorded:
    """Store rows of `instrument_id, known, source, run` and some fundamentals, if they change anything.

    A field that `incoming` has no column for carries over from the row before, and so does a blank label.
    On a day before `settled_before`, stored values stay as they are and only blanks are filled.
    """
    if incoming.is_empty():
        return Recorded(0, incoming.select(_KEY))
    given = [name for name in FUNDAMENTAL_COLUMNS if name in incoming.columns]
    stored = tx.read(tables.FUNDAMENTALS, incoming[ID])
    incoming = _in_currency(tx, _clean(tables.FUNDAMENTALS.conform(incoming))).unique(_KEY, keep="last")
    matched = incoming.join(stored.with_columns(matched=True), _KEY, "left", suffix="_stored")
    fresh, settled = pl.col("matched").is_null(), pl.col("known") < settled_before

    def stored_value(name: str) -> pl.Expr:
        return pl.when(~_carries(name, "carried_stored")).then(f"{name}_stored")

    def chosen(name: str) -> pl.Expr:
        latest = (
            pl.col(name) if name in given and name not in LABELS else pl.coalesce(name, stored_value(name))
        )
        return pl.when(settled).then(pl.coalesce(stored_value(name), name)).otherwise(latest).alias(name)

    def is_carried(name: str) -> pl.Expr:
        if name in LABELS:
            return chosen(name).is_null()
        return pl.lit(name not in given) & (fresh | _carries(name, "carried_stored"))

    carried = pl.concat_str(
        [pl.when(is_carried(name)).then(pl.lit(name)) for name in FUNDAMENTAL_COLUMNS],
        separator=",",
        ignore_nulls=True,
    )
    merged = matched.select(
        *_KEY, *map(chosen, FUNDAMENTAL_COLUMNS), "source", "run", carried=carried, fresh=fresh
    )
    others = stored.join(incoming, _KEY, "anti").with_columns(fresh=False)
    history = _carry_over(pl.concat([others, merged]).sort(_KEY))
    changed = history.filter(~(pl.col("fresh") & _is_unchanged()))
    changed = changed.join(stored, [*_KEY, *FUNDAMENTAL_COLUMNS], "anti", nulls_equal=True)
    tx.put(tables.FUNDAMENTALS, changed)
    overwritten = stored.join(changed.select(*_KEY, revised_by="run"), _KEY)
    tx.append(FUNDAMENTAL_REVISIONS, overwritten.filter(pl.col("revised_by") > pl.col("run")))
    disputed = matched.filter(
        settled, pl.any_horizontal(pl.col(name) != stored_value(name) for name in given)
    )
    return Recorded(changed.height, disputed.select(_KEY).sort(_KEY))


def forget_after(tx: Transaction, run: int) -> None:
    """Drop what later runs brought, also where earlier runs' rows carry it over."""
    if (later := tx.scan(tables.FUNDAMENTALS).filter(pl.col("run") > run).select(ID).collect()).height:
        earlier = (
            tx.read(FUNDAMENTAL_REVISIONS, later[ID]).filter(pl.col("revised_by") > run).drop("revised_by")
        )
        versions = pl.concat([tx.read(tables.FUNDAMENTALS, later[ID]), earlier])
        kept = versions.filter(pl.col("run") <= run).sort(_KEY)
        own = kept.with_columns(
            pl.when(~_carries(name)).then(name).alias(name) for name in FUNDAMENTAL_COLUMNS
        )
        tx.swap(tables.FUNDAMENTALS, later.unique(), _carry_over(own))


def _clean(rows: pl.DataFrame) -> pl.DataFrame:
    """Drop blank labels and figures that are not positive. A negative P/E would pass `pe < 15`."""
    return rows.with_columns(
        pl.col(LABELS).str.strip_chars().replace("", None),
        *(pl.when(pl.col(n).is_finite() & (pl.col(n) > 0)).then(n).alias(n) for n in FIGURES),
        *upcoming(pl.col("known")),
    )


def _carries(name: str, column: str = "carried") -> pl.Expr:
    return pl.col(column).str.contains(rf"\b{name}\b").fill_null(False)


def _carry_over(history: pl.DataFrame) -> pl.DataFrame:
    """Fill each carried field from the last row that states it, so the order of loading does not matter."""

    def last_stated(name: str) -> pl.Expr:
        stated = ~_carries(name) | pl.col(ID).is_first_distinct()
        return pl.when(stated).then(pl.int_range(pl.len())).forward_fill()

    filled = history.with_columns(pl.col(name).gather(last_stated(name)) for name in FUNDAMENTAL_COLUMNS)
    same_currency = pl.col("currency").eq_missing(pl.col("currency").gather(last_stated("market_value")))
    return filled.with_columns(*upcoming(pl.col("known")), pl.when(same_currency).then("market_value"))


def _is_unchanged() -> pl.Expr:
    def before(name: str) -> pl.Expr:
        value = pl.col(name).shift().over(ID)
        # An expected date that has simply passed is not a change.
        return pl.when(value >= pl.col("known")).then(value) if name in EVENTS else value

    return pl.all_horizontal(pl.col(name).eq_missing(before(name)) for name in FUNDAMENTAL_COLUMNS)


def _in_currency(snapshot: Snapshot, incoming: pl.DataFrame) -> pl.DataFrame:
    """Set each market value's currency, by default the listing's, in whole units such as GBP."""
    listed = snapshot.read(tables.INSTRUMENTS, columns=[ID, "currency"]).rename({"currency": "listed"})
    currency = pl.coalesce("currency", pl.when(pl.col("market_value").is_not_null()).then("listed"))
    whole = currency.replace({unit: whole for unit, (whole, _) in SUB_UNITS.items()})
    return incoming.join(listed, ID, maintain_order="left").with_columns(whole).drop("listed")
