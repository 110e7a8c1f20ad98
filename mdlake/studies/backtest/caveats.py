"""The warnings that apply only to a portfolio."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from mdlake.model.text import counted, name_some
from mdlake.studies.backtest.trial import Simulated

_LARGE_SHARE_OF_VOLUME = 0.05
_LATE = 0.2  # of the whole span


def portfolio_caveats(run: Simulated, fills: pl.DataFrame) -> Iterator[str]:
    records, top = run.records, run.portfolio.top
    if run.equity[-1] <= 0:
        yield f"The portfolio had lost everything by {run.dates[-1]}, so the backtest ends there."
    if fills.is_empty():
        return
    first, start = fills["date"][0], run.dates[0]
    if first - start > _LATE * (run.dates[-1] - start) and len(run.dates) > run.sessions_a_year:
        yield (
            f"Nothing was traded until {first}, and the time in cash before that lowers the yearly figures. "
            "To leave it out, give a later --start."
        )
    decisions = slice(max(records.plan.decision[records.plan.first_day], 0), None)
    if not run.rules.rank and (crowded := int((run.picks.counts[decisions] > top).sum())):
        yield (
            f"There were more hits than places on {counted(crowded, 'day')}, and the first symbols in the "
            "alphabet were taken. Give a --rank to choose among them."
        )
    if not (run.portfolio.rebalance or run.portfolio.hold or records.rules.can_end_early):
        yield (
            "No rule closes a position, so the first hits are held to the end. Give --rebalance, --exit, "
            "--stop, --target or --hold."
        )
    if run.missed:
        yield f"{counted(run.missed, 'order')} to enter found no open to trade at, or no cash, and lapsed."

    log, grid = records.log, records.grid
    cells = grid.cells(log["row"], log["day"])
    with np.errstate(all="ignore"):
        shares = np.abs(log["shares"] * log["price"]) / grid.traded_value[cells]
    fills, part = fills.with_columns(share=shares), pl.col("share")
    # A volume that is always zero is what many sources give when they have none, as for currencies.
    if (untraded := fills.filter(part.is_infinite(), part.is_finite().any().over("symbol"))).height:
        names = [f"{name} on {day}" for name, day in untraded["symbol", "date"].rows()]
        yield (
            f"{untraded.height:,} of {fills.height:,} orders were filled on a day with no volume, when "
            f"nobody may have been able to trade: {name_some(names, 3)}."
        )
    large = fills.filter(part.is_finite(), part > _LARGE_SHARE_OF_VOLUME)
    if large.height:
        worst = large.sort("share", descending=True).unique("symbol", keep="first", maintain_order=True)
        names = [
            f"{name} {share:.0%} on {day}" for name, share, day in worst["symbol", "share", "date"].rows()
        ]
        yield (
            f"{large.height:,} of {fills.height:,} orders were over {_LARGE_SHARE_OF_VOLUME:.0%} of their "
            f"day's volume, and would have moved the price: {name_some(names, 3)}. Add `liquid()` to the "
            "entry, or use less --cash."
        )
    if records.rules.short:
        yield (
            "Short sales pay the dividends but no borrowing fee, and every instrument is taken to be "
            "lendable."
        )
