"""The six promises, as seeded properties of the public API."""

import random
import subprocess
import sysconfig
import threading
from datetime import UTC, datetime, timedelta
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal
from pytest import approx

from mdlake import Lake
from tests.fakes import exchanges
from tests.histories import history
from tests.support import OHLCV, PRICES, Clock, Desk, column, daily, make_lake, outcomes

SYMBOLS = ["AAA", "BBB", "CCC"]
DATA = {
    "bars_1d": "symbol, date, open, high, low, close, volume, source, flags",
    "adjusted_1d": "* exclude (instrument_id)",
    "actions": "symbol, date, kind, value, step",
    "features_1d": "* exclude (instrument_id)",
    "latest_1d": "* exclude (instrument_id)",
}
seeds = pytest.mark.parametrize("seed", range(4))


def contents(lake, views=DATA):
    return {view: lake.sql(f"select {columns} from {view} order by all") for view, columns in views.items()}


def as_published(truth, day, chance):
    """What a provider shows on `day`: its last three bars may be provisional or late, a dividend late."""
    known = truth.until(day)
    recent = pl.int_range(pl.len()) >= pl.len() - 3

    def sometimes():
        return recent & pl.Series([chance.random() < 0.3 for _ in range(known.bars.height)])

    provisional = known.bars.with_columns(close=pl.when(sometimes()).then("open").otherwise("close"))
    late = (
        (pl.col("kind") == "dividend") & (pl.col("date") > day - timedelta(days=20)) & (chance.random() < 0.3)
    )
    return provisional.filter(~sometimes()), known.actions.filter(~late)


@seeds
def test_nightly_equals_fresh(tmp_path, yahoo, seed):
    chance, truths = random.Random(seed), [history(seed, symbol) for symbol in SYMBOLS]
    days = truths[0].bars["date"].to_list()
    nightly, fresh = Desk(tmp_path / "nightly", yahoo), Desk(tmp_path / "fresh", yahoo)
    for day in sorted(chance.sample(days[5:-1], 14)):
        for truth in truths:
            nightly.serve(*as_published(truth, day, chance))
        assert nightly.refresh(day).status == "done"
    for desk in (nightly, fresh):
        for truth in truths:
            desk.serve(truth.bars, truth.actions)
        desk.refresh(days[-1])

    expected = contents(fresh.lake)
    for view, rows in contents(nightly.lake).items():
        assert_frame_equal(rows, expected[view], rel_tol=1e-9, abs_tol=1e-9)
    assert_frame_equal(expected["bars_1d"].drop("source", "flags"), pl.concat(truth.bars for truth in truths))

    everything = dict.fromkeys([*DATA, "revisions", "quarantine", "scan_hits", "instruments"], "*")
    before = contents(nightly.lake, everything)
    nightly.refresh(days[-1])
    for view, rows in contents(nightly.lake, everything).items():
        assert_frame_equal(rows, before[view], check_exact=True)


@seeds
def test_one_adjustment(lake, seed):
    truth = history(seed)
    pieces = list(truth.frame().iter_slices(17))
    random.Random(seed).shuffle(pieces)
    for piece in pieces:
        lake.ingest(piece)
    factors = pl.Series(truth.factors())
    adjusted = approx((truth.bars["close"] * factors).to_list(), rel=1e-12)

    assert lake.bars("AAA").collect()["close"].to_list() == adjusted
    assert column(lake, "select close from adjusted_1d order by date") == adjusted
    assert column(lake, "select adj_close from features_1d order by date") == adjusted
    features = lake.features({"mean": "sma(close, 5)"}).collect()
    assert features["adj_close"].to_list() == adjusted
    means = (truth.bars["close"] * factors).rolling_mean(5) / factors
    assert features["mean"][4:].to_list() == approx(means[4:].to_list(), rel=1e-10)
    assert lake.scan("sma(close, 5) > 0", on=truth.bars["date"][40]).row(0)[-1] == approx(means[40])
    shell = Path(sysconfig.get_path("scripts")) / "duckdb"
    query = [
        "-init",
        lake.path / "views.sql",
        "-noheader",
        "-csv",
        "-c",
        "select close from adjusted_1d order by date",
    ]
    assert [float(line) for line in subprocess.check_output([shell, *query], text=True).split()] == adjusted

    assert_frame_equal(lake.bars(adjusted=False).collect().select(truth.bars.columns), truth.bars)
    assert outcomes(lake.ingest(lake.bars(adjusted=False))) == {"unchanged": 80}


