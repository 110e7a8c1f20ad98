"""Frames in which each instrument's rows are one run, in time order. Finding a row needs no join."""

from typing import Literal

import polars as pl

from mdlake.model.schemas import ID


def key(day: str) -> pl.Expr:
    """One number that ascends with the instrument and then with the named date column."""
    return pl.col(ID).cast(pl.Int64) * 2**32 + pl.col(day).to_physical()


def positions(rows: pl.DataFrame, spans: pl.DataFrame, **sides: Literal["left", "right"]) -> pl.DataFrame:
    """For each named date column of `spans`, the row at which that day of its instrument begins or ends."""
    keys = rows.select(key("date")).to_series()
    wanted = spans.select(key(name).alias(name) for name in sides)
    return pl.DataFrame(
        {name: keys.search_sorted(wanted[name], side).cast(pl.Int32) for name, side in sides.items()}
    )


def counting(start: pl.Series, end: pl.Series) -> pl.Series:
    """The whole numbers from each `start` up to before its `end`, one range after another."""
    return pl.int_ranges(start, end, dtype=pl.Int32, eager=True).explode(empty_as_null=False)


def between(rows: pl.DataFrame, start: pl.Series, end: pl.Series) -> pl.DataFrame:
    return rows if (end - start).sum() == rows.height else rows[counting(start, end)]


def spread(values: pl.DataFrame, rows: pl.DataFrame) -> pl.DataFrame:
    """The other columns of `values`, which has one row an instrument, on each of that instrument's rows."""
    owners = rows[ID].rle().struct.field("value").to_frame(ID).join(values, ID, "left", maintain_order="left")
    return owners.drop(ID).rechunk()[rows[ID].rle_id()]
