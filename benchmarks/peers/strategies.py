"""The strategies that mdlake, vectorbt and Alphalens are all given, and how the peers read their bars."""

from pathlib import Path
from typing import Any

BARS = "adjusted.parquet"  # the peers get one wide file of opens and one of closes, already adjusted
TOP, COST_BPS, CASH = 20, 5, 100_000
HORIZONS, QUANTILES = (1, 5, 20), 5

MOMENTUM = "lag(returns(231), 21)"
MONTHLY: dict[str, Any] = {"rank": MOMENTUM, "top": TOP, "rebalance": "monthly"}
RSI_2: dict[str, Any] = {
    "entry": "rsi(2) < 5 and close > sma(close, 200)",
    "rank": "-rsi(2)",
    "exit": "close > sma(close, 5)",
    "top": TOP,
}


def read_prices(folder: Path) -> tuple[Any, Any]:
    """The opens and the closes, as pandas frames with a column for each symbol."""
    import pandas as pd

    return pd.read_parquet(folder / f"open-{BARS}"), pd.read_parquet(folder / f"close-{BARS}")


def on_own_bars(closes: Any, indicator: Any) -> Any:
    """Apply an indicator to a frame. A symbol that lacks a bar gets it again, on only its own bars."""
    values = indicator(closes)
    inside = closes.ffill().notna() & closes.isna()
    for symbol in closes.columns[inside.any()]:
        values[symbol] = indicator(closes[[symbol]].dropna())[symbol]
    return values


def momentum(closes: Any) -> Any:
    """Round as mdlake does. Otherwise the last digit decides whether two equal returns are a tie."""
    returns = on_own_bars(closes, lambda own: (own.diff(231) / own.shift(231)).shift(21))
    return returns.mask(returns.abs() < 1e-12, 0.0)
