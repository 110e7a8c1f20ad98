"""Compare the splits that filings show with the lake's, so that figures and prices count the same shares.

A filing shows a split's ratio, and that it came `after` the previous filing's day and `by` its own. Then:

1. The lake has the split. A figure is scaled by the splits since its filing.
2. The lake lacks it, but its prices came from a file and run through those days without a jump. So they are
   adjusted for it, and the earlier figures are scaled to match. The ex-date is not needed.
3. Otherwise the split is missing, and there are no per-share figures on the days that it may affect.
"""

from collections.abc import Iterable
from datetime import date, timedelta
from typing import Any

import polars as pl

from mdlake.model.metrics import SPLIT
from mdlake.model.schemas import ID
from mdlake.model.text import name_some
from mdlake.model.timeframes import Timeframe
from mdlake.prices import factors
from mdlake.store import tables
from mdlake.store.memo import memoized
from mdlake.store.snapshot import Snapshot
from mdlake.store.tables import METRICS

_DAY = timedelta(days=1)
_EARLY_OR_LATE = timedelta(days=45)  # a filing may show a split this long before or after its ex-date
_SAME_RATIO = 0.03
_SMALLEST_MISSED = 1.04
_DAILY = tables.bars(Timeframe.D1)
_RATIO, _AFTER, _BY = pl.col("ratio"), pl.col("after"), pl.col("by")


def share_factors(snapshot: Snapshot, figures: pl.DataFrame) -> pl.Series:
    """Return how many shares of each row's `share_basis` make one of a day whose `forward_split` is 1."""
    rows = figures.select(ID, "share_basis")
    moved = rows.join(_moved_bases(snapshot), [ID, "share_basis"], "left", maintain_order="left")
    bases = moved.select(ID, date=pl.coalesce("moved_to", "share_basis"))
    listed = factors.forward(bases, listed_splits(snapshot), "forward_split")["forward_split"]
    later = (
        rows.unique().join(_unlisted(snapshot).filter("in_prices"), ID).filter(pl.col("share_basis") < _BY)
    )
    ratios = later.group_by(rows.columns).agg(_RATIO.product())
    return listed / rows.join(ratios, rows.columns, "left", maintain_order="left")["ratio"].fill_null(1)


@memoized(tables.ACTIONS)
def listed_splits(snapshot: Snapshot) -> pl.DataFrame:
    return snapshot.scan(tables.ACTIONS).filter(factors.IS_SPLIT).collect()


@memoized(METRICS, tables.ACTIONS)
def _shown(snapshot: Snapshot) -> pl.DataFrame:
    """List the splits that filings show, with the `growth` that the lake's splits give for the same days.

    `ex_date` is the lake's date for the split, if that is outside those days.
    """
    shown = (
        snapshot.scan(METRICS).filter(name=SPLIT).select(ID, ratio="value", after="share_basis", by="known")
    )
    rows, splits = shown.collect().with_row_index("row"), listed_splits(snapshot)

    def is_same(ratio: pl.Expr) -> pl.Expr:
        return (ratio / _RATIO - 1).abs() < _SAME_RATIO

    rows = rows.with_columns(growth=factors.between(rows, splits, "forward_split", "after", "by"))
    near = pl.col("date").is_between(_AFTER - _EARLY_OR_LATE, _BY + _EARLY_OR_LATE)
    nearby = rows.filter(~is_same(pl.col("growth"))).join(splits, ID).filter(near, is_same(pl.col("value")))
    return rows.join(nearby.select("row", ex_date="date").unique("row"), "row", "left", maintain_order="left")


def _moved_bases(snapshot: Snapshot) -> pl.DataFrame:
    """Find the filings that count in the shares of another day, because a split was near."""
    splits, ex_date = _shown(snapshot), pl.col("ex_date")
    early = splits.filter(ex_date > _BY).select(ID, share_basis="by", moved_to=ex_date)
    late = splits.filter(ex_date <= _AFTER).select(ID, share_basis="after", moved_to=ex_date - _DAY)
    return pl.concat([early, late]).unique([ID, "share_basis"])


