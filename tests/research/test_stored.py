import subprocess
import sys
from datetime import UTC, date, datetime, timedelta

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from mdlake.config import FeatureHistory, Settings
from mdlake.model.errors import UsageError
from mdlake.model.timeframes import Timeframe
from mdlake.research.definitions import DEFAULT_FEATURES, DEFAULT_SCANS, check_definitions
from mdlake.research.saved_scans import save_scans
from mdlake.research.stored_features import update_features
from mdlake.store import tables, views
from tests.histories import history
from tests.research.bench import ID, bars, random_bars
from tests.support import make_lake


def test_a_recursive_indicator_is_not_computed_on_a_tail(bench):
    rows = bars([10, 20, 40, 30, 50])
    lake = bench(rows[:2], features={"average": "ema(close, 3)"})
    for count in (3, 4, 5):
        lake.hold(rows[:count])
    assert lake.stored(tables.latest)["average"].item() == pytest.approx(38 + 1 / 3)


def test_only_changed_series_are_recomputed_and_a_second_update_writes_nothing(bench):
    rows = pl.concat([random_bars(0, 50, instrument) for instrument in (1, 2, 3)])
    lake = bench(rows[:-1])
    assert lake.hold(rows) == 1
    before = lake.store.snapshot().manifest
    assert lake.update() == 0
    assert lake.store.snapshot().manifest == before


def test_a_night_reads_no_old_bars(bench):
    """Not even beside an instrument whose last bar is old, nor for a smoother that only a scan uses."""
    rows = pl.concat([random_bars(0, 2000, 2), random_bars(0, 2000, 3)[1200:1700]])  # 1 is the benchmark
    settings = {"features": {"x": "ema(sma(ema(close, 9), 30), 50)"}, "scans": {"dip": "lag(rsi(2), 1) >= 0"}}
    lake = bench(rows.filter(pl.col("date") < rows["date"].max()), **settings)
    lake.hold(rows.with_columns(close=pl.col("close").replace(rows["close"][-1], 77)), update=False)
    expected = lake.features().filter(pl.col(ID).is_last_distinct())["x"]
    with lake.store.transaction() as tx:
        [archive] = [part for part in tx.parts(tables.bars(Timeframe.D1)) if part.period == "archive"]
        tx.path(archive).write_bytes(b"")
        assert update_features(tx, lake.settings) == 2
        assert save_scans(tx, lake.settings, 1) == ({"dip": 1}, [])
        assert tx.read(tables.latest(Timeframe.D1))["x"].to_list() == pytest.approx(expected.to_list())


def test_a_new_recursion_reads_no_old_bars(bench):
    lake = bench(random_bars(0, 2000))
    expected = lake.values("rsi(3) + streak(returns(1) > 0)")[-1]
    snapshot = lake.store.snapshot()
    [archive] = [part for part in snapshot.parts(tables.bars(Timeframe.D1)) if part.period == "archive"]
    snapshot.path(archive).write_bytes(b"")
    hits = lake.scan("rsi(3) + streak(returns(1) > 0) > 0").hits
    assert hits["rsi(3)"].item() + hits["streak(returns(1) > 0)"].item() == pytest.approx(expected, rel=1e-12)


def test_history_starts_on_a_month_counted_from_each_instruments_newest_bar(bench):
    lake = bench(pl.concat([random_bars(0, 700, 1), random_bars(0, 600, 2)]))
    spans = lake.stored().group_by(ID, maintain_order=True).agg(first=pl.min("date"), last=pl.max("date"))
    assert spans.rows() == [(1, date(2020, 9, 1), date(2022, 9, 9)), (2, date(2020, 4, 1), date(2022, 4, 22))]


def test_new_definitions_or_history_rebuild_but_new_spacing_does_not(bench):
    lake = bench(bars(range(1, 100)), features={"x": "sma(close, 2)"})
    lake.settings = Settings(features={"x": "sma( close,2 )"})
    assert lake.update() == 0
    lake.settings = Settings(features={"x": "sma(close, 3)", "up": "close > x"})
    assert lake.update() == 1
    assert lake.stored().select("x", "up").row(-1) == (98, True)
    lake.settings = Settings(features={}, feature_history=FeatureHistory(daily=1))
    assert lake.update() == 1
    shown = views.query(lake.store.snapshot(), "from features_1d")
    assert shown.columns == ["symbol", "date", "close", "adj_close", "factor", ID]
    assert shown["date"].min() == date(2020, 5, 1)


def test_views_and_computed_features_have_one_shape(bench):
    lake = bench(random_bars(0, 300))
    snapshot = lake.store.snapshot()
    assert_frame_equal(views.query(snapshot, "from features_1d order by date"), lake.features())
    assert set(DEFAULT_FEATURES) < set(views.query(snapshot, "from latest_5m").columns)


def test_a_series_that_loses_all_its_bars_loses_its_features(bench):
    lake = bench(pl.concat([bars([1, 2], 1), bars([3, 4], 2)]))
    lake.hold(bars([3, 4], 2))
    for table in (tables.features, tables.latest, tables.feature_state):
        assert set(lake.stored(table)[ID]) == {2}


def test_intraday_features_use_regular_hours(bench):
    start = datetime(2024, 1, 1, 12, tzinfo=UTC)
    stamps = pl.Series([start + timedelta(days=day, hours=hour) for day in range(60) for hour in range(5)])
    flags = ["zero_volume,extended_hours", None, "zero_volume", None, "extended_hours"] * 60
    rows = random_bars(0, 300).with_columns(ts=stamps, date=stamps.dt.date(), flags=pl.Series(flags))
    features = {"x": "ema(sma(close, 4), 30)", "y": "lag(session_vwap(), 4)", "z": "obv()"}
    lake = bench(rows[:1], "1h", features=features)
    for count in (2, 200, 201, 202, 204, 211, 205, 295, 296, 300):
        lake.hold(rows[:count])
    regular = bench(rows.filter(pl.col("ts").dt.hour().is_between(13, 15)), "1h", features=features)
    assert_frame_equal(lake.stored(), regular.stored())
    assert lake.stored()["date"][0] == date(2024, 1, 29)
    for expression in ("x > 0", "sma(close, 9) > 0"):
        assert lake.scan(expression).hits["ts"].to_list() == [stamps[-2]]
        assert lake.scan(expression, stamps[200].date()).hits["ts"].to_list() == [stamps[203]]


def test_a_feature_name_that_postgresql_would_cut_is_refused():
    check_definitions(Settings(features={"f" * 63: "close"}))
    for name in ("f" * 64, "\N{GREEK SMALL LETTER ALPHA}" * 32):
        with pytest.raises(UsageError, match="Shorten this name to 63 bytes"):
            check_definitions(Settings(features={name: "close"}))


def test_a_saved_scan_of_the_last_day_does_not_load_numba(tmp_path):
    lake = make_lake(tmp_path)
    lake.ingest(pl.concat(history(seed, name, 300).frame() for seed, name in enumerate(["AAA", "BBB"])))
    script = (
        "import sys, mdlake\n"
        "lake = mdlake.Lake(sys.argv[1])\n"
        f"assert all(lake.scan_result(name).scanned == 2 for name in {list(DEFAULT_SCANS)})\n"
        "assert 'numba' not in sys.modules\n"
        # A new expression loads the kernels that this process has stored.
        "assert lake.scan('ema(close, 7) > 0').height == 2\n"
    )
    subprocess.run([sys.executable, "-c", script, lake.path], check=True, timeout=120)
