"""Ranks and the other comparisons between instruments."""

from datetime import UTC, datetime, timedelta

import polars as pl
import pytest

from mdlake.research.scans import values_on
from mdlake.store import tables
from tests.research.bench import bars, weekdays

MONDAY, TUESDAY, WEDNESDAY = weekdays(3)


def on_one_day(closes):
    return pl.concat([bars([close], number + 1) for number, close in enumerate(closes)])


def column(lake, text, **options):
    return lake.scan("True", columns=[text], **options).hits[text].to_list()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("rank(close)", [4, 2, 2, 1, None]),
        ("rank(close, among=close < 5)", [3, 1, 1, None, None]),
        ("percentile(close)", [0, 50, 50, 100, None]),
        ("percentile(close, among=close > 5)", [None] * 5),
        ("peer_mean(close)", [4] * 5),
        ("peer_mean(close > 2)", [0.75] * 5),
        ("peer_zscore(close)", [-1, -1 / 3, -1 / 3, 5 / 3, None]),
        ("peer_zscore(close / close * 0.1)", [None] * 5),
        ("rank(1)", [1] * 5),
        ("rank(rank(close)) + 1", [2, 3, 3, 5, None]),
    ],
)
def test_ties_and_nulls(bench, text, expected):
    lake = bench(on_one_day([1, 3, 3 + 4e-16, 9, None]))
    assert column(lake, text) == pytest.approx(expected)
    assert lake.values(text) == pytest.approx(expected)


def test_undefined_arithmetic_is_unranked(bench):
    volumes = [[0, 0], [0, 5], [1, 3]]
    lake = bench(pl.concat([bars([1, 1], at + 1, volume=each) for at, each in enumerate(volumes)]))
    for text, hits in (
        ("rank(relative_volume(1)) <= 10", ["S3"]),
        ("not rank(relative_volume(1)) <= 10", []),
    ):
        assert lake.scan(text).hits["symbol"].to_list() == hits


def test_peers_are_those_of_the_market_sector_and_universe(bench):
    rows = on_one_day([1, 2, 3, 4, 5])
    lake = bench(rows)
    lake.hold(rows, markets={5: "XIST"})
    lake.put(tables.FUNDAMENTALS, instrument_id=[1, 2, 3, 5], known=[MONDAY] * 4, sector=[*"ABAA"])
    lake.put(tables.MEMBERS, instrument_id=[1, 2], universe=["two"] * 2)
    assert column(lake, "rank(close)") == [4, 3, 2, 1, 1]
    assert column(lake, "rank(close, 'sector')") == [2, 1, 1, None, 1]
    assert column(lake, "rank(close)", universe="two") == [2, 1]
    for universe, rank in ((None, 4), ("two", 2)):
        asked = (
            lake.store.snapshot(),
            lake.settings,
            ["rank(close)", "close"],
            1,
            lake.timeframe,
            None,
            universe,
        )
        assert values_on(*asked) == {"rank(close)": rank, "close": 1}


def test_a_rank_across_markets_sees_no_later_close(bench):
    rows = pl.concat([bars([1, 9, 1], 1), bars([5, 5, 5], 2)])
    lake = bench(rows)
    lake.hold(rows, markets={2: "XIST"})
    text = "rank(close, 'universe')"
    assert lake.values(text) == [2, 1, 2, 1, 1, 2]
    assert column(lake, text, on=TUESDAY) == [1, 1]
    assert column(lake, text) == [2, 2]


def test_intraday_peers_are_compared_at_one_instant(bench):
    stamps = [datetime(2020, 1, 6, 15, tzinfo=UTC) + timedelta(hours=hour) for hour in range(2)]
    rows = pl.concat([bars([9, 1], 1, ts=stamps, date=MONDAY), bars([5, 5], 2, ts=stamps, date=MONDAY)[:1]])
    assert column(bench(rows, "1h"), "rank(close)") == [1, 2]


def test_a_named_rank_is_never_stale(bench):
    lake = bench(on_one_day([1, 2]), features={"place": "rank(close)", "twice": "close * 2"})
    assert lake.hold(on_one_day([1, 0.5])) == 1
    assert lake.features()["place"].to_list() == column(lake, "place") == [1, 2]
    assert lake.stored().columns[4:] == ["twice"]
