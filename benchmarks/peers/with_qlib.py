"""Qlib's expression engine with a kernel for each core, on adjusted bars dumped in its own format."""

import os
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.peers.trial import SAMPLE, SMALL_MARKET, Outcome, adjusted, compete
from benchmarks.timing import seconds

# Qlib starts its averages at once and from another seed, so the first bars are not compared.
WARM_UP = 600
MOVE, MACD, WILDER = "($close - Ref($close, 1))", "(EMA($close, 12) - EMA($close, 26))", 1 / 14
FIFTEEN = {
    **{f"sma_{n}": f"Mean($close, {n})" for n in (20, 50, 200)},
    **{f"ema_{n}": f"EMA($close, {n})" for n in (20, 50)},
    "rsi_14": f"100 * EMA(Greater({MOVE}, 0), {WILDER}) / EMA(Abs({MOVE}), {WILDER})",
    "atr_14": f"EMA(Greater($high, Ref($close, 1)) - Less($low, Ref($close, 1)), {WILDER})",
    "macd": MACD,
    "macd_signal": f"EMA({MACD}, 9)",
    "stddev_20": f"Std($close, 20) * {(19 / 20) ** 0.5}",
    "high_252": "Max($high, 252)",
    "low_252": "Min($low, 252)",
    **{f"return_{n}": f"$close / Ref($close, {n}) - 1" for n in (1, 20)},
    "avg_volume_20": "Mean($volume, 20)",
}


def dump(market: pd.DataFrame, home: Path) -> list[str]:
    """Each column is a file of float32, led by the number of its first day."""
    days, names = sorted(map(str, market["date"].unique())), sorted(market["symbol"].unique())
    for symbol, bars in market.groupby("symbol"):
        (folder := home / "features" / symbol.lower()).mkdir(parents=True)
        for name, values in adjusted(bars).items():
            np.r_[0, values].astype("<f4").tofile(folder / f"{name}.day.bin")
    listed = [f"{symbol}\t{days[0]}\t{days[-1]}" for symbol in names]
    for path, lines in {home / "calendars/day.txt": days, home / "instruments/all.txt": listed}.items():
        path.parent.mkdir()
        path.write_text("\n".join(lines))
    return names


def small(folder: Path) -> Outcome:
    os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"  # Qlib imports it, and nothing may leave this machine
    import qlib
    from qlib.data import D

    names, found = dump(pd.read_parquet(folder / SMALL_MARKET), folder / "qlib"), []
    qlib.init(
        provider_uri=str(folder / "qlib"), kernels=os.cpu_count(), expression_cache=None, dataset_cache=None
    )
    took = seconds(lambda: found.append(D.features(D.instruments("all"), [*FIFTEEN.values()])), 2)
    answer = found[-1].set_axis([*FIFTEEN], axis=1).rename_axis(["symbol", "date"]).loc[names[SAMPLE]]
    return Outcome(took, len(found[-1]), answer.groupby("symbol").tail(-WARM_UP).reset_index())


if __name__ == "__main__":
    compete(small=small)
