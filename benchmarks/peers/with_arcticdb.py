"""ArcticDB on LMDB, a symbol for each stock, with its batch calls; and TA-Lib in a process for each core."""

import multiprocessing
import os
from functools import cache, partial
from pathlib import Path

import arcticdb
import numpy as np
import pandas as pd
import pyarrow.parquet
import talib

from benchmarks.peers.trial import MARKET, NIGHTS, OHLCV, OVERLAP, REPEATS, SAMPLE, Outcome, adjusted, compete
from benchmarks.timing import seconds

BATCH = 50  # symbols that a worker reads at once


@cache
def library(folder: Path) -> arcticdb.library.Library:
    store = arcticdb.Arctic(f"lmdb://{folder / 'arcticdb'}?map_size=8GB")
    return store.get_library("bars", create_if_missing=True)


def symbols(folder: Path) -> list[str]:
    return sorted(library(folder).list_symbols())


def frames(path: Path) -> dict[str, pd.DataFrame]:
    rows = pyarrow.parquet.read_table(path).to_pandas(date_as_object=False, categories=["symbol"])
    rows.index = pd.DatetimeIndex(rows.pop("date")).as_unit("ns")
    return dict(iter(rows.groupby(rows.pop("symbol").array, observed=True)))


def sampled(folder: Path, compute=adjusted) -> pd.DataFrame:
    return pd.concat(
        pd.DataFrame({"symbol": item.symbol, "date": item.data.index, **compute(item.data)})
        for item in library(folder).read_batch(symbols(folder)[SAMPLE])
    )


def stored_rows(folder: Path) -> int:
    return sum(each.row_count for each in library(folder).get_description_batch(symbols(folder)))


def load(folder: Path) -> Outcome:
    payloads = [arcticdb.WritePayload(*each) for each in frames(folder / MARKET).items()]
    took = seconds(partial(library(folder).write_batch, payloads))
    return Outcome(took, stored_rows(folder), sampled(folder))


def night(folder: Path) -> Outcome:
    recent = frames(folder / NIGHTS).items()
    nights = [
        [arcticdb.UpdatePayload(symbol, bars[at : at + OVERLAP + 1]) for symbol, bars in recent]
        for at in range(REPEATS)
    ]
    took = seconds(lambda: library(folder).update_batch(nights.pop(0)), REPEATS)
    return Outcome(took, stored_rows(folder), sampled(folder))


def everything(folder: Path) -> Outcome:
    requests, rows = [arcticdb.ReadRequest(symbol, columns=OHLCV) for symbol in symbols(folder)], []

    def read() -> None:
        rows.append(sum(len(item.data) for item in library(folder).read_batch(requests)))

    return Outcome(seconds(read, REPEATS), rows[-1], sampled(folder))


def latest(folder: Path) -> Outcome:
    names, found = symbols(folder), []
    day = library(folder).tail(names[0], 1).data.index[0]
    requests = [arcticdb.ReadRequest(symbol, date_range=(day, day), columns=OHLCV) for symbol in names]
    took = seconds(lambda: found.append(library(folder).read_batch(requests)), REPEATS)
    answer = pd.concat({item.symbol: item.data for item in found[-1]}, names=["symbol", "date"])
    return Outcome(took, len(answer), answer.reset_index())


def one(folder: Path) -> Outcome:
    names, rows = symbols(folder)[SAMPLE], []
    took = seconds(lambda: rows.append(len(library(folder).read(names.pop()).data)), len(names))
    return Outcome(took, sum(rows), sampled(folder))


def fifteen(bars: pd.DataFrame) -> dict[str, np.ndarray]:
    _, high, low, close, volume = adjusted(bars).values()
    macd, signal, _ = talib.MACD(close)
    return {
        **{f"sma_{n}": talib.SMA(close, n) for n in (20, 50, 200)},
        **{f"ema_{n}": talib.EMA(close, n) for n in (20, 50)},
        "rsi_14": talib.RSI(close, 14),
        "atr_14": talib.ATR(high, low, close, 14),
        "macd": macd,
        "macd_signal": signal,
        "stddev_20": talib.STDDEV(close, 20),
        "high_252": talib.MAX(high, 252),
        "low_252": talib.MIN(low, 252),
        **{f"return_{n}": talib.ROCP(close, n) for n in (1, 20)},
        "avg_volume_20": talib.SMA(volume, 20),
    }


def computed_rows(folder: Path, names: list[str]) -> int:
    return sum(len(fifteen(item.data)["macd"]) for item in library(folder).read_batch(names))


def indicators(folder: Path) -> Outcome:
    """The workers are started beforehand, and throw their results away."""
    names, rows = symbols(folder), []
    batches = [names[at : at + BATCH] for at in range(0, len(names), BATCH)]
    with multiprocessing.get_context("spawn").Pool(os.cpu_count()) as pool:
        took = seconds(lambda: rows.append(sum(pool.map(partial(computed_rows, folder), batches))), REPEATS)
    return Outcome(took, rows[-1], sampled(folder, fifteen))


if __name__ == "__main__":
    compete(load=load, night=night, everything=everything, latest=latest, one=one, indicators=indicators)
