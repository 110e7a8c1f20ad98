"""Read dated figures as they were known on each day, and say where one came from.

A per-share figure is stored in the shares of its filing. It is scaled here, by the splits that the lake knows
now, so it does not matter whether the filing or the split was loaded first.
"""

from collections.abc import Collection
from datetime import date, timedelta
from functools import lru_cache
from pathlib import Path
from typing import Any, cast

import polars as pl

from mdlake.catalog.types import types_of
from mdlake.model.metrics import (
    BALANCES,
    EARNINGS,
    FILED_NAMES,
    FLOWS,
    FOREIGN_FORMS,
    QUARTER,
    SPLIT,
    SPLIT_POWERS,
    STATEMENT_FIGURES,
    Reading,
)
from mdlake.model.schemas import ID
from mdlake.prices import segments
from mdlake.research.filed_splits import days_in_doubt, describe_splits, listed_splits, share_factors
from mdlake.store import tables
from mdlake.store.memo import memoized
from mdlake.store.snapshot import Snapshot
from mdlake.store.tables import METRICS
from mdlake.store.tables.catalog import INSTRUMENT_TYPES

_DAY, _MONTH = timedelta(days=1), timedelta(days=31)
_MANY = 500  # instruments
_NAME, _END, _BASIS = pl.col("name"), pl.col("period_end"), pl.col("share_basis")
_ALWAYS = [ID, "name", "period_end", "known", "usable", "expires", "value"]
_NEEDS = {"year_ago": ["year_ago"], "currency": ["currency"], "priced": ["currency", "form"]}


def read_figures(
    snapshot: Snapshot, rows: pl.DataFrame, readings: Collection[Reading], intraday: bool = False
) -> dict[Reading, pl.Series]:
    """Return each reading for `rows`, which have `instrument_id` and `date`.

    Share counts and per-share figures are in the shares of a day whose `forward_split` is 1.
    """
    names = {each.name for each in readings}
    columns = {*_ALWAYS, *(name for each in readings for name in _NEEDS.get(each.part, ()))}
    columns |= {"share_basis", "form"} if names & SPLIT_POWERS.keys() else set()
    days = rows.select(ID, "date")
    stored = _current(snapshot, days, names, sorted(columns))
    if intraday:  # the hour at which a figure came out is not stored
        stored = stored.with_columns(usable=pl.col("known") + _DAY)
    keys, found = segments.key(days, "date"), {}
    for name in names:
        own = stored.filter(name=name)
        parts = {each.part for each in readings if each.name == name}
        if name in SPLIT_POWERS or "priced" in parts:
            own = _for_the_listing(snapshot, own, SPLIT_POWERS.get(name, 0))
        after = pl.Series(segments.key(own, "usable").searchsorted(keys, "right"))
        # The first row is a blank, for the days before any figure.
        needed = own.select(
            pl.col(ID).alias("owner"),
            pl.col("expires").fill_null(date.max),
            *{"known" if part == "days_since" else part for part in parts},
        )
        latest = days.hstack(pl.concat([needed.clear(1), needed], rechunk=True)[after])
        holds = (pl.col("owner") == pl.col(ID)) & (pl.col("date") <= pl.col("expires"))
        if "days_since" in parts:
            since = (pl.col("date") - pl.col("known")).dt.total_days().cast(pl.Float64)
            latest = latest.with_columns(days_since=since)
        for values in latest.select(pl.when(holds).then(part).alias(part) for part in parts):
            found[Reading(name, values.name)] = values
    per_share = [each for each in found if each.name in SPLIT_POWERS]
    if per_share and len(doubted := days_in_doubt(snapshot, days)):
        found |= {each: found[each].clone().scatter(doubted, None) for each in per_share}
    return found


def _current(
    snapshot: Snapshot, days: pl.DataFrame, names: Collection[str], columns: list[str]
) -> pl.DataFrame:
    """Read the rows that may hold on these days."""
    if days.is_empty():
        return METRICS.empty()[columns]
    first, last = cast(date, days["date"].min()), cast(date, days["date"].max())
    ids, wanted = days[ID].unique(), (*sorted(names),)
    if len(ids) > _MANY and last - first < _MONTH and FILED_NAMES.issuperset(names):
        # A scan of the whole market reads the day before too, and is often run again.
        paths = tuple(map(snapshot.path, snapshot.parts(METRICS)))
        rows = _recent(paths, (first - _MONTH / 4).replace(day=1), wanted, tuple(columns)).lazy()
    else:
        rows = snapshot.scan(METRICS, ids).filter(_unexpired(first), _NAME.is_in(wanted)).select(columns)
    return _newest_periods(rows.filter(pl.col("usable") <= last).collect())


def _unexpired(day: date) -> pl.Expr:
    return pl.col("expires").is_null() | (pl.col("expires") >= day)


@lru_cache(4)
def _recent(
    paths: tuple[Path, ...], month: date, names: tuple[str, ...], columns: tuple[str, ...]
) -> pl.DataFrame:
    """Read all companies' figures that may hold in a month or the next two."""
    rows = pl.scan_parquet([*paths], glob=False, hive_partitioning=False) if paths else METRICS.empty().lazy()
    soon = pl.col("usable") <= month + 3 * _MONTH
    return rows.filter(_unexpired(month), soon, _NAME.is_in(names)).select(columns).collect()


def _newest_periods(rows: pl.DataFrame) -> pl.DataFrame:
    """Leave out the restatements of earlier periods."""
    # Number the figures of each instrument, so that one running maximum serves them all.
    end = pl.struct(ID, "name").rle_id().cast(pl.Int64) * 2**32 + _END.to_physical()
    return rows.filter(_END.is_null() | (end == end.cum_max()))


