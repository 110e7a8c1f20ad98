"""Confidence intervals for the mean return of trades that overlap and come in bursts.

Hits in the same week share that week's market move, so they are not independent. Time is cut into blocks
several horizons long, and the variance comes from leaving out one block at a time. Trades that cross a
block's end link it to the next block, so their covariance is added. Student's t allows for a small effective
number of blocks.
"""

import math
import sys
from collections.abc import Sequence
from functools import cache
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

_HORIZONS_TO_A_BLOCK, _SHORTEST_BLOCK = 3, 10
_FEWEST_BLOCKS = 4
_WALKS, _DRAWS = 100_000, 4_000
Z_95 = NormalDist().inv_cdf(0.975)


class Estimate(NamedTuple):
    """A mean, with its uncertainty. `error` is None if the values fall in too few blocks."""

    mean: float | None
    error: float | None = None
    freedom: float = 0

    @property
    def clarity(self) -> float:
        """Measure the mean in standard errors. A mean with no error comes below any that has one."""
        if self.mean is None:
            return -math.inf
        return self.mean / self.error if self.error else -1 / sys.float_info.epsilon

    def interval(self, z: float = Z_95) -> tuple[float | None, float | None]:
        """Return the interval at the normal quantile `z`."""
        if self.mean is None or self.error is None:
            return None, None
        margin = t_quantile(self.freedom, z) * self.error
        return self.mean - margin, self.mean + margin


def interval(
    days: pl.Series, values: pl.Series, horizon: int, z: float = Z_95
) -> tuple[float | None, float | None]:
    """Return the interval at the normal quantile `z`, or Nones if the trades fall in too few blocks."""
    return estimate(days.filter(values.is_not_null()), values.drop_nulls(), horizon).interval(z)


def estimate(days: pl.Series, values: pl.Series, horizon: int, counts: pl.Series | None = None) -> Estimate:
    """Estimate the mean of `values`. With `counts`, each value is the total of that many.

    A `horizon` of 0 says that no value reaches into another's day.
    """
    if values.is_empty():
        return Estimate(None)
    block = _blocks(days, horizon)
    block = block - block.min()
    sizes = np.bincount(block, None if counts is None else counts.to_numpy()).astype(float)
    totals, count = np.bincount(block, values.to_numpy()), sizes.sum()
    middle, effective = float(totals.sum() / count), float(count**2 / (sizes**2).sum())
    if effective < _FEWEST_BLOCKS:
        return Estimate(middle)
    influence = (totals - sizes * middle) / (count - sizes)
    variance = influence @ influence + 2 * max(influence[1:] @ influence[:-1], 0) * (horizon > 0)
    return Estimate(middle, math.sqrt(variance), effective - 1)


def best_of_quantile(trials: Sequence[pl.DataFrame], horizon: int) -> float:
    """Find the `z` that the best of these trials exceeds one time in twenty, if none of them has an edge.

    Each has a total `excess` and a `count` by `date`. Similar trials are nearly one chance of a fluke, and
    unrelated ones are many. To measure that, every trial's blocks are multiplied by the same random numbers,
    which keeps their correlations and removes any edge.
    """
    trials = [each for each in trials if each.height]
    blocks = [_blocks(each["date"], horizon) for each in trials]
    if len(trials) < 2:
        return Z_95
    first, last = min(each.min() for each in blocks), max(each.max() for each in blocks)
    residuals = np.zeros((len(trials), last - first + 1))
    for row, trial, block in zip(residuals, trials, blocks, strict=True):
        excess, counts = trial["excess"].to_numpy(), trial["count"].to_numpy()
        row += np.bincount(block - first, excess - counts * excess.sum() / counts.sum(), len(row))
        row /= np.linalg.norm(row) or 1
    flukes = residuals @ np.random.default_rng(0).standard_normal((residuals.shape[1], _DRAWS))
    return max(float(np.quantile(flukes.max(axis=0), 0.95)), Z_95)


def _blocks(days: pl.Series, horizon: int) -> NDArray[np.int32]:
    length = math.ceil(max(_HORIZONS_TO_A_BLOCK * horizon, _SHORTEST_BLOCK) * 7 / 5)
    return np.asarray(days.to_physical().to_numpy() // length)


@cache
def joint_quantile(horizons: tuple[int, ...]) -> float:
    """Find the `z` at which the intervals of all these sorted horizons hold together 95% of the time.

    Each horizon is another chance of a false result, though not an independent one, since a longer trade
    contains the shorter. Seeded random walks, sampled at each horizon, measure the effect.
    """
    if len(horizons) < 2:
        return Z_95
    steps = np.random.default_rng(0).standard_normal((len(horizons), _WALKS))
    walks = (steps * np.sqrt(np.diff(horizons, prepend=0))[:, None]).cumsum(axis=0)
    return float(np.quantile(np.abs(walks / np.sqrt(horizons)[:, None]).max(axis=0), 0.95))


def t_quantile(freedom: float, z: float = Z_95) -> float:
    """Convert a normal quantile to Student's t, by its Cornish-Fisher series.

    At 97.5 % it is within 0.2 % from three degrees of freedom on.
    """
    terms = [
        z,
        (z**3 + z) / 4,
        (5 * z**5 + 16 * z**3 + 3 * z) / 96,
        (3 * z**7 + 19 * z**5 + 17 * z**3 - 15 * z) / 384,
        (79 * z**9 + 776 * z**7 + 1482 * z**5 - 1920 * z**3 - 945 * z) / 92160,
    ]
    return sum(term / freedom**power for power, term in enumerate(terms))
