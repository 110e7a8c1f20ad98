"""Turn adjusted prices back into traded ones, so that no action is applied twice.

A bar that came in adjusted remembers its `basis` and `adjusted_to`, the day on which its file's prices
were true. The known actions between the two days are taken back out of it; when those actions change,
the old ones are put in again first.
"""

import math

import polars as pl

from mdlake.model.enums import Basis
from mdlake.model.schemas import ID, PRICES
from mdlake.prices import factors
from mdlake.prices.factors import IS_DIVIDEND, IS_SPLIT
from mdlake.prices.ordering import in_order

# The `source` of a splice, which is a factor that joins two scales. No file's prices include one.
SPLICE = "overlap"
IS_SPLICE = pl.col("source") == SPLICE
CAME_ADJUSTED = pl.col("adjusted_to").is_not_null()
_FILE = [ID, "adjusted_to"]
_TOTAL = pl.col("basis") == Basis.TOTAL.value
# A smaller split cannot be told from a day's move.
MEASURABLE = math.log(1.2)


def rescale(price: pl.Expr | pl.Series, volume: pl.Expr | pl.Series) -> list[pl.Expr]:
    return [pl.col(PRICES) * price, pl.col("volume") * volume]


def as_traded(bars: pl.DataFrame, actions: pl.DataFrame, *, measure: bool) -> pl.DataFrame:
    """Take `actions` out of adjusted bars. With `measure`, skip the splits that the prices still show."""
    if actions.is_empty() or not bars["adjusted_to"].is_not_null().any():
        return bars
    applied = actions = actions.filter(~IS_SPLICE)
    if measure:
        shown = shown_splits(actions.filter(IS_SPLIT), bars.filter(CAME_ADJUSTED))
        applied = actions.join(shown.filter("shown", "measurable"), [ID, "date", "kind"], "anti")
    price, shares = (_since(bars, applied, name) for name in ("forward_capital", "forward_split"))
    bars = bars.with_columns(rescale(price, 1 / shares))
    return bars.with_columns(pl.col(PRICES) * _dividend_undoing(bars, actions))


def restate(bars: pl.DataFrame, old: pl.DataFrame, new: pl.DataFrame) -> pl.DataFrame:
    """Recompute stored bars after their instrument's actions have changed from `old` to `new`."""
    if not bars["adjusted_to"].is_not_null().any():
        return bars
    every, capital, shares = (
        _since(bars, old, name) for name in ("forward", "forward_capital", "forward_split")
    )
    price = pl.when(_TOTAL).then(every).otherwise(capital)
    return as_traded(bars.with_columns(rescale(1 / price, shares)), new, measure=True)


def dividends_as_traded(actions: pl.DataFrame, old: pl.DataFrame, new: pl.DataFrame) -> pl.DataFrame:
    """Move dividends from the `old` splits to the `new`. An adjusted file's are per share of its last day."""
    if not actions["adjusted_to"].is_not_null().any():
        return actions
    growth = _since(actions, new, "forward_capital") / _since(actions, old, "forward_capital")
    return actions.with_columns(pl.col("value") * growth)


def shown_splits(splits: pl.DataFrame, bars: pl.DataFrame) -> pl.DataFrame:
    """Add whether the prices show each split. `shown` is null unless there is a bar on both sides."""
    around = splits.join_asof(
        bars.select(ID, "date", before="close"),
        on="date",
        by=ID,
        allow_exact_matches=False,
        check_sortedness=False,
    ).join_asof(
        bars.select(ID, "date", after="close"), on="date", by=ID, strategy="forward", check_sortedness=False
    )
    seen, expected = (pl.col("after") / pl.col("before")).log(), pl.col("step").log()
    return around.with_columns(
        shown=(seen - expected).abs() < seen.abs(), measurable=expected.abs() >= MEASURABLE
    ).drop("before", "after")


def _since(rows: pl.DataFrame, actions: pl.DataFrame, name: str) -> pl.Series:
    days = rows.select(ID, "date", until=pl.max_horizontal("date", "adjusted_to"))
    return factors.between(days, actions.filter(~IS_SPLICE), name, "date", "until")


def _dividend_undoing(bars: pl.DataFrame, actions: pl.DataFrame) -> pl.Series | float:
    """Compute what to multiply fully adjusted prices by, once their splits are taken out.

    Undoing a dividend D, whose adjusted previous close is A, raises the multiplier by exactly D / A.
    """
    total = bars.filter(_TOTAL, CAME_ADJUSTED)
    if total.is_empty():
        return 1.0
    files = total.group_by(_FILE).agg(last=pl.col("date").max())
    dividends = (
        actions.filter(IS_DIVIDEND)
        .select(ID, "date", "value", "step")
        .join(files, ID)
        .filter(pl.col("date") <= pl.col("adjusted_to"))
    )
    paid = factors.previous_closes(in_order(dividends, [ID, "date"]), total, actions)
    # For a dividend after these bars, a step derived from the true previous close is better than theirs.
    # Where it is not known yet, that close may be among the later bars of another source.
    traded = factors.previous_closes(paid, bars.filter(~(_TOTAL & CAME_ADJUSTED)), actions)
    from_later_bars = traded.select(
        pl.when(pl.col("step") == 1, pl.col("closed") > pl.col("last"), pl.col("previous") > pl.col("value"))
        .then(1 - pl.col("value") / pl.col("previous"))
        .otherwise("step")
    )
    paid = paid.with_columns(step=from_later_bars.to_series())
    settled = (pl.col("date") > pl.col("last")) & (pl.col("step") < 1)
    rise = pl.when(~settled).then(pl.col("value") / pl.col("previous")).fill_null(0.0)
    growth = pl.when(settled).then(1 / pl.col("step")).otherwise(1.0)
    undoing = paid.select(*_FILE, "date", undo=(growth.product() + rise.cum_sum(reverse=True)).over(_FILE))
    found = bars.select(*_FILE, "date", "basis").join_asof(
        undoing, on="date", by=_FILE, strategy="forward", allow_exact_matches=False, check_sortedness=False
    )
    return found.select(pl.when(_TOTAL).then("undo").fill_null(1.0)).to_series()
