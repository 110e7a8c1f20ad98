"""How instruments move together: cointegrated pairs, and correlations."""

import math
from dataclasses import dataclass
from datetime import date
from typing import cast

import numpy as np
import polars as pl
from numpy.typing import NDArray

from mdlake.model.errors import UsageError
from mdlake.model.faults import Flag
from mdlake.model.markets import LONGEST_CLOSURE
from mdlake.model.schemas import ID
from mdlake.model.timeframes import Timeframe
from mdlake.research.scan_days import last_days
from mdlake.store import tables
from mdlake.store.snapshot import Snapshot
from mdlake.studies.population import memberships, some, with_daily_bars

# Adjusted daily closes of several instruments on the days that they share. Nothing is filled in.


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


# The Engle-Granger test for every pair of many series at once.
#
# It is the test of statsmodels' `coint` with its defaults: a regression with a constant, then an augmented
# Dickey-Fuller test of the residual, with the number of lags chosen by AIC.
#
# 1. A pair's residual is `a - hedge * b`, so the cross products of its lags follow from those of the two
#    series. One matrix product gives them for a block of pairs (`_cross_products`).
# 2. One Cholesky factor holds the errors of all the nested regressions, and so the best lag (`_best_lags`).
# 3. That lag's regression is run again with the first rows that the longer ones had to skip (`_statistics`).


Floats = NDArray[np.float64]
Indices = NDArray[np.intp]

_BLOCK = 32  # series on each side of a block of pairs, which then stays in the processor's cache
_COLLINEAR = 100 * math.sqrt(np.finfo(float).eps)
# For two series and a constant, from J. G. MacKinnon, "Approximate Asymptotic Distribution Functions for
# Unit-Root and Cointegration Tests", Journal of Business & Economic Statistics 12 (1994), as tabulated
# in statsmodels. Each is a polynomial in the statistic, the constant first, that gives a normal quantile.
_SMALL_P, _LARGE_P = (2.92, 1.5012, 0.039796), (2.1945, 0.64695, -0.29198, -0.042377)
_LOWEST, _SWITCH, _HIGHEST = -18.86, -2.62, 0.92


