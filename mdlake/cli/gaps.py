"""Gaps, for reading."""

import polars as pl

from mdlake.cli.app import Format
from mdlake.cli.output import show
from mdlake.cli.session import say
from mdlake.gaps.states import NO_PROVIDER, NOT_ASKED, GapState
from mdlake.model.text import counted

_MOST_ROWS = 40


def show_gaps(gaps: pl.DataFrame, form: Format, whole: bool) -> None:
    """A long table is cut down to its worst series, unless the `whole` is wanted."""
    if form is not Format.TABLE:
        show(gaps, form)
    elif gaps.height > _MOST_ROWS and not whole:
        series = gaps.group_by("symbol", "timeframe", "state").agg(
            gaps=pl.len(),
            bars=pl.col("bars").sum(),
            first=pl.col("first_date").min(),
            last=pl.col("last_date").max(),
        )
        show(series.sort("bars", "symbol", descending=[True, False]).head(_MOST_ROWS), form)
        worst = f"the {_MOST_ROWS} largest of {series.height:,} " if series.height > _MOST_ROWS else ""
        say(f"These are {worst}totals. `mdlake gaps SYMBOL` or --format csv lists each gap.")
    elif gaps.height:
        intraday = pl.col("timeframe").str.contains("[mh]")
        ends = (
            pl.when(intraday)
            .then(pl.col(end).dt.to_string("%Y-%m-%d %H:%MZ"))
            .otherwise(pl.col(f"{end}_date").cast(pl.String))
            for end in ("first", "last")
        )
        show(gaps.select("symbol", "timeframe", *ends, "bars", "state", "cause"), form)


def tell_of_gaps(gaps: pl.DataFrame, listed: int | None = None) -> None:
    if gaps.is_empty():
        say("No gaps.")
        return
    states = gaps.group_by("state").agg(pl.len(), pl.col("bars").sum()).sort("state")
    totals = ", ".join(
        f"{count:,} {state} ({counted(bars, 'bar')})" for state, count, bars in states.iter_rows()
    )
    say(f"Gaps: {totals}." + (" --all lists every one." if listed not in (None, gaps.height) else ""))
    if (gaps["cause"] == NO_PROVIDER).any():
        say("To have those of imported symbols fetched, `mdlake add SYMBOL` and then `mdlake refresh`.")
    if gaps.select(((pl.col("state") == GapState.FAILED) | (pl.col("cause") == NOT_ASKED)).any()).item():
        say("`mdlake gaps --fill` asks the providers for the open and failed ones.")
