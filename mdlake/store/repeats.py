"""Which ticks of a batch are stored already."""

from datetime import timedelta

import polars as pl

from mdlake.model.schemas import ID
from mdlake.model.ticks import TAPE
from mdlake.store.tables.ticks import TAPES
from mdlake.store.tick_files import TickSnapshot

# Two reports of one trade agree on its time to within this, so only files from around then are read.
# An id that comes back later is another trade: some venues number each day afresh.
_SAME_TRADE = timedelta(minutes=1)
_TRADE = [*TAPE, "trade_id"]
_LOOKS = [*TAPE, "ts", "price", "quantity", "snapshot"]


def by_id(stored: TickSnapshot, ticks: pl.DataFrame) -> pl.Series:
    """True for each of `ticks`, which are in trade order, whose id is stored or stands earlier in them."""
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


def by_count(stored: TickSnapshot, ticks: pl.DataFrame) -> pl.Series:
    """True for as many of each set of identical-looking ticks with no id as are stored."""
    unnamed = pl.col("trade_id").is_null()
    given = ticks.with_row_index("row").filter(unnamed).select("row", *_LOOKS)
    if given.is_empty():
        return _marked(ticks, given["row"])
    known = stored.near(given["ts"], timedelta(0)).filter(unnamed).group_by(_LOOKS).len().collect()
    met = given.join(known, _LOOKS, nulls_equal=True, maintain_order="left")
    return _marked(ticks, met.filter(pl.col("row").cum_count().over(_LOOKS) <= pl.col("len"))["row"])


def _marked(ticks: pl.DataFrame, rows: pl.Series) -> pl.Series:
    return pl.repeat(False, ticks.height, eager=True).scatter(rows.unique().sort(), True)