def engle_granger(series: Floats) -> pl.DataFrame:
    """Each row of `series` regressed on each later row: their positions `a` and `b`, and the results.

    The statistic is null where one series is all but a multiple of the other, or a regression is singular.
    """
    count, length = series.shape
    levels = series - series.mean(axis=1, keepdims=True)
    most_lags = min(math.ceil(12 * (length / 100) ** 0.25), length // 2 - 1)
    design = _design(levels, most_lags)
    body = np.ascontiguousarray(design[:, :, most_lags:])
    own = np.ascontiguousarray((body @ body.transpose(0, 2, 1)).transpose(1, 2, 0))
    products = levels @ levels.T
    found = []
    with np.errstate(all="ignore"):
        for top in range(0, count - 1, _BLOCK):
            for left in range(top, count, _BLOCK):
                a, b, shared = _cross_products(body, top, left)
                hedge = products[a, b] / products[b, b]
                moments = own[..., a] - hedge * shared + hedge**2 * own[..., b]
                lags = _best_lags(moments, body.shape[2])
                skipped = design[a, :, :most_lags] - hedge[:, None, None] * design[b, :, :most_lags]
                found.append((a, b, hedge, lags, _statistics(moments, skipped, lags, length)))
        a, b, hedge, lags, statistic = map(np.concatenate, zip(*found, strict=True))
        squares = _residual_products(products, a, b, hedge)
        statistic[(squares < _COLLINEAR * products[a, a]) | ~np.isfinite(statistic)] = np.nan
        columns = {
            "hedge_ratio": hedge,
            "statistic": statistic,
            "p_value": p_values(statistic),
            "lags": lags,
            "half_life": _half_lives(levels, a, b, hedge),
            "z_score": (levels[a, -1] - hedge * levels[b, -1]) / np.sqrt(squares / (length - 1)),
        }
    return pl.DataFrame({"a": a, "b": b, **columns}).fill_nan(None)


def p_values(statistics: Floats) -> Floats:
    small, large = (np.polyval(each[::-1], statistics) for each in (_SMALL_P, _LARGE_P))
    quantiles = np.where(statistics <= _SWITCH, small, large)
    p = np.array([math.erfc(-quantile / math.sqrt(2)) / 2 for quantile in quantiles.tolist()])
    return np.where(statistics < _LOWEST, 0.0, np.where(statistics > _HIGHEST, 1.0, p))


def _design(levels: Floats, lags: int) -> Floats:
    """By series, regressor and time: the previous level, the lagged changes, and last the change itself."""
    changes = np.diff(levels)
    design = np.zeros((len(levels), lags + 2, changes.shape[1]))
    design[:, 0], design[:, -1] = levels[:, :-1], changes
    for lag in range(1, lags + 1):
        design[:, lag, lag:] = changes[:, :-lag]
    return design


def _cross_products(body: Floats, top: int, left: int) -> tuple[Indices, Indices, Floats]:
    """The pairs of one block, and `A'B + B'A` for each, with the pairs along the last axis."""
    upper, lower = body[top : top + _BLOCK], body[left : left + _BLOCK]
    a, b = np.nonzero(np.less.outer(top + np.arange(len(upper)), left + np.arange(len(lower))))
    shared = np.tensordot(upper, lower, (2, 2))[a, :, b].transpose(1, 2, 0)
    return top + a, left + b, np.ascontiguousarray(shared + shared.transpose(1, 0, 2))


def _cholesky(moments: Floats) -> Floats:
    """Unlike NumPy's, it lets one singular matrix turn to NaN and goes on with the others."""
    lower = np.zeros(moments.shape)
    for at in range(len(moments)):
        column = moments[at:, at] - np.einsum("rkp,kp->rp", lower[at:, :at], lower[at, :at])
        lower[at:, at] = column / np.sqrt(column[0])
    return lower


def _best_lags(moments: Floats, rows: int) -> Indices:
    errors = moments[-1, -1] - np.cumsum(_cholesky(moments)[-1, :-1] ** 2, axis=0)
    criterion = rows * np.log(errors) + 2 * np.arange(len(errors))[:, None]
    return np.asarray(np.where(np.isfinite(criterion), criterion, np.inf).argmin(axis=0))


def _statistics(moments: Floats, skipped: Floats, lags: Indices, length: int) -> Floats:
    statistics = np.empty(len(lags))
    for lag in np.unique(lags):
        # With the level as the last regressor, its t statistic can be read off the factor.
        pairs, order = np.flatnonzero(lags == lag), np.array([*range(1, lag + 1), 0, -1])
        head = skipped[np.ix_(pairs, order)][:, :, lag:]
        added = (head @ head.transpose(0, 2, 1)).transpose(1, 2, 0)
        lower = _cholesky(moments[np.ix_(order, order, pairs)] + added)
        statistics[pairs] = lower[-1, -2] / lower[-1, -1] * math.sqrt(length - 2 * lag - 2)
    return statistics


def _residual_products(products: Floats, a: Indices, b: Indices, hedge: Floats) -> Floats:
    return products[a, a] - hedge * (products[a, b] + products[b, a]) + hedge**2 * products[b, b]


def _half_lives(levels: Floats, a: Indices, b: Indices, hedge: Floats) -> Floats:
    """From the share of the residual that is left a bar later; NaN where it does not decay."""
    before = levels[:, :-1] - levels[:, :-1].mean(axis=1, keepdims=True)
    carried, spread = (_residual_products(x @ before.T, a, b, hedge) for x in (levels[:, 1:], before))
    kept = carried / spread
    return np.where(kept < 1, math.log(0.5) / np.log(kept.clip(0)), np.nan)


@dataclass(frozen=True)
class Pairs:
    # a, b, hedge_ratio, statistic, p_value, q_value, lags, half_life, z_score; the strongest first
    table: pl.DataFrame
    panel: Panel
    logs: bool

    @property
    def tested(self) -> int:
        return self.table["p_value"].count()

    def spread(self, a: str, b: str) -> pl.DataFrame:
        """`date, spread, z_score` of `a - hedge_ratio * b`, against its mean over all these bars."""
        if (pair := self.table.filter(a=a, b=b)).is_empty():
            raise UsageError(f"{a} was not tested against {b}. Give a pair in the order that the table has.")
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


def find_pairs(panel: Panel, logs: bool) -> Pairs:
    """Each pair is tested one way round only: taking the better of the two would flatter its p-value."""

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
    """Of the returns from each shared day to the next."""
    import numpy as np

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


def _check_positive(panel: Panel, advice: str) -> None:
    if names := [symbol for symbol in panel.symbols if (panel.closes[symbol] <= 0).any()]:
        raise UsageError(f"Closes at or below zero have no returns or logarithms: {some(names)}. {advice}")
