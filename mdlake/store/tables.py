"""Every stored table. Columns use only types that Spark and Trino read too."""

from dataclasses import dataclass
from functools import cache

import polars as pl

from mdlake.model.schemas import ID, INSTANT, OHLCV, Columns, time_schema
from mdlake.model.timeframes import Timeframe

_TEXT, _DATE, _FLAG, _NUMBER = pl.String(), pl.Date(), pl.Boolean(), pl.Float64()
_SERIAL, _COUNT, _RANK = pl.Int32(), pl.Int64(), pl.Int8()
_OHLCV: Columns = dict.fromkeys(OHLCV, _NUMBER)

OUTCOMES = ["inserted", "updated", "unchanged", "quarantined", "skipped"]


@dataclass(frozen=True, eq=False)
class Table:
    name: str
    columns: Columns
    key: tuple[str, ...]  # the sort order; the first is an integer, and files are cut along it
    timeframe: Timeframe | None = None
    periods: Timeframe | None = None  # cut by `date` too, into periods that suit this timeframe
    open_ended: bool = False  # the user's features add columns
    part_rows: int = 100_000

    @property
    def folder(self) -> str:
        return f"{self.name}/timeframe={self.timeframe}" if self.timeframe else self.name

    def empty(self) -> pl.DataFrame:
        return pl.DataFrame(schema=self.columns)

    def conform(self, rows: pl.DataFrame) -> pl.DataFrame:
        """`rows` in this table's columns and types, with nulls for those that it lacks."""
        given = set(rows.columns)
        filled = rows.with_columns(
            pl.col(name).cast(kind) if name in given else pl.lit(None, kind).alias(name)
            for name, kind in self.columns.items()
        )
        added = [name for name in rows.columns if name not in self.columns] if self.open_ended else []
        return filled.select(*self.columns, *added)


@cache
def bars(timeframe: Timeframe) -> Table:
    columns: Columns = {
        ID: _SERIAL,
        **time_schema(timeframe),
        **_OHLCV,
        "source": _TEXT,
        "flags": _TEXT,
        "basis": _TEXT,
        "adjusted_to": _DATE,  # the day that an adjusted file's prices were true on
        "rank": _RANK,
        "run": _SERIAL,
        # Cumulative from the first action on, so that a new action leaves earlier bars alone.
        "forward": _NUMBER,
        "forward_split": _NUMBER,
    }
    return Table("bars", columns, (ID, timeframe.key), timeframe, timeframe, part_rows=1_000_000)


def _feature_columns(timeframe: Timeframe) -> Columns:
    return {ID: _SERIAL, **time_schema(timeframe), "close": _NUMBER, "forward": _NUMBER}


@cache
def features(timeframe: Timeframe) -> Table:
    key = (ID, timeframe.key)
    return Table("features", _feature_columns(timeframe), key, timeframe, timeframe, True, 1_000_000)


@cache
def latest(timeframe: Timeframe) -> Table:
    return Table("latest", _feature_columns(timeframe), (ID,), timeframe, open_ended=True)


@cache
def feature_state(timeframe: Timeframe) -> Table:
    """What recursive indicators need to go on from where they stopped."""
    return Table("feature_state", {ID: _SERIAL}, (ID,), timeframe, open_ended=True)


INSTRUMENTS = Table(
    "instruments",
    {
        ID: _SERIAL,
        "symbol": _TEXT,
        "name": _TEXT,
        "asset_class": _TEXT,
        "market": _TEXT,
        "calendar": _TEXT,
        "zone": _TEXT,
        "currency": _TEXT,
        "benchmark": _TEXT,
        "provider": _TEXT,  # null: never fetched
        "pinned": _FLAG,  # the provider was chosen for it, and does not follow [routes]
        "timeframes": _TEXT,
        "active": _FLAG,
    },
    (ID,),
)
PROVIDER_SYMBOLS = Table(
    "provider_symbols",
    {ID: _SERIAL, "provider": _TEXT, "provider_symbol": _TEXT, "first": _DATE, "last": _DATE},
    (ID, "provider", "first"),
)
MEMBERS = Table(
    "members", {ID: _SERIAL, "universe": _TEXT, "first": _DATE, "last": _DATE}, (ID, "universe", "first")
)

