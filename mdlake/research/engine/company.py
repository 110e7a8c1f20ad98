"""Company facts as they were known on each bar."""

from collections.abc import Collection

import polars as pl

from mdlake.model.schemas import ID
from mdlake.model.timeframes import Timeframe
from mdlake.research import history
from mdlake.research.language.facts import DAYS_TO
from mdlake.store import tables
from mdlake.store.snapshot import Snapshot

_BASE = ["close", "forward_split"]  # of the last daily bar when the facts were reported


def as_known(
    snapshot: Snapshot, timeframe: Timeframe, rows: pl.DataFrame, names: Collection[str]
) -> pl.DataFrame:
    """The named facts for each of `rows`. A date comes as text, or as the days left until it."""
    day, known = pl.col("date"), pl.col("known")
    # Nothing says at what hour a fact became known, so bars inside that day do not see it.
    rows = rows.select(ID, "date", known=day - pl.duration(days=int(timeframe.intraday)))
    ranges = rows.group_by(ID).agg(_from=known.min(), _to=known.max())
    own = list({name.removeprefix(DAYS_TO) for name in names if name not in _BASE})
    reports = snapshot.read(tables.FUNDAMENTALS, ranges[ID], columns=[ID, "known", *own])
    replaced = (known.shift(-1).over(ID) <= pl.col("_from")).fill_null(False)
    reports = reports.join(ranges, ID, maintain_order="left").filter(known <= pl.col("_to"), ~replaced)
    if set(_BASE) & set(names):
        reports = _with_base(snapshot, reports)
    found = rows.join_asof(reports, on="known", by=ID, check_sortedness=False)
    dates = [name for name in own if reports[name].dtype == pl.Date]
    coming = {name: pl.when(pl.col(name) >= day).then(name) for name in dates}
    return found.with_columns(
        **{name: event.cast(pl.String) for name, event in coming.items()},
        **{DAYS_TO + name: (event - day).dt.total_days().cast(pl.Float64) for name, event in coming.items()},
    )


def _with_base(snapshot: Snapshot, reports: pl.DataFrame) -> pl.DataFrame:
    ranges = reports.group_by(ID).agg(anchor=pl.min("known"), until=pl.max("known"))
    spans = history.stored_series(snapshot, Timeframe.D1, ranges[ID]).join(ranges, ID, maintain_order="left")
    columns = [ID, "date", *_BASE]
    batches = history.batches(snapshot, Timeframe.D1, spans, columns, lookback=1)
    bars = pl.concat([tables.bars(Timeframe.D1).empty()[columns], *(rows[columns] for rows in batches)])
    return reports.join_asof(bars.rename({"date": "known"}), on="known", by=ID, check_sortedness=False)
