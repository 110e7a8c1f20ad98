"""The market on its last day: each instrument's quote, the benchmarks, the sectors and the movers."""

import polars as pl

from mdlake.catalog.fundamentals import upcoming
from mdlake.model.enums import AssetClass
from mdlake.model.schemas import ID
from mdlake.model.timeframes import Timeframe
from mdlake.research.definitions import Definitions
from mdlake.research.engine.cross_section import cross_section
from mdlake.store.snapshot import Snapshot

_QUOTED = {
    "close": "close",
    "change": "returns(1)",
    "week": "returns(5)",
    "month": "returns(20)",
    "relative_volume": "relative_volume(20)",
    "turnover": "close * sma(volume, 20)",
    "above_50": "close > sma(close, 50)",
    "liquid": "liquid()",
}
_EXPRESSIONS = {name: Definitions({}, {}).value(text) for name, text in _QUOTED.items()}
# Besides the indices and each market's own benchmark, traders follow these.
_FOLLOWED = ["SPY", "QQQ", "IWM", "DIA", "BTC-USDT", "BTC-USD"]
_MOST_BENCHMARKS, _MOST_MOVERS = 8, 10
_CHANGES = ["change", "week", "month"]
_IS_INDEX = pl.col("asset_class") == AssetClass.MACRO.value
SHOWN = ["symbol", "name", "sector", "market", "date", "close", *_CHANGES, "relative_volume"]


def quotes(snapshot: Snapshot, wanted: pl.DataFrame, companies: pl.DataFrame) -> pl.DataFrame:
    """Quote the `candidates` that have a bar on their day. The most traded of the largest market come first.

    `companies` are the instruments as `described`. `close` is as traded, and the changes include dividends.
    """
    outputs = {f"_{name}": each.term.node for name, each in _EXPRESSIONS.items()}
    values = cross_section(snapshot, Timeframe.D1, outputs, wanted).drop("date")
    return (
        wanted.lazy()
        .select(ID, "symbol", "market", "asset_class", "benchmark", "date")
        .join(values.lazy().rename({f"_{name}": name for name in _QUOTED}), ID)
        .join(companies.lazy().select(ID, "name", "sector", "next_earnings"), ID)
        .with_columns(upcoming(pl.col("date"))[0])
        .sort(pl.len().over("market"), "market", "turnover", ID, descending=True, nulls_last=True)
        .collect()
    )


def is_benchmark(listed: pl.DataFrame) -> pl.Expr:
    """Select the benchmarks of the `listed` instruments, the indices and the funds that everyone follows."""
    return pl.col("symbol").is_in([*listed["benchmark"].drop_nulls().unique(), *_FOLLOWED]) | _IS_INDEX


def benchmarks(quoted: pl.DataFrame) -> pl.DataFrame:
    """Choose the quotes that say how the markets did. Those that other instruments are compared with lead."""
    leading = pl.col("symbol").is_in(quoted["benchmark"].drop_nulls().unique().implode())
    found = quoted.filter(is_benchmark(quoted)).with_columns(size=pl.int_range(pl.len()).min().over("market"))
    ordered = found.sort(~leading, "size", _IS_INDEX, maintain_order=True)
    return ordered.head(_MOST_BENCHMARKS).select(SHOWN)


def sectors(quoted: pl.DataFrame) -> pl.DataFrame:
    """Give each sector's median changes, which one wild price cannot move. Each market's best comes first."""
    return (
        quoted.with_columns(size=pl.int_range(pl.len()).min().over("market"))
        .drop_nulls("sector")
        .group_by("size", "market", "sector")
        .agg(
            pl.len().cast(pl.Int64).alias("members"),
            (pl.col("change") > 0).sum().cast(pl.Int64).alias("advancing"),
            pl.col(_CHANGES).median(),
            pl.col("above_50").mean(),
        )
        .sort("size", "change", "sector", descending=[False, True, False], nulls_last=True)
        .drop("size")
    )


def movers(quoted: pl.DataFrame) -> pl.DataFrame:
    """List the liquid instruments that rose most, fell most and traded most above their usual volume."""
    liquid, change, volume = quoted.filter("liquid"), pl.col("change"), pl.col("relative_volume")
    kinds = {"gainer": (change, 0), "loser": (-change, 0), "volume": (volume, 1)}
    return pl.concat(
        liquid.filter(size > least)
        .sort(-size, "symbol")
        .head(_MOST_MOVERS)
        .select(pl.lit(kind).alias("kind"), *SHOWN)
        for kind, (size, least) in kinds.items()
    )
