"""A store whose bars a test sets directly, marked as a merge would mark them."""

from datetime import date

import numpy as np
import polars as pl

from mdlake.config import Settings
from mdlake.events import Bus
from mdlake.model.timeframes import Timeframe
from mdlake.research.features import compute_features
from mdlake.research.scans import Layout, run_scan, scan_range
from mdlake.research.stored_features import update_features
from mdlake.store import tables
from mdlake.store.store import Store
from tests.support import copy_empty_store

ID = "instrument_id"


def weekdays(count, start=date(2020, 1, 6)):
    days = pl.date_range(start, date(2060, 1, 1), eager=True)
    return days.filter(days.dt.weekday() < 6)[:count]


def bars(close, instrument=1, **columns):
    close = pl.Series(close, dtype=pl.Float64)
    usual = {"date": weekdays(len(close)), "open": close, "high": close, "low": close, "close": close}
    plain = {ID: instrument, "volume": 1e6, "forward": 1.0, "forward_split": 1.0}
    return pl.DataFrame(usual | plain | columns, strict=False).cast({"volume": pl.Float64})


def random_bars(seed, count, instrument=1):
    """Prices in cents with flat spells, splits, dividends, and volumes that are zero or missing."""
    random = np.random.default_rng([seed, instrument])
    split = np.where(random.random(count) < 0.01, random.choice([7, 0.5, 0.25], count), 1).cumprod()
    forward = split * np.where(random.random(count) < 0.03, 1.013, 1).cumprod()
    steps = random.normal(0, 0.02, count) * (random.random(count) < 0.8)
    close = (500 * np.exp(steps.cumsum()) / split).round(2) + 1
    volume = pl.Series(random.integers(0, 9, count) * 1e5).set(pl.Series(random.random(count) < 0.04), None)
    spread = {"open": close + 0.25, "high": close + random.choice([0.25, 2], count), "low": close - 0.5}
    return bars(close, instrument, volume=volume, forward=forward, forward_split=split, **spread)


class Bench:
    def __init__(self, root, timeframe="1d", **settings):
        copy_empty_store(root, None)
        self.store, self.timeframe = Store(root, Bus()), Timeframe(timeframe)
        self.settings = Settings(**settings)

    def hold(self, rows, update=True, markets=None, inactive=(), delisted=None):
        """Make `rows` all the bars there are. Returns how many series were recomputed."""
        table, day = tables.bars(self.timeframe), pl.col("date")
        rows = table.conform(rows).sort(table.key)
        with self.store.transaction() as tx:
            differing = pl.concat([tx.read(table), rows]).unique(keep="none")
            marks = pl.concat(
                [differing.select(ID, "date"), tx.read(tables.SERIES).select(ID, date="changed_from")]
            )
            spans = rows.group_by(ID).agg(first=day.min(), last=day.max(), bars=pl.len())
            series = marks.group_by(ID).agg(changed_from=day.min()).join(spans, ID, "left")
            series = series.with_columns(pl.col("bars").fill_null(0), timeframe=pl.lit(self.timeframe.value))
            instruments = series.select(
                ID,
                symbol="S" + pl.col(ID).cast(pl.String),
                market=pl.col(ID).replace_strict(markets or {0: "US"}, default="US"),
                asset_class=pl.lit("EQUITY"),
                currency=pl.lit("USD"),
                benchmark=pl.lit("S1"),
                delisted=pl.col(ID).replace_strict(delisted or {0: None}, default=None, return_dtype=pl.Date),
                active=~pl.col(ID).is_in(list(inactive)),
            )
            scales = rows.group_by(ID).agg(scale=pl.last("forward"), split_scale=pl.last("forward_split"))
            for each, content in [
                (table, rows),
                (tables.SERIES, series),
                (tables.INSTRUMENTS, instruments),
                (tables.SCALES, scales),
            ]:
                tx.reset(each, content)
            return update_features(tx, self.settings) if update else None

    def update(self):
        with self.store.transaction() as tx:
            return update_features(tx, self.settings)

    def stored(self, table=tables.features):
        return self.store.snapshot().read(table(self.timeframe))

    def features(self, expressions=None, start=None, end=None):
        snapshot = self.store.snapshot()
        rows = compute_features(snapshot, self.settings, expressions, None, self.timeframe, start, end)
        return rows.collect().sort(ID, maintain_order=True)

    def values(self, expression):
        return self.features({"x": expression})["x"].to_list()

    def scan(self, expression, on=None, universe=None, **layout):
        asked = self.store.snapshot(), self.settings, expression, self.timeframe
        return run_scan(*asked, on, universe, Layout(**layout))

    def scan_range(self, expression, start=None, end=None, universe=None, **layout):
        asked = self.store.snapshot(), self.settings, expression, self.timeframe
        return scan_range(*asked, start, end, universe, Layout(**layout))

    def put(self, table, **columns):
        with self.store.transaction() as tx:
            tx.append(table, pl.DataFrame(columns))
