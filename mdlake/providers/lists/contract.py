"""What the provider of a list returns, and the reading that all such providers share."""

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import date

import polars as pl

from mdlake.model.schemas import Columns

Download = Callable[[str], bytes]  # takes a path on the provider's host

# Tickers are canonical. `issuer` is whatever stays the same when a company changes its ticker.
MEMBERS: Columns = {
    **dict.fromkeys(["ticker", "issuer", "name", "type", "sector", "industry", "cik"], pl.String()),
    "joined": pl.Date(),
}
# Where a membership ended only because its ticker changed, `now` is that company's present ticker.
HISTORY: Columns = {"ticker": pl.String(), "first": pl.Date(), "last": pl.Date(), "now": pl.String()}


class BadListError(Exception):
    """A download is cut short, or is not the list. The message says how."""


@dataclass(frozen=True)
class MemberList:
    """A list of US securities as it stood on `day`."""

    day: date
    members: pl.DataFrame  # in the columns of `MEMBERS`
    tolerance: float  # the share by which it can plausibly shrink overnight
    # Every listing that the provider described, members or not, in the columns of `MEMBERS`.
    directory: pl.DataFrame
    # Dated memberships, which are complete through `history_end`. A null `last` is an open end.
    history: pl.DataFrame = field(default_factory=lambda: pl.DataFrame(schema=HISTORY))
    history_end: date = date.min


def as_members(rows: pl.DataFrame) -> pl.DataFrame:
    """Give rows the columns of `MEMBERS`, with nulls for those that they lack."""
    return pl.concat([pl.DataFrame(schema=MEMBERS), rows], how="diagonal").unique(
        "ticker", keep="first", maintain_order=True
    )


def read_table(body: bytes, file: str, columns: list[str], separator: str = ",") -> pl.DataFrame:
    """Read a table that must have these columns. Every cell is text, since NA and TRUE are tickers."""
    try:
        rows = pl.read_csv(
            body,
            separator=separator,
            quote_char='"' if separator == "," else None,
            infer_schema=False,
            encoding="utf8-lossy",
            truncate_ragged_lines=True,
        )
    except pl.exceptions.PolarsError:
        rows = pl.DataFrame()
    if missing := [name for name in columns if name not in rows]:
        raise BadListError(f"{file} is not a table with the column {missing[0]}")
    rows = rows.select(pl.all().str.strip_chars().replace("", None))
    return rows.remove(pl.all_horizontal(pl.all().is_null()))
