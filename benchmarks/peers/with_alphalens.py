"""Alphalens' part in `benchmarks.backtests`. It uses no code of mdlake's."""

import time
from pathlib import Path

import pandas as pd
from alphalens import performance, utils

from benchmarks.peers.strategies import HORIZONS, QUANTILES, momentum, read_prices
from benchmarks.peers.trial import Outcome, compete


def factor(folder: Path) -> Outcome:
    """Alphalens cannot measure from an open to a close, so it is handed those returns."""
    started = time.perf_counter()
    # mdlake does not rank a fund among stocks.
    opens, closes = (each.drop(columns="SPY", errors="ignore") for each in read_prices(folder))
    values = momentum(closes).stack().dropna().rename_axis(["date", "asset"])
    returns = {f"{each}D": (closes.ffill().shift(-each) / opens.shift(-1) - 1).stack() for each in HORIZONS}
    data = utils.get_clean_factor(
        values, pd.DataFrame(returns).rename_axis(["date", "asset"]), quantiles=QUANTILES
    )
    ic = performance.factor_information_coefficient(data)
    means, _ = performance.mean_return_by_quantile(data, by_date=True, demeaned=False)
    took = time.perf_counter() - started
    spread = means.xs(QUANTILES, level="factor_quantile") - means.xs(1, level="factor_quantile")
    wide = pd.concat([ic.add_prefix("ic "), spread.add_prefix("spread ")], axis=1, sort=True)
    answer = wide.reset_index(names="date").melt("date", var_name="symbol").dropna()
    return Outcome(took, len(answer), answer)


if __name__ == "__main__":
    compete(factor=factor)