@seeds
def test_no_look_ahead(lake, seed):
    truths = [history(seed, symbol) for symbol in SYMBOLS]
    day = truths[0].bars["date"][random.Random(seed).randrange(45, 70)]
    scan = "close > sma(close, 10) and close > 20 or rsi(14) < 45"

    def known():
        stored = lake.sql(
            f"select * exclude (adj_close, factor) from features_1d where date <= '{day}' order by all"
        )
        computed = (
            lake.features({"band": "ema(close, 9) + 2 * atr(5)"}, end=day)
            .collect()
            .drop("adj_close", "factor")
        )
        return (
            stored,
            computed,
            lake.scan(scan, on=day),
            lake.sql(f"from scan_hits where date <= '{day}' order by all"),
        )

    lake.ingest(pl.concat(truth.until(day).frame() for truth in truths))
    before = known()
    lake.ingest(pl.concat(truth.frame() for truth in truths))
    for then, now in zip(before, known(), strict=True):
        assert_frame_equal(then, now, rel_tol=1e-12, abs_tol=1e-12)


@seeds
def test_nothing_vanishes(lake, seed):
    chance, truth, sent = random.Random(seed), history(seed).bars, []
    spoilers = [
        {},
        {},
        {"close": pl.col("open")},
        {"volume": pl.col("volume") + 100},
        {"high": pl.col("low") - 1},
        {"open": pl.lit(None, pl.Float64)},
        {name: pl.lit(None, pl.Float64) for name in OHLCV},
    ]
    for _ in range(5):
        rows = pl.concat(
            truth[chance.randrange(30)].with_columns(**chance.choice(spoilers)) for _ in range(25)
        )
        report = lake.ingest(rows)
        assert sum(outcomes(report).values()) == 25
        assert report.checks.filter(outcome="skipped")["rows"].sum() == report.skipped
        sent.append(rows.filter(pl.col("close").is_not_null()))

    columns = ", ".join(["date", *OHLCV])
    kept = lake.sql(
        " union ".join(f"select {columns} from {view}" for view in ("bars_1d", "revisions", "quarantine"))
    )
    assert set(kept.rows()) == set(pl.concat(sent).drop("symbol").rows())
    totals = lake.runs().select("inserted", "updated", "quarantined").sum().row(0)
    assert totals == tuple(lake.sql(f"from {view}").height for view in ("bars_1d", "revisions", "quarantine"))


@seeds
def test_all_or_nothing(lake, seed):
    """Every commit gives all instruments the same number of bars; tests/store/test_kills.py adds kills."""
    frames = pl.concat(history(seed, symbol, 24).frame() for symbol in SYMBOLS)
    days = frames["date"].unique().sort()
    lake.ingest(frames.filter(date=days[0]))
    writer = threading.Thread(
        target=lambda: [lake.ingest(frames.filter(pl.col("date") <= day)) for day in days[3::4]]
    )
    writer.start()
    reader, seen = Lake(lake.path), set()
    while writer.is_alive():
        rows = reader.bars().collect().group_by("symbol").agg(pl.len(), pl.col("factor").last())
        assert (rows["len"].n_unique(), set(rows["factor"])) == (1, {1})
        counts = "select count(*) from adjusted_1d union select count(*) from features_1d"
        [count] = column(reader, f"{counts} union select sum(inserted) from runs")
        seen.add(count)
    writer.join()
    assert len(seen) > 1


@pytest.mark.parametrize("seed", range(2))
def test_providers_stay_at_the_edge(tmp_path, yahoo, seed):
    days = pl.date_range(datetime(2024, 1, 1), datetime(2024, 2, 29), eager=True).cast(pl.Date)
    chance = random.Random(seed)
    bars = daily([round(chance.uniform(90, 110), 2) for _ in days], date=days).with_columns(
        high=pl.max_horizontal(PRICES) + 1
    )
    venues = {
        name: getattr(exchanges, f"Fake{name.capitalize()}")
        for name in ("binance", "kraken", "coinbase", "okx", "bybit")
    }
    results = {}
    for name in ["yahoo", *venues]:
        with venues[name]() if name in venues else type(yahoo)() as server:
            server.serve(
                *(["BTC/USD", bars] if name in venues else ["BTC-USD", bars]),
                **({} if name in venues else {"zone": "UTC"}),
            )
            clock = Clock(datetime(2024, 3, 1, 1, tzinfo=UTC))
            lake = make_lake(tmp_path / name, clock, f'[routes]\ncrypto = "{name}"', **{name: server})
            lake.add(["BTC-USD", "NONE-USD"])
            report = lake.refresh()
        assert report.failures.select("symbol", "cause").rows() == [("NONE-USD", "unknown symbol")]
        results[name] = [
            lake.bars().collect().drop("source"),
            lake.sql("from features_1d order by date"),
            lake.scan("close > 0"),
        ]
    assert results["yahoo"][0]["close"].to_list() == bars["close"].to_list()
    for frames in results.values():
        for frame, expected in zip(frames, results["yahoo"], strict=True):
            assert_frame_equal(frame, expected)