SERIES = Table(
    "series",
    {
        ID: _SERIAL,
        "timeframe": _TEXT,
        "first": _DATE,
        "last": _DATE,
        "bars": _COUNT,
        "has_volume": _FLAG,
        "adjusted_to": _DATE,  # the latest of its bars'; null if all came in as traded
        "fetched_to": INSTANT,  # the opening of the newest sound bar that a provider gave
        "changed_from": _DATE,  # features from this day on are out of date
    },
    (ID, "timeframe"),
)
# Each instrument's forward factors on its newest stored day: dividing by them adjusts to today.
SCALES = Table("scales", {ID: _SERIAL, "scale": _NUMBER, "split_scale": _NUMBER}, (ID,))
ACTIONS = Table(
    "actions",
    {
        ID: _SERIAL,
        "date": _DATE,
        "kind": _TEXT,
        "value": _NUMBER,
        "step": _NUMBER,  # what it multiplies earlier prices by
        "source": _TEXT,
        "adjusted_to": _DATE,  # a dividend from an adjusted file was per share of this day
        "rank": _RANK,
        "run": _SERIAL,
    },
    (ID, "date", "kind"),
)
ACTION_COVERAGE = Table(
    "action_coverage",
    {ID: _SERIAL, "kind": _TEXT, "source": _TEXT, "first": _DATE, "last": _DATE, "rank": _RANK},
    (ID, "kind", "source", "first"),
)

_COUNTS: Columns = dict.fromkeys(["received", *OUTCOMES, "new_actions"], _COUNT)
RUNS = Table(
    "runs",
    {
        "run": _SERIAL,
        "command": _TEXT,
        "status": _TEXT,
        "started": INSTANT,
        "finished": INSTANT,
        "timeframes": _TEXT,
        **dict.fromkeys(["requested", "succeeded", "failed"], _COUNT),
        **_COUNTS,
        "features_recomputed": _FLAG,
        "message": _TEXT,
    },
    ("run",),
    part_rows=5_000,
)
RUN_ITEMS = Table(
    "run_items",
    {
        "run": _SERIAL,
        "symbol": _TEXT,  # or the file that could not be read
        "timeframe": _TEXT,
        "source": _TEXT,
        "status": _TEXT,
        "cause": _TEXT,
        "reason": _TEXT,
        **_COUNTS,
        ID: _SERIAL,
    },
    ("run", "symbol", "timeframe"),
    part_rows=20_000,
)
RUN_CHECKS = Table(
    "run_checks",
    {
        "run": _SERIAL,
        ID: _SERIAL,
        "timeframe": _TEXT,
        "outcome": _TEXT,
        "check_name": _TEXT,
        "reason": _TEXT,
        "rows": _COUNT,
    },
    ("run", ID),
    part_rows=20_000,
)
# A bar, or with a null timeframe an action.
_ENTRY: Columns = {
    "timeframe": _TEXT,
    "date": _DATE,
    "ts": INSTANT,
    **_OHLCV,
    "kind": _TEXT,
    "value": _NUMBER,
    "source": _TEXT,
    "basis": _TEXT,
    "adjusted_to": _DATE,
    "rank": _RANK,
}
QUARANTINE = Table(
    "quarantine",
    {ID: _SERIAL, **_ENTRY, "check_name": _TEXT, "reason": _TEXT, "state": _TEXT, "run": _SERIAL},
    (ID, "date", "ts"),
)
REVISIONS = Table(
    "revisions",
    {"run": _SERIAL, ID: _SERIAL, **_ENTRY, "flags": _TEXT, "written_by": _SERIAL, "reason": _TEXT},
    ("run", ID, "date", "ts"),
    part_rows=20_000,
)
ALERTS = Table(
    "alerts",
    {"run": _SERIAL, "raised": INSTANT, "kind": _TEXT, ID: _SERIAL, "message": _TEXT},
    ("run", ID),
    part_rows=20_000,
)
SCAN_HITS = Table(
    "scan_hits",
    {ID: _SERIAL, "date": _DATE, "scan": _TEXT, "close": _NUMBER, "expression": _TEXT, "run": _SERIAL},
    (ID, "date", "scan"),
    periods=Timeframe.D1,
    part_rows=1_000_000,
)

ALL = [
    *(table(timeframe) for table in (bars, features, latest, feature_state) for timeframe in Timeframe),
    *(INSTRUMENTS, PROVIDER_SYMBOLS, MEMBERS, SERIES, SCALES, ACTIONS, ACTION_COVERAGE),
    *(RUNS, RUN_ITEMS, RUN_CHECKS, QUARANTINE, REVISIONS, ALERTS, SCAN_HITS),
]
