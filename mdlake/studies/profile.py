"""One instrument's profile for `mdlake show`, and the events that are marked on its chart."""

from contextlib import suppress
from dataclasses import dataclass, field, fields
from datetime import date
from typing import Any, cast

import polars as pl

from mdlake.config import Settings
from mdlake.ingest.quarantine import IN_QUARANTINE
from mdlake.model.errors import UsageError
from mdlake.model.faults import Flag
from mdlake.model.schemas import ID
from mdlake.model.timeframes import Timeframe
from mdlake.research.definitions import definitions
from mdlake.research.features import compute_features
from mdlake.research.fundamentals import fundamental_table
from mdlake.research.metrics import last_quarters
from mdlake.research.requirements import check_requirements
from mdlake.research.scan_days import by_market, last_days, scannable
from mdlake.research.scans import values_on
from mdlake.store import tables
from mdlake.store.snapshot import Snapshot
from mdlake.store.tables.gaps import UNFILLED
from mdlake.studies.explain import Value
from mdlake.studies.price_chart import PriceChart

_RECENT_RUNS, _QUARTERS = 200, 8


@dataclass(frozen=True)
class Health:
    series: pl.DataFrame  # timeframe, first, last, bars
    missing_bars: int  # in the gaps of this timeframe
    quarantined: int  # rows still in quarantine
    flags: dict[str, int]  # how many bars of this timeframe have each flag
    last_run: dict[str, Any] | None  # its row of `run_items`


@dataclass(frozen=True)
class Profile(PriceChart):
    features: dict[str, Value]  # the lake's own, on the last finished bar of the timeframe
    scans: list[str] | None  # the saved scans that it matches; None if it has no bar on their day
    universes: list[str]
    actions: pl.DataFrame = field(repr=False)
    fundamentals: dict[str, Any]  # the newest known; empty if none
    health: Health = field(repr=False)
    # The last eight from filings, the oldest first: `period_end`, `filed`, `revenue`, `eps` and the like.
    quarters: pl.DataFrame = field(repr=False)

    @property
    def marks(self) -> dict[date, str]:
        """Map each ex-date to its action's initial. A split wins over a dividend on the same day."""
        return {day: kind[0].upper() for day, kind in self.actions.select("date", "kind").sort("kind").rows()}


def profile(snapshot: Snapshot, settings: Settings, chart: PriceChart) -> Profile:
    """Add an instrument's features, scans, fundamentals and data quality to its chart."""
    instrument, timeframe, bars = chart.instrument[ID], chart.timeframe, chart.candles
    ids, known = [instrument], definitions(settings)
    series = snapshot.read(tables.SERIES, ids).filter(pl.col("bars") > 0, timeframe=timeframe.value)
    features = None
    if series.height:
        features = _values(snapshot, settings, [*known.features], instrument, timeframe, series["last"][0])
    texts = [scan.text for scan in known.scans.values()]
    verdicts = _values(snapshot, settings, texts, instrument, Timeframe.D1, _ahead_on(snapshot, instrument))
    newest = bars["date"][-1] if bars.height else date.min
    latest = fundamental_table(snapshot, ids, None, newest).drop("symbol", "source").to_dicts()
    return Profile(
        **{each.name: getattr(chart, each.name) for each in fields(chart)},
        features=features or {},
        scans=None
        if verdicts is None
        else [name for name, scan in known.scans.items() if verdicts[scan.text]],
        universes=snapshot.read(tables.MEMBERS, ids).filter(pl.col("last").is_null())["universe"].to_list(),
        actions=snapshot.read(tables.ACTIONS, ids).select("date", "kind", "value"),
        fundamentals={name: value for each in latest for name, value in each.items() if value is not None},
        health=_health(snapshot, instrument, timeframe),
        quarters=last_quarters(snapshot, instrument, _QUARTERS),
    )


def marks(
    snapshot: Snapshot, settings: Settings, instrument: int, timeframe: Timeframe, scan: str | None
) -> pl.DataFrame:
    """List the instrument's actions, gaps and scan hits by date."""
    ids = [instrument]
    actions = snapshot.read(tables.ACTIONS, ids).select(
        "date", "kind", detail=pl.col("value").round_sig_figs(6).cast(pl.String).str.strip_suffix(".0")
    )
    gaps = snapshot.read(tables.GAPS, ids).filter(UNFILLED, timeframe=timeframe.value)
    missing = gaps.select(
        date="first_date", kind=pl.lit("gap"), detail=pl.format("{} missing, {}", "bars", "state")
    )
    hits = snapshot.read(tables.SCAN_HITS, ids).select("date", detail="scan")
    if scan:
        hits = hits.filter(detail=scan)
        # A ranked scan would need every other instrument's history, so it shows only its stored hits.
        if not (expression := definitions(settings).scan(scan)).term.node.ranked:
            asked = {"scan_verdict": expression.text}
            verdicts = compute_features(snapshot, settings, asked, ids, Timeframe.D1, None, None)
            hits = verdicts.filter("scan_verdict").select("date", detail=pl.lit(scan)).collect()
    hits = hits.select("date", pl.lit("hit").alias("kind"), "detail")
    return pl.concat([actions, missing, hits]).sort("date", maintain_order=True)


def _ahead_on(snapshot: Snapshot, instrument: int) -> date | None:
    """Return the instrument's last day if it is after its market's, so that scans match the bars shown."""
    listed = scannable(snapshot, Timeframe.D1)
    reached = by_market(last_days(listed))
    return cast(date | None, listed.filter(pl.col(ID) == instrument, pl.col("last") > reached)["last"].max())


def _values(
    snapshot: Snapshot,
    settings: Settings,
    texts: list[str],
    instrument: int,
    timeframe: Timeframe,
    on: date | None,
) -> dict[str, Value] | None:
    """Evaluate the texts. One that needs data which the lake lacks is None here, instead of an error."""
    known, usable = definitions(settings), []
    for text in texts:
        with suppress(UsageError):
            check_requirements(snapshot, timeframe, [known.value(text)], None, on)
            usable.append(text)
    found = values_on(snapshot, settings, usable, instrument, timeframe, on, None)
    return None if found is None else dict.fromkeys(texts) | found


def _health(snapshot: Snapshot, instrument: int, timeframe: Timeframe) -> Health:
    ids = [instrument]
    flags = snapshot.scan(tables.bars(timeframe), ids).select("flags").drop_nulls().collect()["flags"]
    counts = flags.str.split(",").explode(empty_as_null=False).value_counts().sort("flags").rows()
    recent = snapshot.read(tables.RUNS)["run"].tail(_RECENT_RUNS)
    items = snapshot.scan(tables.RUN_ITEMS, recent).filter(
        pl.col(ID) == instrument, timeframe=timeframe.value
    )
    return Health(
        snapshot.read(tables.SERIES, ids)
        .filter(pl.col("bars") > 0)
        .select("timeframe", "first", "last", "bars"),
        int(snapshot.read(tables.GAPS, ids).filter(UNFILLED, timeframe=timeframe.value)["bars"].sum()),
        snapshot.read(tables.QUARANTINE, ids).filter(state=IN_QUARANTINE).height,
        {flag: count for flag, count in counts if flag.upper() != Flag.EXTENDED_HOURS.name},
        next(iter(items.sort("run").tail(1).collect().to_dicts()), None),
    )