def _for_the_listing(snapshot: Snapshot, rows: pl.DataFrame, power: int) -> pl.DataFrame:
    """Put per-share figures in the listing's shares, and add the values that can be `priced` against it."""
    listings = _listings(snapshot)
    rows = rows.join(listings, ID, "left", maintain_order="left")
    other_shares = pl.col("is_receipt") | pl.col("form").is_in(FOREIGN_FORMS)
    if power:
        factor = share_factors(snapshot, rows) ** -float(power)
        rows = rows.with_columns(
            pl.when(~other_shares).then(pl.col(name) * factor).alias(name)
            for name in ("value", "year_ago")
            if name in rows
        )
    if "currency" not in rows:
        return rows
    same_currency = (pl.col("currency") == pl.col("quoted_in")) | (_NAME == "shares")
    return rows.with_columns(priced=pl.when(same_currency).then("value"))


@memoized(tables.INSTRUMENTS, INSTRUMENT_TYPES)
def _listings(snapshot: Snapshot) -> pl.DataFrame:
    listed = snapshot.read(tables.INSTRUMENTS, columns=[ID, "currency"]).join(types_of(snapshot), ID, "left")
    return listed.select(ID, quoted_in="currency", is_receipt=pl.col("type").eq_missing("adr"))


def describe_sources(
    snapshot: Snapshot, instrument: int, day: date, readings: Collection[Reading]
) -> tuple[list[str], list[str]]:
    """Say which filing or file each figure came from on a day, and what keeps any from being used."""
    stored = snapshot.read(METRICS, [instrument])
    listing = snapshot.read(tables.INSTRUMENTS, [instrument]).join(_listings(snapshot), ID).row(0, named=True)
    sources, obstacles, adjusted = list[str](), list[str](), list[str]()
    if any(each.name in SPLIT_POWERS for each in readings):
        adjusted, obstacles = describe_splits(snapshot, instrument, listing["symbol"], day)
    for name in sorted({each.name for each in readings}):
        own = stored.filter(name=name)
        usable = own.filter(pl.col("usable") <= day)
        if latest := _newest_periods(usable).tail(1).to_dicts():
            remarks = adjusted if name in SPLIT_POWERS else []
            if _obstacle(latest[0], listing, day, set()):
                remarks = ["which gives no value on this day"]
            sources.append(", ".join([f"{name}: {_source(latest[0])}", *remarks]))
            parts = {each.part for each in readings if each.name == name}
            if obstacle := _obstacle(latest[0], listing, day, parts):
                obstacles.append(f"`{name}` {obstacle}")
        elif own.height:
            obstacles.append(f"`{name}` is first known on {own['usable'][0]}.")
        elif stored["cik"].count() and name in STATEMENT_FIGURES:
            obstacles.append(f"`{name}` is in none of the company's filings.")
    return sources, obstacles


def _source(row: dict[str, Any]) -> str:
    if not row["cik"]:
        return f"known since {row['known']}, from {row['source']}"
    filing = f"the {row['form']} filed on {row['known']} ({row['filing']})"
    if row["name"] == EARNINGS:
        return filing
    span = "on" if row["name"] in BALANCES else "the quarter to" if QUARTER in row["name"] else "the year to"
    return f"{span} {row['period_end']}, from {filing}"


def _obstacle(row: dict[str, Any], listing: dict[str, Any], day: date, parts: set[str]) -> str | None:
    if row["value"] is None:
        return f"is unknown. {row['reason'] or 'Its cell was blank.'}"
    if row["expires"] and row["expires"] < day:
        return f"has been too old to use since {row['expires'] + _DAY}."
    if row["name"] in SPLIT_POWERS and (listing["is_receipt"] or row["form"] in FOREIGN_FORMS):
        return "is not used, because one share in the US may stand for several of a foreign company's own."
    is_priced = "priced" in parts and row["name"] != "shares"
    if is_priced and row["currency"] != listing["quoted_in"]:
        return f"is in {row['currency']}, so it is not compared with a price in {listing['quoted_in']}."
    if is_priced and row["value"] <= 0:
        return "is not above zero, so no price is divided by it."
    if "year_ago" in parts and (row["year_ago"] or 0) <= 0:
        return f"was {'unknown' if row['year_ago'] is None else 'not above zero'} a year before."
    return None


def last_quarters(snapshot: Snapshot, instrument: int, count: int) -> pl.DataFrame:
    """List a company's latest quarters as last restated, the oldest first, with `eps` in today's shares."""
    stored, names = snapshot.read(METRICS, [instrument]), [name + QUARTER for name in FLOWS]
    rows = stored.filter(_NAME.is_in(names))
    quarters = rows.filter(pl.col("value").is_not_null()).group_by("period_end")
    table = quarters.agg(filed=pl.min("known"), currency=pl.col("currency").sort_by("known").last())
    # The filings' own splits bring a figure to the newest filing's shares, and the lake's take it from there.
    newest = stored["share_basis"].max() or date.min
    later = (
        listed_splits(snapshot).filter(pl.col(ID) == instrument, pl.col("date") > newest)["value"].product()
    )
    since = [
        pl.when(_BASIS.lt(day)).then(ratio).otherwise(1.0)
        for day, ratio in stored.filter(name=SPLIT).select("known", "value").rows()
    ]
    for name in FLOWS:
        value = pl.col("value")
        for ratio in [*since, pl.lit(later)] if name in SPLIT_POWERS else ():
            value = value / ratio
        latest = rows.filter(name=name + QUARTER).unique("period_end", keep="last", maintain_order=True)
        table = table.join(latest.select("period_end", value.alias(name)), "period_end", "left")
    return table.sort("period_end").tail(count).select("period_end", "filed", *FLOWS, "currency")
