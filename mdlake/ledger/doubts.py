"""Doubts, which record evidence that an instrument's prices may be wrong, and the notices about them.

`pipeline.evidence`, `pipeline.second_opinion` and `ingest.corrections` raise them. While one is open, its
instrument is audited.
"""

from collections.abc import Iterable
from datetime import date, datetime, timedelta
from enum import Enum
from typing import Any

import polars as pl

from mdlake.model.schemas import ID
from mdlake.model.text import counted, name_some
from mdlake.store import tables
from mdlake.store.snapshot import Snapshot
from mdlake.store.transaction import Transaction

# A serious doubt makes the lake untrusted, a listed one is shown, and a watched one is only audited.
SERIOUS, LISTED, WATCHED = "serious", "listed", "watched"
# Two reads that lie at least this far apart were made on different nights.
NIGHT = timedelta(hours=12)
# Evidence about older prices than this is seldom serious.
YEAR = timedelta(days=365)
IS_OPEN = pl.col("settled_by").is_null()
CONFIRM = pl.format("mdlake fix SYMBOL --on {} --confirm", "date")
_KEY = list(tables.DOUBTS.key)
_MOST_EXPLAINED, _MOST_NAMED = 3, 6
_YEAR_DAYS = 365  # about as far as the longest usual indicators look back
_ALL = '`mdlake sql "from doubts"` gives each cause and the command that settles it.'


class Cause(Enum):
    """Each cause has a stored name, and an age in days from which the provider can settle it.

    The provider settles it by agreeing with the lake on a later night. A cause without an age stays open
    until its evidence is gone.
    """

    LARGE_MOVE = "large move", 0
    UNCHECKED_JOIN = "unchecked join", 0
    NEW_ACTION = "new action", 0
    UNEXPLAINED_RESCALE = "unexplained rescale", 14
    DAMAGED_HISTORY = "damaged history", 14
    CORRECTED = "corrected", 30
    MISSING_BARS = "missing bars", 30
    # Providers have been seen to list a split, or to replace a stale bar, some weeks late.
    UNLISTED_SPLIT = "unlisted split", 90
    REPEATED_BAR = "repeated bar", 90
    CHANGED_HISTORY = "changed history", None
    DISPUTED = "disputed", None
    WRONG_SCALE = "wrong scale", None
    WRONG_MARKET = "wrong market", None
    STRAY_FIX = "stray fix", None
    QUARANTINED_BARS = "quarantined bars", None
    QUARANTINED_ACTION = "quarantined action", None

    def __init__(self, label: str, settles_after: int | None) -> None:
        self.label, self.settles_after = label, settles_after


def open_doubts(snapshot: Snapshot, ids: Iterable[int] | None = None) -> pl.DataFrame:
    """List the open doubts that a user should know of, the serious ones first, as the `doubts` view does."""
    found = snapshot.read(tables.DOUBTS, ids).filter(IS_OPEN, pl.col("level") != WATCHED)
    symbols = snapshot.read(tables.INSTRUMENTS, found[ID], columns=[ID, "symbol"])
    return (
        found.join(symbols, ID)
        .select(
            ID,
            "symbol",
            "cause",
            "date",
            "since",
            "reason",
            command=pl.col("command").str.split("SYMBOL").list.join(pl.col("symbol")),
            serious=pl.col("level") == SERIOUS,
        )
        .sort("serious", "symbol", "date", "cause", descending=[True, False, True, False])
    )


def describe(
    rows: pl.DataFrame,
    cause: Cause,
    level: pl.Expr | str = WATCHED,
    reason: pl.Expr | None = None,
    command: pl.Expr | None = None,
) -> pl.DataFrame:
    """Make a doubt of each row, which has an `instrument_id` and a `date`."""
    described = rows.with_columns(
        cause=pl.lit(cause.label),
        level=pl.lit(level) if isinstance(level, str) else level,
        reason=reason,
        command=command,
        since=None,
        settled_by=None,
    )
    return tables.DOUBTS.conform(described)


def serious_if(condition: pl.Expr) -> pl.Expr:
    return pl.when(condition).then(pl.lit(SERIOUS)).otherwise(pl.lit(LISTED))


