"""Telling a user's own fills from a market's trades. They have much the same columns."""

import re
from datetime import timedelta

import polars as pl

from mdlake.model.errors import InputError
from mdlake.providers.files.columns import plain

# Plain column names, as in `columns`.
_SIDES = {"side", "action", "buysell", "bs", "direction", "transactiontype", "transcode", "type", "tradetype"}
_SIZES = {"quantity", "qty", "size", "amount", "shares", "units", "executed", "filled", "vol"}
_OF_AN_ACCOUNT = re.compile(r"(ib)?commission|commfee|fee(?!d)|account|pnl|reali[sz]ed|proceeds|costbasis")
# Even a thin market has more trades in a day, or else the file is a glimpse of a few minutes.
_FEWEST_A_DAY, _GLIMPSE = 100, timedelta(minutes=10)


def refuse_by_header(names: list[str]) -> None:
    """Refuse a table of prices and sizes that has a column which only an account's records have."""
    written = {plain(name): name for name in names}
    if not (_SIZES & written.keys() and any("price" in name for name in written)):
        return
    if own := [name for key, name in written.items() if _OF_AN_ACCOUNT.match(key)]:
        raise _refusal(f"it has a column {own[0]!r}", "remove that column")
    if (side := _side(names)) and written.keys() & {"shares", "units"}:
        raise _refusal(f"it lists shares by {side!r}", "name its columns time, taker_side, size and price")


def refuse_by_rows(names: list[str], ticks: pl.LazyFrame, has_times: bool, signed: bool) -> None:
    """Refuse buys and sells that are too sparse for a market. `signed` sizes mark sales by a minus."""
    side, ts = _side(names), pl.col("ts")
    if not side and not signed:
        return
    days = pl.struct("symbol", ts.dt.date()).n_unique()
    sparse = (pl.len() < _FEWEST_A_DAY * days) & (ts.max() - ts.min() > _GLIMPSE)
    remedy = f"rename the column {side!r} to taker_side" if side else "remove the rows with a negative size"
    if not has_times:
        raise _refusal("its buys and sells have no exact times", "give each trade its time")
    if ticks.select(sparse).collect().item():
        raise _refusal("it has only a few buys and sells a day", remedy)


def _side(names: list[str]) -> str | None:
    return next((name for name in names if plain(name) in _SIDES), None)


def _refusal(reason: str, remedy: str) -> InputError:
    return InputError(
        f"It looks like your own fills, since {reason}, and those would pass for the market's prices. Record "
        f"fills from Python, with `lake.publish(FillEvent(...))`. "
        f"If these are all of a market's trades, {remedy}."
    )
