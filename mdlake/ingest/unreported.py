"""Splits and factors that the lake knows and a provider does not list.

A provider may scale its past by such an action all the same. Its adapter could not undo that, so it is
undone here, where the stored values show that it happened.
"""

import polars as pl

from mdlake.ingest import factors
from mdlake.ingest.basis import IS_BRIDGE, rescale
from mdlake.ingest.delivery import Delivery
from mdlake.ingest.factors import IS_DIVIDEND
from mdlake.model.schemas import ID

_EXPECTED = pl.col("expected")


def restore_bars(
    incoming: pl.DataFrame, stored: pl.DataFrame, known: pl.DataFrame, delivery: Delivery
) -> pl.DataFrame:
    key = delivery.timeframe.key
    unlisted = _unlisted(known, incoming, delivery)
    if unlisted.is_empty():
        return incoming
    old = stored.select(ID, key, old="close")
    rows = _with_growth(incoming, unlisted).join(old, [ID, key], "left", maintain_order="left")
    # The measured ratio is exact where the action's value was typed in with a few digits.
    seen = (pl.col("old") / pl.col("close")).median().over(ID, "expected")
    scaled = _matches(seen)
    price, volume = (
        pl.when(scaled).then(seen).otherwise(1.0),
        pl.when(scaled).then(1 / pl.col("shares")).otherwise(1.0),
    )
    return rows.with_columns(rescale(price, volume)).select(incoming.columns)


def restore_dividends(stated: pl.DataFrame, known: pl.DataFrame, delivery: Delivery) -> pl.DataFrame:
    unlisted = _unlisted(known, stated, delivery)
    if unlisted.is_empty():
        return stated
    old = known.select(ID, "date", "kind", old="value")
    rows = _with_growth(stated, unlisted).join(old, [ID, "date", "kind"], "left", maintain_order="left")
    scaled = IS_DIVIDEND & _matches(pl.col("old") / pl.col("value"))
    return rows.with_columns(value=pl.when(scaled).then("old").otherwise("value")).select(stated.columns)


def _unlisted(known: pl.DataFrame, rows: pl.DataFrame, delivery: Delivery) -> pl.DataFrame:
    """The known splits and factors, after the first of `rows`, that the delivery leaves out."""
    capital = known.filter(~IS_DIVIDEND, ~IS_BRIDGE).join(
        delivery.actions.filter(~IS_DIVIDEND), [ID, "date"], "anti"
    )
    if capital.is_empty():
        return capital
    since = rows.group_by(ID).agg(since=pl.col("date").min())
    return capital.join(since, ID).filter(pl.col("date") > pl.col("since"))


def _with_growth(rows: pl.DataFrame, unlisted: pl.DataFrame) -> pl.DataFrame:
    days = rows.select(ID, "date", end=pl.date(9999, 12, 31))
    return rows.with_columns(
        expected=factors.between(days, unlisted, "forward_capital", "date", "end"),
        shares=factors.between(days, unlisted, "forward_split", "date", "end"),
    )


def _matches(ratio: pl.Expr) -> pl.Expr:
    return (ratio / _EXPECTED).log().abs() < _EXPECTED.log().abs() / 20
