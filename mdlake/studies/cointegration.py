"""The Engle-Granger cointegration test, for every pair of many series at once.

It matches statsmodels' `coint` with its defaults: a regression with a constant, then an augmented
Dickey-Fuller test of the residual, with the number of lags chosen by AIC.

1. A pair's residual is `a - hedge * b`, so the cross products of its lags follow from those of the two
   series. One matrix product gives them for a block of pairs (`_cross_products`).
2. One Cholesky factor holds the errors of all the nested regressions, which gives the best lag
   (`_best_lags`).
3. That lag's regression is run again with the first rows that longer lags had to skip (`_statistics`).
"""

import math

import numpy as np
import polars as pl

from mdlake.expr.graph import Array
from mdlake.prices.segments import Index

_BLOCK = 32  # series on each side of a block of pairs, which then stays in the processor's cache
_COLLINEAR = 100 * math.sqrt(np.finfo(float).eps)
# For two series and a constant, from J. G. MacKinnon, "Approximate Asymptotic Distribution Functions for
# Unit-Root and Cointegration Tests", Journal of Business & Economic Statistics 12 (1994), as tabulated
# in statsmodels. Each is a polynomial in the statistic, the constant first, that gives a normal quantile.
_SMALL_P, _LARGE_P = (2.92, 1.5012, 0.039796), (2.1945, 0.64695, -0.29198, -0.042377)
_LOWEST, _SWITCH, _HIGHEST = -18.86, -2.62, 0.92


def engle_granger(series: Array) -> pl.DataFrame:
    """Regress each row of `series` on each later row. Return their positions `a` and `b`, and the results.

    The statistic is null where one series is almost a multiple of the other, or a regression is singular.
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


def p_values(statistics: Array) -> Array:
    small, large = (np.polyval(each[::-1], statistics) for each in (_SMALL_P, _LARGE_P))
    quantiles = np.where(statistics <= _SWITCH, small, large)
    p = np.array([math.erfc(-quantile / math.sqrt(2)) / 2 for quantile in quantiles.tolist()])
    return np.where(statistics < _LOWEST, 0.0, np.where(statistics > _HIGHEST, 1.0, p))


def _design(levels: Array, lags: int) -> Array:
    """Build an array by series, regressor and time: the previous level, the lagged changes, the change."""
    changes = np.diff(levels)
    design = np.zeros((len(levels), lags + 2, changes.shape[1]))
    design[:, 0], design[:, -1] = levels[:, :-1], changes
    for lag in range(1, lags + 1):
        design[:, lag, lag:] = changes[:, :-lag]
    return design


def _cross_products(body: Array, top: int, left: int) -> tuple[Index, Index, Array]:
    """Return the pairs of one block, and `A'B + B'A` for each, with the pairs along the last axis."""
    upper, lower = body[top : top + _BLOCK], body[left : left + _BLOCK]
    a, b = np.nonzero(np.less.outer(top + np.arange(len(upper)), left + np.arange(len(lower))))
    shared = np.tensordot(upper, lower, (2, 2))[a, :, b].transpose(1, 2, 0)
    return top + a, left + b, np.ascontiguousarray(shared + shared.transpose(1, 0, 2))


def _cholesky(moments: Array) -> Array:
    """Factor many matrices. Unlike NumPy's version, a singular one gives NaN and does not stop the rest."""
    lower = np.zeros(moments.shape)
    for at in range(len(moments)):
        column = moments[at:, at] - np.einsum("rkp,kp->rp", lower[at:, :at], lower[at, :at])
        lower[at:, at] = column / np.sqrt(column[0])
    return lower


def _best_lags(moments: Array, rows: int) -> Index:
    errors = moments[-1, -1] - np.cumsum(_cholesky(moments)[-1, :-1] ** 2, axis=0)
    criterion = rows * np.log(errors) + 2 * np.arange(len(errors))[:, None]
    return np.asarray(np.where(np.isfinite(criterion), criterion, np.inf).argmin(axis=0))


def _statistics(moments: Array, skipped: Array, lags: Index, length: int) -> Array:
    statistics = np.empty(len(lags))
    for lag in np.unique(lags):
        # With the level as the last regressor, its t statistic can be read off the factor.
        pairs, order = np.flatnonzero(lags == lag), np.array([*range(1, lag + 1), 0, -1])
        head = skipped[np.ix_(pairs, order)][:, :, lag:]
        added = (head @ head.transpose(0, 2, 1)).transpose(1, 2, 0)
        lower = _cholesky(moments[np.ix_(order, order, pairs)] + added)
        statistics[pairs] = lower[-1, -2] / lower[-1, -1] * math.sqrt(length - 2 * lag - 2)
    return statistics


def _residual_products(products: Array, a: Index, b: Index, hedge: Array) -> Array:
    return products[a, a] - hedge * (products[a, b] + products[b, a]) + hedge**2 * products[b, b]


def _half_lives(levels: Array, a: Index, b: Index, hedge: Array) -> Array:
    """Derive half-lives from how much of the residual is left a bar later. NaN if it does not decay."""
    before = levels[:, :-1] - levels[:, :-1].mean(axis=1, keepdims=True)
    carried, spread = (_residual_products(x @ before.T, a, b, hedge) for x in (levels[:, 1:], before))
    kept = carried / spread
    return np.where(kept < 1, math.log(0.5) / np.log(kept.clip(0)), np.nan)
