"""The columns of ticks, and of the spans of time in which trades are known to be complete or missing."""

from datetime import timedelta

import polars as pl

from mdlake.model.schemas import ID, INSTANT, Columns

TICKS: Columns = {
    ID: pl.Int32(),
    "ts": INSTANT,  # the exchange's time
    "received": INSTANT,  # null for a trade from a file that does not say
    "price": pl.Float64(),
    "quantity": pl.Float64(),
    "side": pl.String(),  # the taker's: "buy", "sell" or null
    "trade_id": pl.String(),
    "venue": pl.String(),
    "snapshot": pl.Boolean(),  # a price seen at a moment, not a trade
    "bid": pl.Float64(),
    "bid_size": pl.Float64(),
    "ask": pl.Float64(),
    "ask_size": pl.Float64(),
    "depth": pl.String(),  # the book's top levels, as JSON
}

TAPE = [ID, "venue"]  # one instrument's trades at one venue

# A span of time on one tape, with both ends included.
SPANS: Columns = {ID: pl.Int32(), "venue": pl.String(), "first": INSTANT, "last": INSTANT}

# Trades are missing between the ids. `state` is "open", "filled" or "lost".
HOLES: Columns = {**SPANS, "after_id": pl.String(), "before_id": pl.String(), "state": pl.String()}


def id_order(column: str = "trade_id") -> list[pl.Expr]:
    """Give sort keys that put 9 before 10, and still order ids that are not numbers."""
    return [pl.col(column).str.len_bytes(), pl.col(column)]


def in_trade_order(ticks: pl.DataFrame) -> pl.DataFrame:
    """Sort ticks by instrument, time and id. Ticks with no id keep their given order."""
    return ticks.sort(ID, "ts", *id_order(), maintain_order=True)


def joined(spans: pl.DataFrame, by: list[str], within: timedelta = timedelta(0)) -> pl.DataFrame:
    """Join the spans that overlap, or that lie `within` this distance of each other."""
    apart = pl.col("first") > pl.col("last").cum_max().shift().over(by) + within
    return (
        spans.sort(*by, "first")
        .with_columns(_run=apart.fill_null(True).cum_sum())
        .group_by(*by, "_run", maintain_order=True)
        .agg(pl.col("first").min(), pl.col("last").max())
        .drop("_run")
    )
