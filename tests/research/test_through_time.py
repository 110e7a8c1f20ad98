"""Windows that hold ranks, and ratios to other instruments."""

import polars as pl
import pytest
from polars.testing import assert_series_equal

from mdlake.store import tables
from tests.research.bench import ID, bars, random_bars, weekdays

DAYS = weekdays(200)
ADJUSTED = pl.col("close") * pl.col("forward")


def assert_close(found, expected):
    assert_series_equal(found, expected, check_names=False, check_dtypes=False, rel_tol=1e-9)


def test_ranks_inside_windows_agree_with_polars_in_features_and_in_scans(bench):
    rows = pl.concat(random_bars(1, 200, number) for number in range(1, 7))
    # One starts late, and one has so long a hole that its previous rank is from months before.
    rows = rows.filter((pl.col(ID) != 2) | (pl.col("date") > DAYS[50]))
    rows = rows.filter((pl.col(ID) != 3) | ~pl.col("date").is_between(DAYS[100], DAYS[198]))
    lake = bench(rows, scans={"top": "rank(returns(5)) <= 2"})
    place, top = pl.col("place"), pl.col("place") <= 2
    ranked = rows.with_columns(move=(ADJUSTED / ADJUSTED.shift(5)).round(11).over(ID)).with_columns(
        place=pl.col("move").rank("min", descending=True).over("date").cast(pl.Float64)
    )
    expected = {
        "top and not lag(top, 1)": top & ~top.shift(),
        "sma(rank(returns(5)), 4)": place.rolling_mean(4),
        "streak(top)": top.cum_sum() - pl.when(~top).then(top.cum_sum()).forward_fill().fill_null(0),
        "crosses_above(rank(returns(5)), 3)": (place > 3) & (place.shift() <= 3),
    }
    ranked = ranked.with_columns(**{text: each.over(ID) for text, each in expected.items()})
    nested = "rank(change(rank(returns(5)), 1))"
    ranked = ranked.with_columns(moved=place.diff().over(ID)).with_columns(
        pl.col("moved").rank("min", descending=True).over("date").alias(nested)
    )
    texts = [*expected, nested]
    found = lake.features(texts)
    for text in texts:
        assert_close(found[text], ranked[text])
    for day in (DAYS[199], DAYS[120]):
        for text in texts:
            hits = lake.scan("close > 0", day, columns=[text]).hits
            assert_close(hits[text], ranked.filter(date=day)[text])
    first = lake.features({"x": "of('S1', rank(returns(5)))"}).filter(pl.col(ID) == 4)
    assert_close(first["x"], ranked.filter(pl.col(ID) == 1)["place"])


def test_an_earlier_rank_is_among_the_members_of_its_own_day(bench):
    lake = bench(pl.concat(bars([price] * 4, number) for number, price in enumerate([10, 20, 30, 40], 1)))
    stays = {"first": [None, None, DAYS[2]], "last": [None, DAYS[1], None]}
    lake.put(tables.MEMBERS, instrument_id=[1, 2, 3], universe=["some"] * 3, **stays)
    text = "lag(rank(close), 1)"
    one_day = lake.scan("close > 0", DAYS[2], "some", columns=[text]).hits
    assert one_day.select("symbol", text).rows() == [("S1", 2), ("S3", None)]
    ranged = lake.scan_range("close > 0", DAYS[2], None, "some", columns=[text]).hits
    assert ranged[text].to_list() == [2, None, 2, 1]


def test_a_window_over_a_ratio_adjusts_both_instruments(bench):
    index, stock = random_bars(3, 200, 1), random_bars(3, 200, 2)
    assert min(each["forward_split"].n_unique() for each in (index, stock)) > 1
    lake = bench(pl.concat([index, stock]))
    ratio = stock.select(ADJUSTED).to_series() / index.select(ADJUSTED).to_series()
    expected = {
        "highest(close / benchmark(close), 20)": ratio.rolling_max(20) * index["forward"] / stock["forward"],
        "sma(of('S1'), 5)": index.select(ADJUSTED.rolling_mean(5) / pl.col("forward")).to_series(),
        "close / benchmark(close) >= highest(close / benchmark(close), 20)": ratio == ratio.rolling_max(20),
    }
    found = lake.features(list(expected)).filter(pl.col(ID) == 2)
    last = lake.scan("symbol == 'S2'", columns=list(expected)).hits
    for text, values in expected.items():
        assert_close(found[text], values)
        assert last[text].item() == pytest.approx(values[-1])
