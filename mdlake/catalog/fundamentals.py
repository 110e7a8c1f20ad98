"""The history of company facts: a row for each day on which something new became known."""

from dataclasses import dataclass
from datetime import date

import polars as pl

from mdlake.model.fundamentals import EVENTS, FACTS, FIGURES, LABELS, SUB_UNITS
from mdlake.model.schemas import ID
from mdlake.store import tables
from mdlake.store.snapshot import Snapshot
from mdlake.store.tables.fundamentals import FUNDAMENTAL_REVISIONS
from mdlake.store.transaction import Transaction

_KEY = [ID, "known"]


@dataclass(frozen=True)
class Recorded:
    written: int
    disputed: pl.DataFrame  # `instrument_id` and `known` of rows that contradict a stored past day


def known_on(snapshot: Snapshot, ids: list[int] | None, day: date | None) -> pl.DataFrame:
    """Each instrument's newest row, or its last up to `day`."""
    rows = snapshot.read(tables.FUNDAMENTALS, ids).filter(pl.col("known") <= (day or date.max))
    return rows.sort(_KEY).unique(ID, keep="last", maintain_order=True)


def upcoming(day: pl.Expr | date) -> list[pl.Expr]:
    """The event columns without the dates that lie before `day`."""
    return [pl.when(pl.col(name) >= day).then(name).alias(name) for name in EVENTS]


def record(tx: Transaction, told: pl.DataFrame, settled_before: date = date.min) -> Recorded:
    """Store rows of `instrument_id, known, source, run` and some facts, where they say something new.

    A fact that `told` has no column for carries over from the row before, and so does a blank label.
    On a day before `settled_before`, stored facts stay as they are and only blanks are filled.
    """
    if told.is_empty():
        return Recorded(0, told.select(_KEY))
    given = [name for name in FACTS if name in told.columns]
    stored = tx.read(tables.FUNDAMENTALS, told[ID])
    told = _in_currency(tx, _tidy(tables.FUNDAMENTALS.conform(told))).unique(_KEY, keep="last")
    met = told.join(stored.with_columns(met=True), _KEY, "left", suffix="_held")
    fresh, settled = pl.col("met").is_null(), pl.col("known") < settled_before

    def held(name: str) -> pl.Expr:
        return pl.when(~_carries(name, "carried_held")).then(f"{name}_held")

    def chosen(name: str) -> pl.Expr:
        latest = pl.col(name) if name in given and name not in LABELS else pl.coalesce(name, held(name))
        return pl.when(settled).then(pl.coalesce(held(name), name)).otherwise(latest).alias(name)

    def unspoken(name: str) -> pl.Expr:
        if name in LABELS:
            return chosen(name).is_null()
        return pl.lit(name not in given) & (fresh | _carries(name, "carried_held"))

    carried = pl.concat_str(
        [pl.when(unspoken(name)).then(pl.lit(name)) for name in FACTS], separator=",", ignore_nulls=True
    )
    merged = met.select(*_KEY, *map(chosen, FACTS), "source", "run", carried=carried, fresh=fresh)
    others = stored.join(told, _KEY, "anti").with_columns(fresh=False)
    history = _carry_over(pl.concat([others, merged]).sort(_KEY))
    news = history.filter(~(pl.col("fresh") & _says_nothing_new()))
    news = news.join(stored, [*_KEY, *FACTS], "anti", nulls_equal=True)
    tx.put(tables.FUNDAMENTALS, news)
    overwritten = stored.join(news.select(*_KEY, revised_by="run"), _KEY)
    tx.append(FUNDAMENTAL_REVISIONS, overwritten.filter(pl.col("revised_by") > pl.col("run")))
    disputed = met.filter(settled, pl.any_horizontal(pl.col(name) != held(name) for name in given))
    return Recorded(news.height, disputed.select(_KEY).sort(_KEY))


def forget_after(tx: Transaction, run: int) -> None:
    """Drop what later runs brought, also where earlier runs' rows carry it over."""
    if (later := tx.scan(tables.FUNDAMENTALS).filter(pl.col("run") > run).select(ID).collect()).height:
        earlier = (
            tx.read(FUNDAMENTAL_REVISIONS, later[ID]).filter(pl.col("revised_by") > run).drop("revised_by")
        )
        versions = pl.concat([tx.read(tables.FUNDAMENTALS, later[ID]), earlier])
        kept = versions.filter(pl.col("run") <= run).sort(_KEY)
        own = kept.with_columns(pl.when(~_carries(name)).then(name).alias(name) for name in FACTS)
        tx.swap(tables.FUNDAMENTALS, later.unique(), _carry_over(own))


def _tidy(rows: pl.DataFrame) -> pl.DataFrame:
    """A ratio of a loss is undefined: kept negative, it would pass for cheap in `pe < 15`."""
    return rows.with_columns(
        pl.col(LABELS).str.strip_chars().replace("", None),
        *(pl.when(pl.col(n).is_finite() & (pl.col(n) > 0)).then(n).alias(n) for n in FIGURES),
        *upcoming(pl.col("known")),
    )


def _carries(name: str, column: str = "carried") -> pl.Expr:
    return pl.col(column).str.contains(rf"\b{name}\b").fill_null(False)


def _carry_over(history: pl.DataFrame) -> pl.DataFrame:
    """Later rows follow too when an earlier one arrives, so the order of loading does not matter."""

    def last_stated(name: str) -> pl.Expr:
        stated = ~_carries(name) | pl.col(ID).is_first_distinct()
        return pl.when(stated).then(pl.int_range(pl.len())).forward_fill()

    filled = history.with_columns(pl.col(name).gather(last_stated(name)) for name in FACTS)
    same_currency = pl.col("currency").eq_missing(pl.col("currency").gather(last_stated("market_value")))
    return filled.with_columns(*upcoming(pl.col("known")), pl.when(same_currency).then("market_value"))


def _says_nothing_new() -> pl.Expr:
    def before(name: str) -> pl.Expr:
        value = pl.col(name).shift().over(ID)
        # That an expected day has passed is no news.
        return pl.when(value >= pl.col("known")).then(value) if name in EVENTS else value

    return pl.all_horizontal(pl.col(name).eq_missing(before(name)) for name in FACTS)


def _in_currency(snapshot: Snapshot, told: pl.DataFrame) -> pl.DataFrame:
    """A market value is in whole units: of the listing's currency, if it comes with none."""
    listed = snapshot.read(tables.INSTRUMENTS, columns=[ID, "currency"]).rename({"currency": "listed"})
    currency = pl.coalesce("currency", pl.when(pl.col("market_value").is_not_null()).then("listed"))
    whole = currency.replace({unit: whole for unit, (whole, _) in SUB_UNITS.items()})
    return told.join(listed, ID, maintain_order="left").with_columns(whole).drop("listed")
