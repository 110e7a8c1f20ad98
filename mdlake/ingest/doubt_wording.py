"""How doubts are put into words, the same for `status`, the terminal UI and every notice."""

from datetime import date
from typing import Any

import polars as pl

from mdlake.model.wording import counted, name_some

_MOST_EXPLAINED = 3
_YEAR_DAYS = 365  # about as far as the longest usual indicators look back
_ALL = '`mdlake sql "from doubts"` gives each cause and the command that settles it.'


def cause_of(doubt: dict[str, Any]) -> str:
    """Name the instrument and the evidence, from a row of `open_doubts`."""
    return f"{doubt['symbol']}: {doubt['reason']}."


def explained(doubt: dict[str, Any]) -> str:
    return f"{cause_of(doubt)} Settle it with `{doubt['command']}`."


def is_old(start: date | None) -> pl.Expr:
    """Find the doubts that are only listed, and lie over a year before the first day of a result."""
    before = (pl.lit(start, pl.Date) - pl.col("date")).dt.total_days() > _YEAR_DAYS
    return ~pl.col("serious") & before.fill_null(False)


def notice(shown: pl.DataFrame, others: pl.DataFrame, noun: str, start: date | None) -> str:
    """Explain the first doubts about what a result shows, and count the `others` that it was computed from.

    `noun` names what it shows, such as "hit". The text is a few lines, however many doubts there are.
    Its details are indented below its headlines.
    """
    old = pl.concat([shown, others]).filter(is_old(start))
    shown, others = (by_priority(each.filter(~is_old(start))) for each in (shown, others))
    lines = []
    if shown.height:
        lines.append(f"In doubt: the prices of {counted(shown['symbol'].n_unique(), noun)}.")
        lines += [f"  {explained(doubt)}" for doubt in shown.head(_MOST_EXPLAINED).to_dicts()]
        if (rest := shown.slice(_MOST_EXPLAINED)).height:
            lines.append(f"  And {counted(rest.height, 'more doubt')}: {name_some(symbols_of(rest))}.")
    if names := symbols_of(others):
        opening = "Also in doubt" if lines else "In doubt"
        count = counted(len(names), "other instrument" if lines else "instrument")
        lines.append(f"{opening}: the prices of {count} that this result depends on ({name_some(names)}).")
    if others.height == 1:
        lines.append(f"  {explained(others.row(0, named=True))}")
    if old.height:
        lines.append(
            f"Older history, up to {old['date'].max()!s}, is in doubt for {name_some(symbols_of(old), 3)}."
        )
    if shown.height > _MOST_EXPLAINED or others.height > 1 or old.height:
        lines.append(f"  {_ALL}")
    return "\n".join(lines)


def by_priority(doubts: pl.DataFrame) -> pl.DataFrame:
    """Put serious and recent doubts first, and let no instrument with many doubts crowd out the others."""
    ranked = doubts.sort("serious", "date", descending=True, maintain_order=True)
    return ranked.sort(~pl.col("serious"), pl.int_range(pl.len()).over("symbol"), maintain_order=True)


def symbols_of(doubts: pl.DataFrame) -> list[str]:
    return doubts["symbol"].unique(maintain_order=True).to_list()