def replace(tx: Transaction, outdated: pl.DataFrame, found: pl.DataFrame, now: datetime) -> None:
    """Store the doubts `found` in place of the `outdated` ones. A known doubt keeps its age and its state."""
    if outdated.is_empty() and found.is_empty():
        return
    known = tx.read(tables.DOUBTS, pl.concat([outdated[ID], found[ID]]).unique())
    before = known.join(pl.concat([outdated[_KEY], found[_KEY]]), _KEY, "semi")
    # A move that is revised to another size is new evidence, which nothing has confirmed yet.
    revised = before.filter(cause=Cause.LARGE_MOVE.label).join(found, [*_KEY, "reason"], "anti")
    state = before.join(revised, _KEY, "anti").select(*_KEY, "since", "settled_by")
    after = tables.DOUBTS.conform(
        found.unique(_KEY, keep="first", maintain_order=True)
        .drop("since", "settled_by")
        .join(state, _KEY, "left")
        .with_columns(pl.col("since").fill_null(now))
    )
    if not after.sort(_KEY).equals(before.sort(_KEY)):
        tx.swap(tables.DOUBTS, before[_KEY], after)


def settle(tx: Transaction, doubts: pl.DataFrame, run: int | None) -> None:
    """Mark stored doubts as settled by `run`, or reopen them if it is None."""
    tx.put(tables.DOUBTS, doubts.with_columns(settled_by=pl.lit(run)))


def settle_confirmed(
    tx: Transaction, confirmed: pl.DataFrame, excepted: pl.DataFrame, run: int, now: datetime
) -> None:
    """Settle earlier nights' doubts for the instruments whose provider agrees with the lake since `first`.

    If `confirmed` has a `last` day, later doubts stay open. So do those about the `excepted` days.
    """
    settles_after = pl.col("cause").replace_strict(
        {cause.label: cause.settles_after for cause in Cause}, return_dtype=pl.Int32
    )
    doubts = tx.read(tables.DOUBTS, confirmed[ID]).join(confirmed.select(ID, pl.col("^(first|last)$")), ID)
    settled = doubts.join(excepted, [ID, "date"], "anti").filter(
        IS_OPEN,
        pl.col("since") <= now - NIGHT,
        (pl.col("date") >= pl.col("first")).fill_null(True),
        pl.col("date") <= pl.col("last") if "last" in confirmed else True,
        (pl.lit(now.date()) - pl.col("date")).dt.total_days() >= settles_after,
    )
    settle(tx, settled, run)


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


def cause_of(doubt: dict[str, Any]) -> str:
    """Name the instrument and the evidence, from a row of `open_doubts`."""
    return f"{doubt['symbol']}: {doubt['reason']}."


def explained(doubt: dict[str, Any]) -> str:
    return f"{cause_of(doubt)} Settle it with `{doubt['command']}`."


def is_old(start: date | None) -> pl.Expr:
    """Find the doubts that are only listed, and lie over a year before the first day of a result."""
    before = (pl.lit(start, pl.Date) - pl.col("date")).dt.total_days() > _YEAR_DAYS
    return ~pl.col("serious") & before.fill_null(False)


def by_priority(doubts: pl.DataFrame) -> pl.DataFrame:
    """Sort serious and recent doubts first, without letting one instrument crowd out the others."""
    ranked = doubts.sort("serious", "date", descending=True, maintain_order=True)
    return ranked.sort(~pl.col("serious"), pl.int_range(pl.len()).over("symbol"), maintain_order=True)


def symbols_of(doubts: pl.DataFrame) -> list[str]:
    return doubts["symbol"].unique(maintain_order=True).to_list()


def doubts_by_cause(doubts: pl.DataFrame) -> str:
    """Name the instruments in doubt. If they are too many to name, count them by cause instead."""
    if len(names := symbols_of(doubts)) <= _MOST_NAMED:
        return name_some(names, _MOST_NAMED)
    causes = doubts.group_by("cause").agg(pl.col("symbol").unique(maintain_order=True))
    largest_first = causes.sort(-pl.col("symbol").list.len().cast(pl.Int64), "cause")
    return "; ".join(f"{cause} for {name_some(symbols, 3)}" for cause, symbols in largest_first.iter_rows())
