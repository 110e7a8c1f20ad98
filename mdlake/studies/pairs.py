"""Find how instruments move together: cointegrated pairs, and correlations.

`read_panel` reads their closes, and `find_pairs` or `correlate` compares them.
"""

from dataclasses import dataclass
from datetime import date
from typing import cast

import numpy as np
import polars as pl

from mdlake.model.drawable import Drawable
from mdlake.model.errors import UsageError
from mdlake.model.faults import Flag
from mdlake.model.markets import LONGEST_CLOSURE
from mdlake.model.schemas import ID
from mdlake.model.text import name_some
from mdlake.model.timeframes import Timeframe
from mdlake.research.scan_days import last_days
from mdlake.store import tables
from mdlake.store.snapshot import Snapshot
from mdlake.studies.cointegration import engle_granger
from mdlake.studies.population import memberships, with_daily_bars

MOST_SYMBOLS = 1_000
FEWEST_BARS, MOST_BARS = 30, 5_000


@dataclass(frozen=True)
class Panel:
    """Adjusted daily closes on the days that the instruments share. Nothing is filled in."""

    closes: pl.DataFrame  # `date`, then a column for each symbol, adjusted to the last day
    left_out: list[str]
    warnings: list[str]

    @property
    def symbols(self) -> list[str]:
        return self.closes.columns[1:]


@dataclass(frozen=True)
class Pairs(Drawable):
    # a, b, hedge_ratio, statistic, p_value, q_value, lags, half_life, z_score; the strongest first
    table: pl.DataFrame
    panel: Panel
    logs: bool

    @property
    def tested(self) -> int:
        return self.table["p_value"].count()

    def spread(self, a: str, b: str) -> pl.DataFrame:
        """Return `date, spread, z_score` for `a - hedge_ratio * b`, scored against all of these bars."""
        if (pair := self.table.filter(a=a, b=b)).is_empty():
            raise UsageError(
                f"{a} was not tested against {b}. Give the pair in the same order as in the table."
            )
        first, second = (pl.nth(self.panel.closes.get_column_index(symbol)) for symbol in (a, b))
        first, second = (first.log(), second.log()) if self.logs else (first, second)
        spread = first - pair["hedge_ratio"][0] * second
        z_score = ((spread - spread.mean()) / spread.std()).fill_nan(None)
        return self.panel.closes.select("date", spread=spread, z_score=z_score)


@dataclass(frozen=True)
class Correlations:
    matrix: pl.DataFrame  # `symbol`, then a column for each symbol
    table: pl.DataFrame  # a, b, correlation; the highest first
    panel: Panel


def read_panel(
    snapshot: Snapshot, ids: list[int] | None, universe: str | None, on: date | None, bars: int
) -> Panel:
    """Read the last `bars` shared closes of the given instruments, or of a universe.

    Given instruments keep the days that all of them have. A universe keeps the days that most of each market
    has, and leaves out the members that lack one of those days.
    """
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
            f"{name_some(chosen['symbol'])} share {len(days)} daily bars up to {end}, and "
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


def find_pairs(panel: Panel, logs: bool) -> Pairs:
    """Test every pair in one direction only, since taking the better of two would understate p-values."""
    closes = panel.closes.drop("date")
    if logs:
        _check_positive(panel, "Leave them out, or test plain prices with --prices.")
        closes = closes.select(pl.all().log())
    symbols, p = pl.Series(panel.symbols), pl.col("p_value")
    tests = engle_granger(closes.to_numpy(order="fortran").T).sort("statistic", "a", "b", nulls_last=True)
    # Benjamini and Hochberg's false discovery rate.
    q_value = (p * p.count() / p.cum_count()).cum_min(reverse=True)
    table = tests.with_columns(
        symbols[tests["a"]].alias("a"), symbols[tests["b"]].alias("b"), q_value=q_value
    )
    columns = ["a", "b", "hedge_ratio", "statistic", "p_value", "q_value", "lags", "half_life", "z_score"]
    return Pairs(table.select(columns), panel, logs)


def correlate(panel: Panel) -> Correlations:
    """Correlate the returns from each shared day to the next."""
    _check_positive(panel, "Leave them out.")
    closes, symbols = panel.closes.drop("date").to_numpy(), pl.Series("symbol", panel.symbols)
    with np.errstate(invalid="ignore"):
        matrix = np.corrcoef(closes[1:] / closes[:-1] - 1, rowvar=False)
    a, b = np.triu_indices(len(symbols), 1)
    table = pl.DataFrame({"a": symbols[a], "b": symbols[b], "correlation": matrix[a, b]}).fill_nan(None)
    return Correlations(
        pl.DataFrame(matrix, panel.symbols, orient="row").fill_nan(None).insert_column(0, symbols),
        table.sort("correlation", descending=True, nulls_last=True, maintain_order=True),
        panel,
    )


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
        if lacking := snapshot.read(tables.INSTRUMENTS, set(ids) - set(found[ID]))["symbol"].to_list():
            raise UsageError(
                f"There are no daily bars for {name_some(lacking)}. Load some with `mdlake refresh`."
            )
        found = found.sort(pl.col(ID).replace_strict(ids, range(len(ids)), return_dtype=pl.Int64))
        end = min([on or date.max, *found["last"]])
    if found.height < 2:
        raise UsageError("At least two different symbols need daily bars on or before that day.")
    if found.height > MOST_SYMBOLS:
        raise UsageError(
            f"There are {found.height:,} symbols, and the limit is {MOST_SYMBOLS:,}. Name the ones you "
            "want, or choose a smaller --universe."
        )
    return found, end


def _warnings(rows: pl.DataFrame, left_out: list[str], days: int, wanted: int) -> list[str]:
    warnings = []
    if left_out:
        warnings.append(
            f"Left out because a day is missing or the price never changes: {name_some(left_out)}."
        )
    if days < wanted:
        warnings.append(f"Only {days:,} of the {wanted:,} bars asked for are shared.")
    if len(markets := rows["market"].unique().sort()) > 1:
        warnings.append(
            f"Closes are matched by date, though {name_some(markets)} may close at different "
            "hours. Each price stays in its own currency."
        )
    if jumps := rows.filter("jump")["symbol"].unique().sort().to_list():
        warnings.append(
            f"These symbols have a large move that no split or dividend explains: {name_some(jumps)}."
        )
    return warnings


def _check_positive(panel: Panel, advice: str) -> None:
    if names := [symbol for symbol in panel.symbols if (panel.closes[symbol] <= 0).any()]:
        raise UsageError(
            f"Closes at or below zero have no returns or logarithms: {name_some(names)}. {advice}"
        )
