"""What kept a study from covering all the days and instruments that were asked for."""

from collections.abc import Iterator
from datetime import date
from typing import cast

import polars as pl

from mdlake.model.markets import LONGEST_CLOSURE
from mdlake.model.schemas import ID
from mdlake.research.studies.population import some
from mdlake.store import tables
from mdlake.store.snapshot import Snapshot

_LONG_WARM_UP = 0.1  # as a share of the bars


def limits(
    snapshot: Snapshot,
    instruments: pl.DataFrame,
    members: pl.DataFrame,
    warm_up: int,
    start: date | None,
    universe: str | None,
) -> Iterator[str]:
    """Describe the limits that bars and memberships set. `instruments` are the members with daily bars."""
    bare = snapshot.read(tables.INSTRUMENTS, members[ID]).join(instruments, ID, "anti")["symbol"].sort()
    if len(bare):
        yield (
            f"{len(bare):,} of {len(bare) + instruments.height:,} instruments have no daily bars and are not "
            f"studied: {some(bare.to_list())}. Load theirs with `mdlake refresh` or `mdlake import`."
        )
    if instruments.is_empty():
        return
    # The middle instrument speaks for all, so that one long series does not hide a limit.
    first, last, bars = instruments.select(
        pl.col("first", "last", "bars").sort().get(instruments.height // 2)
    ).row(0)
    joined, asked = cast(date, members["joined"].min()), max(start or first, first)
    warm = first + (last - first) * min(warm_up / bars, 1)
    if joined - asked > LONGEST_CLOSURE:
        yield (
            f"The universe {universe} limits the span: it has no member before {joined}, though the bars "
            f"begin on {first}. To lift this, load earlier memberships with `mdlake universe`."
        )
    elif start and first - start > LONGEST_CLOSURE:
        yield (
            f"The bars limit the span: most instruments have none before {first}. To lift this, load earlier "
            f"ones with `mdlake refresh --start {start}` or `mdlake import`."
        )
    elif warm - asked > (last - asked) * _LONG_WARM_UP and warm > asked:
        yield (
            f"Warming up limits the span: the scan needs {warm_up + 1:,} bars, and most instruments have "
            f"{bars:,}, from {first}. To lift this, load earlier bars or shorten its longest window."
        )
