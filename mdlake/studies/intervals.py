"""Confidence intervals for the mean return of trades that overlap and come in bursts.

Hits in the same week share that week's market move, so they are not independent. Time is cut into blocks
several horizons long, and the variance comes from leaving out one block at a time. Trades that cross a
block's end link it to the next block, so their covariance is added. Student's t allows for a small effective
number of blocks.
"""

import math
from functools import cache
from statistics import NormalDist

import numpy as np
import polars as pl

_HORIZONS_TO_A_BLOCK, _SHORTEST_BLOCK = 3, 10
_FEWEST_BLOCKS = 4
_WALKS = 100_000
Z_95 = NormalDist().inv_cdf(0.975)


def interval(
    days: pl.Series, values: pl.Series, horizon: int, z: float = Z_95
) -> tuple[float | None, float | None]:
    """Return the interval at the normal quantile `z`, or Nones if the trades fall in too few blocks."""
    length = math.ceil(max(_HORIZONS_TO_A_BLOCK * horizon, _SHORTEST_BLOCK) * 7 / 5)
    if not values.count():
        return None, None
    block = days.filter(values.is_not_null()).to_physical().to_numpy() // length
    block = block - block.min()
    sizes, totals = np.bincount(block).astype(float), np.bincount(block, values.drop_nulls().to_numpy())
    count = sizes.sum()
    effective = float(count**2 / (sizes**2).sum())
    if effective < _FEWEST_BLOCKS:
        return None, None
    middle = float(totals.sum() / count)
    influence = (totals - sizes * middle) / (count - sizes)
    variance = influence @ influence + 2 * max(influence[1:] @ influence[:-1], 0)
    margin = t_quantile(effective - 1, z) * math.sqrt(variance)
    return middle - margin, middle + margin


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
