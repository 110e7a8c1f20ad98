"""How instruments move together: cointegrated pairs, and correlations."""

from dataclasses import dataclass

import polars as pl

from mdlake.model.errors import UsageError
from mdlake.research.studies.panel import Panel
from mdlake.research.studies.population import some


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
    from mdlake.research.studies.cointegration import engle_granger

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
