"""The main job on real files."""

import zipfile
from datetime import date

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from tests.support import OHLCV, PRICES, Desk, make_lake, mdlake


@pytest.fixture(scope="module")
def aapl(data):
    file = pl.read_csv(data / "as_traded/alpha_vantage/daily_adjusted_AAPL.csv", infer_schema_length=None)
    rows = file.select(
        pl.lit("AAPL").alias("symbol"),
        pl.col("timestamp").str.to_date("%m/%d/%y").alias("date"),
        pl.col(OHLCV).cast(pl.Float64),
        dividend="dividend_amount",
        split=pl.col("split_coefficient").round(3),
    ).sort("date")
    events = rows.unpivot(["dividend", "split"], index="date", variable_name="kind").filter(
        pl.col("value") != pl.when(kind="split").then(1).otherwise(0)
    )
    return rows.drop("dividend", "split"), events.sort("date", "kind")


def test_aapl_night_by_night_equals_the_file_and_one_fresh_download(tmp_path, yahoo, aapl):
    bars, events = aapl
    nightly, fresh = Desk(tmp_path / "nightly", yahoo), Desk(tmp_path / "fresh", yahoo)
    for desk in (nightly, fresh):
        desk.serve(bars, events)
    days = bars["date"]
    around_splits = [
        days.index_of(day) + offset
        for day in (date(2014, 6, 9), date(2020, 8, 31))
        for offset in range(-3, 7)
    ]
    for night in sorted({*around_splits, *range(0, len(days), 400), len(days) - 1}):
        assert nightly.refresh(days[night]).status == "done"
    fresh.refresh(days[-1])

    assert nightly.lake.runs().select("updated", "quarantined").sum().row(0) == (0, 0)
    assert nightly.lake.sql("from revisions").is_empty()
    for desk in (nightly, fresh):
        assert_frame_equal(
            desk.lake.bars(adjusted=False).collect().select(bars.columns), bars, rel_tol=2e-7, abs_tol=0
        )
        assert_frame_equal(
            desk.lake.sql("select date, kind, value from actions order by all"), events, rel_tol=1e-6
        )
    assert nightly.lake.bars("AAPL", start="2014-06-06", end="2014-06-09", adjusted=False).collect()[
        "close"
    ].to_list() == [645.57, 93.70]
    for view in ("adjusted_1d", "features_1d"):
        query = f"from {view} order by date"
        assert_frame_equal(nightly.lake.sql(query), fresh.lake.sql(query), rel_tol=1e-6, abs_tol=1e-6)


def test_adjusted_prices_agree_with_leans_factor_file(lake, data, aapl):
    with zipfile.ZipFile(data / "as_traded/lean/daily/aapl.zip") as archive:
        file = pl.read_csv(archive.read("aapl.csv"), has_header=False, new_columns=["date", *OHLCV])
    bars = file.with_columns(
        pl.col("date").str.to_date("%Y%m%d %H:%M"), pl.col(PRICES) / 10_000, symbol=pl.lit("AAPL")
    )
    lake.ingest(bars.join(aapl[1].pivot("kind", index="date"), "date", "left"))

    lean = pl.read_csv(
        data / "as_traded/lean/factor_files/aapl.csv",
        has_header=False,
        new_columns=["date", "price", "shares", "reference"],
        infer_schema_length=None,
    ).with_columns(pl.col("date").cast(pl.String).str.to_date("%Y%m%d"))
    expected = bars.join_asof(lean, on="date", strategy="forward")
    adjusted = lake.bars("AAPL").collect()
    assert adjusted.height == 5849
    # Lean writes its split factors to six digits.
    assert (
        adjusted["close"] / (expected["close"] * expected["price"] * expected["shares"]) - 1
    ).abs().max() < 5e-6
    assert (adjusted["split_factor"] / expected["shares"] - 1).abs().max() < 5e-6


def test_the_505_stocks_import_with_every_row_accounted_for(tmp_path, data):
    lake, folder = make_lake(tmp_path), data / "universe/sp500_2013_2018"
    assert mdlake("--lake", lake.path, "import", folder).returncode == 0
    rows = pl.read_csv(
        folder / "*.csv.gz",
        try_parse_dates=True,
        infer_schema_length=None,
        schema_overrides=dict.fromkeys(OHLCV, pl.Float64),
    )
    rows = rows.rename({"Name": "symbol"}).select("symbol", "date", *OHLCV)
    sound = pl.all_horizontal(pl.col("open", "close").is_between("low", "high")).fill_null(False)

    report = lake.report(1)
    assert (report.requested, report.failed, report.received) == (505, 0, 619_040)
    assert (report.inserted, report.quarantined, report.skipped) == (619_040 - 23, 11 + 12, 0)
    for view, expected in (("bars_1d", rows.filter(sound)), ("quarantine", rows.filter(~sound))):
        assert_frame_equal(
            lake.sql(f"select {', '.join(rows.columns)} from {view}"), expected, check_row_order=False
        )

    last = (
        rows.filter(sound)
        .sort("date")
        .group_by("symbol")
        .agg(pl.col("close").last(), mean=pl.col("close").tail(200).mean(), bars=pl.len())
    )
    above = last.filter(pl.col("bars") >= 200, pl.col("close") > pl.col("mean"))["symbol"]
    assert lake.scan("close > sma(close, 200)")["symbol"].to_list() == sorted(above)
    assert lake.sql("from latest_1d").height == 505
    assert lake.sql("select distinct date from scan_hits").rows() == [(date(2018, 2, 7),)]
