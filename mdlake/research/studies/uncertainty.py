"""A 95 % interval for the mean of trades that overlap and come in bursts.

Hits of one week share that week's market, so they are not independent. Time is cut into blocks several
horizons long, and the variance is that of leaving out one block at a time. Trades that run over a block's
end tie it to the next, which adds their covariance. Student's t allows for how few blocks have weight.
"""

import math
from statistics import NormalDist

import polars as pl

_HORIZONS_TO_A_BLOCK, _SHORTEST_BLOCK = 3, 10
_FEWEST_BLOCKS = 4


def interval(days: pl.Series, values: pl.Series, horizon: int) -> tuple[float | None, float | None]:
    """Nulls where the trades fall in too few stretches of time to tell."""
    length = math.ceil(max(_HORIZONS_TO_A_BLOCK * horizon, _SHORTEST_BLOCK) * 7 / 5)
    rows = pl.DataFrame({"block": days.to_physical() // length, "value": values}).drop_nulls()
    blocks = rows.group_by("block").agg(total=pl.sum("value"), size=pl.len().cast(pl.Float64)).sort("block")
    total, size = pl.col("total"), pl.col("size")
    mean = total.sum() / size.sum()
    influence = (total - size * mean) / (size.sum() - size)
    neighbours = (influence * influence.shift()).filter(pl.col("block").diff() == 1).sum()
    middle, variance, effective = blocks.select(
        mean=mean,
        variance=(influence**2).sum() + 2 * neighbours.clip(0),
        effective=size.sum() ** 2 / (size**2).sum(),
    ).row(0)
    if rows.is_empty() or effective < _FEWEST_BLOCKS:
        return None, None
    margin = t_quantile(effective - 1) * math.sqrt(variance)
    return middle - margin, middle + margin


def t_quantile(freedom: float) -> float:
    """Student's t at 97.5 %, by its Cornish-Fisher series: within 0.2 % from three degrees of freedom on."""
    z = NormalDist().inv_cdf(0.975)
    terms = [
        z,
        (z**3 + z) / 4,
        (5 * z**5 + 16 * z**3 + 3 * z) / 96,
        (3 * z**7 + 19 * z**5 + 17 * z**3 - 15 * z) / 384,
        (79 * z**9 + 776 * z**7 + 1482 * z**5 - 1920 * z**3 - 945 * z) / 92160,
    ]
    return sum(term / freedom**power for power, term in enumerate(terms))
