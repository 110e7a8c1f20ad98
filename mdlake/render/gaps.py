"""Gaps as tables and as a summary."""

from collections.abc import Iterator

import polars as pl

from mdlake.gaps.states import NO_PROVIDER, NOT_ASKED
from mdlake.model.enums import GapState
from mdlake.model.text import counted


def gap_edges(gaps: pl.DataFrame) -> list[pl.Expr]:
    """Give each gap's `first` and `last` as a time for intraday bars, and as a date for others."""
    intraday, edges = pl.col("timeframe").str.contains("[mh]"), ("first", "last")
    if gaps.filter(intraday).is_empty():
        return [pl.col(f"{edge}_date").alias(edge) for edge in edges]
    return [
        pl.when(intraday)
        .then(pl.col(edge).dt.to_string("%Y-%m-%d %H:%MZ"))
        .otherwise(pl.col(f"{edge}_date").cast(pl.String))
        for edge in edges
    ]


def gap_table(gaps: pl.DataFrame) -> pl.DataFrame:
    return gaps.select("symbol", "timeframe", *gap_edges(gaps), "bars", "state", "cause")


def gap_totals(gaps: pl.DataFrame) -> pl.DataFrame:
    """Add up the gaps of each series and state, with the most missing bars first."""
    series = gaps.group_by("symbol", "timeframe", "state").agg(
        gaps=pl.len(), bars=pl.sum("bars"), first=pl.min("first_date"), last=pl.max("last_date")
    )
    return series.sort("bars", "symbol", descending=[True, False])


def gap_summary(gaps: pl.DataFrame, listed: int | None = None) -> Iterator[str]:
    """Count the gaps by state, and name the next step. `listed` is how many of them were just shown."""
    if gaps.is_empty():
        yield "No gaps."
        return
    states = gaps.group_by("state").agg(pl.len(), pl.col("bars").sum()).sort("state")
    totals = ", ".join(
        f"{count:,} {state} ({counted(bars, 'bar')})" for state, count, bars in states.iter_rows()
    )
    yield f"Gaps: {totals}." + (" --all lists every one." if listed not in (None, gaps.height) else "")
    if (gaps["cause"] == NO_PROVIDER).any():
        yield "To fetch an imported symbol's gaps, run `mdlake add SYMBOL` and then `mdlake refresh`."
    if gaps.select(((pl.col("state") == GapState.FAILED) | (pl.col("cause") == NOT_ASKED)).any()).item():
        yield "`mdlake gaps --fill` asks the providers for the open and failed ones."