@memoized(METRICS, tables.ACTIONS, tables.SERIES, _DAILY)
def _unlisted(snapshot: Snapshot) -> pl.DataFrame:
    """List the splits that the lake lacks and that bear on its prices, `since` a day and up to the day `by`.

    Prices that came from an adjusted file are affected from their first day. Others are only until a filing
    has shown the split. `in_prices` tells whether they are surely adjusted for it.
    """
    lacking = _shown(snapshot).filter(
        pl.col("ex_date").is_null(), _size(_RATIO / pl.col("growth")) > _SMALLEST_MISSED
    )
    is_intraday = pl.col("timeframe").is_in([each.value for each in Timeframe if each.intraday])
    series = snapshot.read(tables.SERIES, lacking[ID]).group_by(ID)
    prices = series.agg(
        pl.min("first"), pl.max("last", "adjusted_to"), intraday=pl.col("first").filter(is_intraday).min()
    )
    rows = lacking.join(prices, ID).with_columns(
        since=pl.when(pl.col("adjusted_to") > _AFTER).then(date.min).otherwise(_AFTER + _DAY)
    )
    rows = rows.filter(pl.col("first") <= _BY, pl.col("since") <= pl.col("last"))
    likely = rows.filter(
        pl.col("adjusted_to") >= _BY + _EARLY_OR_LATE,
        pl.col("intraday").fill_null(date.max) > _BY,
        pl.col("growth") == 1,
        # The exchange of shares in a merger looks like a split too, but its ratio is seldom a round one.
        (_size(_RATIO) * 4).round(6) % 1 == 0,
    )
    adjusted = likely["row"].filter(~likely["row"].is_in(_with_a_jump(snapshot, likely).implode()))
    return rows.with_columns(in_prices=pl.col("row").is_in(adjusted.implode())).sort(ID, "by")


def _with_a_jump(snapshot: Snapshot, splits: pl.DataFrame) -> pl.Series:
    """Find the splits that the prices may show. Two files that were joined show one on an earlier day."""
    bars = snapshot.read(_DAILY, splits[ID].unique(), columns=[ID, "date", "close"])
    bars = factors.forward(bars, listed_splits(snapshot), "forward_split")
    close = pl.col("close") * pl.col("forward_split")
    falls = bars.select(ID, "date", fall=pl.when(pl.col(ID).diff() == 0).then(close.shift() / close))
    pairs = falls.filter(_size(pl.col("fall")) > _SMALLEST_MISSED).join(splits, ID)
    is_like_it = pl.col("fall").log() / _RATIO.log() > 0.5
    return pairs.filter(is_like_it, pl.col("date") <= _BY + _EARLY_OR_LATE)["row"]


def _size(ratio: pl.Expr) -> pl.Expr:
    return pl.max_horizontal(ratio, 1 / ratio)


def days_in_doubt(snapshot: Snapshot, days: pl.DataFrame) -> pl.Series:
    """Return the positions of the days whose prices may count other shares than the filings do."""
    missing = _unlisted(snapshot).filter(in_prices=False).select(ID, "since", "by")
    affected = days.with_row_index("at").join(missing, ID)
    return affected.filter(pl.col("date").is_between("since", "by"))["at"].unique().sort()


def missing_split_notes(snapshot: Snapshot, ids: Iterable[int], end: date = date.max) -> list[str]:
    """Write a note on the instruments whose filings show a split that is missing."""
    missing = _unlisted(snapshot).filter(pl.col(ID).is_in(list(ids)), pl.col("since") <= end, in_prices=False)
    named = missing.join(snapshot.read(tables.INSTRUMENTS, columns=[ID, "symbol"]), ID).sort("symbol", "by")
    if named.is_empty():
        return []
    others = named["symbol"].unique(maintain_order=True)[1:]
    also = (
        f" The same goes for {name_some(others)}; `mdlake explain` gives each one's." if len(others) else ""
    )
    return [_describe_missing(named.row(0, named=True)) + also]


def describe_splits(
    snapshot: Snapshot, instrument: int, symbol: str, day: date
) -> tuple[list[str], list[str]]:
    """Describe the unlisted splits that a day's price is adjusted for, and those that are missing."""
    splits = _unlisted(snapshot).filter(pl.col(ID) == instrument, pl.lit(day).is_between("since", "by"))
    adjusted = [
        f"adjusted, like the prices, for the split of {ratio:.6g} for 1 between {after} and {by}"
        for ratio, after, by in splits.filter("in_prices").select("ratio", "after", "by").rows()
    ]
    missing = splits.filter(in_prices=False).with_columns(symbol=pl.lit(symbol))
    return adjusted, [*map(_describe_missing, missing.to_dicts())]


def _describe_missing(split: dict[str, Any]) -> str:
    days = f"up to {split['by']}" if split["since"] == date.min else f"from {split['since']} to {split['by']}"
    symbol, ratio = split["symbol"], f"{split['ratio']:.6g}"
    return (
        f"{symbol}'s filings show a split of {ratio} for 1 between {split['after']} and {split['by']}, which "
        f"the lake lacks. So {days} the filings give no `eps`, `shares`, market value or price ratios. "
        f"Add it with `mdlake fix {symbol} --on EX_DATE --split {ratio}`."
    )
