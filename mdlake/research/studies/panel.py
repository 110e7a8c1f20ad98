"""Adjusted daily closes of several instruments on the days that they share. Nothing is filled in."""

from dataclasses import dataclass
from datetime import date
from typing import cast

import polars as pl

from mdlake.ingest.faults import Flag
from mdlake.model.errors import UsageError
from mdlake.model.markets import LONGEST_CLOSURE
from mdlake.model.schemas import ID
from mdlake.model.timeframes import Timeframe
from mdlake.research.scan_days import last_days
from mdlake.research.studies.population import memberships, some, with_daily_bars
from mdlake.store import tables
from mdlake.store.snapshot import Snapshot

MOST_SYMBOLS = 1_000
FEWEST_BARS, MOST_BARS = 30, 5_000


@dataclass(frozen=True)
class Panel:
    closes: pl.DataFrame  # `date`, then a column for each symbol, adjusted to the last day
    left_out: list[str]
    warnings: list[str]

    @property
    def symbols(self) -> list[str]:
        return self.closes.columns[1:]


def read_panel(
    snapshot: Snapshot, ids: list[int] | None, universe: str | None, on: date | None, bars: int
) -> Panel:
    """Named instruments keep the days that all of them have. A universe keeps the days that most of each
    market has, and leaves out the members that lack one."""
    if not isinstance(bars, int) or not FEWEST_BARS <= bars <= MOST_BARS:
        raise UsageError(f"Use from {FEWEST_BARS} to {MOST_BARS:,} bars, not {bars!r}.")
    chosen, end = _chosen(snapshot, ids, universe, on)
    start = date.fromordinal(max(end.toordinal() - 2 * bars - 30, 1))
    # A market whose bars ended long ago would leave the others no day to share.
    current = chosen if ids else chosen.filter(pl.col("last").max().over("market") >= end - LONGEST_CLOSURE)
    rows = (
        snapshot.scan(tables.bars(Timeframe.D1), current[ID], start, end)
        .select(ID, "date", "close", "forward", jump=~Flag.LARGE_MOVE.is_absent)
        .join(current.lazy().select(ID, "symbol", "market", peers=pl.len().over("market")), ID)
        .collect()
    )
    needed = pl.col("peers").first() * (1 if ids else 0.5)
    markets = rows.group_by("date", "market").agg(full=(pl.len() > needed) | (pl.len() == pl.first("peers")))
    shared = markets.group_by("date").agg(pl.sum("full")).filter(full=current["market"].n_unique())
    days = shared["date"].sort().tail(bars)
    if len(days) < FEWEST_BARS:
        raise UsageError(
            f"{some(chosen['symbol'].to_list())} share {len(days)} daily bars up to {end}, and "
            f"{FEWEST_BARS} are needed. Load more history, or leave out the symbols that have little."
        )
    rows = rows.filter(pl.col("date").is_in(days.implode())).sort(ID, "date")
    rows = rows.filter((pl.len() == len(days)).over(ID), (pl.col("close").n_unique() > 1).over(ID))
    rows = rows.with_columns(pl.col("close") * pl.col("forward") / pl.col("forward").last().over(ID))
    closes = {cast(str, symbol): each["close"] for (symbol,), each in rows.group_by("symbol")}
    kept = {symbol: closes[symbol] for symbol in chosen["symbol"] if symbol in closes}
    left_out = [symbol for symbol in chosen["symbol"] if symbol not in closes]
    warnings = _warnings(rows, left_out, len(days), bars)
    if len(kept) < 2:
        raise UsageError(" ".join(["Fewer than two symbols can be compared.", *warnings]))
    return Panel(pl.DataFrame({"date": days, **kept}), left_out, warnings)


def _chosen(
    snapshot: Snapshot, ids: list[int] | None, universe: str | None, on: date | None
) -> tuple[pl.DataFrame, date]:
    if ids is not None and universe is not None:
        raise UsageError("Name symbols or a universe, not both.")
    found = with_daily_bars(snapshot, ids)
    if ids is None:
        found = found.join(memberships(snapshot, universe), ID).sort("symbol")
        newest = cast(date, found["last"].max() or date.max)
        end = min(on, newest) if on else max(last_days(found.unique(ID)).values(), default=newest)
        day = pl.lit(end)
        listed = (pl.col("first") <= day) & (pl.col("delisted") > day).fill_null(True)
        found = found.filter(day.is_between("joined", "left"), listed).unique(ID, maintain_order=True)
    else:
        if bare := snapshot.read(tables.INSTRUMENTS, set(ids) - set(found[ID]))["symbol"].to_list():
            raise UsageError(f"There are no daily bars for {some(bare)}. Load some with `mdlake refresh`.")
        found = found.sort(pl.col(ID).replace_strict(ids, range(len(ids)), return_dtype=pl.Int64))
        end = min([on or date.max, *found["last"]])
    if found.height < 2:
        raise UsageError("This takes at least two different symbols with daily bars by that day.")
    if found.height > MOST_SYMBOLS:
        raise UsageError(
            f"These are {found.height:,} symbols, and the limit is {MOST_SYMBOLS:,}. "
            "Name some, or choose a smaller --universe."
        )
    return found, end


def _warnings(rows: pl.DataFrame, left_out: list[str], days: int, wanted: int) -> list[str]:
    warnings = []
    if left_out:
        warnings.append(f"Left out for missing a day, or for never moving: {some(left_out)}.")
    if days < wanted:
        warnings.append(f"Only {days:,} of the {wanted:,} bars asked for are shared.")
    if len(markets := rows["market"].unique().sort()) > 1:
        warnings.append(
            f"Closes are matched by date, though {some(markets.to_list())} may close at different hours. "
            "Each price stays in its own currency."
        )
    if jumps := rows.filter("jump")["symbol"].unique().sort().to_list():
        warnings.append(f"A large move that no action explains lies in these bars of {some(jumps)}.")
    return warnings
