"""Other instruments, longer bars and company facts, none of which may leak the future."""

from datetime import UTC, date, datetime, timedelta

import numpy as np
import polars as pl
import pytest

from mdlake import Lake
from mdlake.model.errors import UsageError
from mdlake.model.schemas import OHLCV
from mdlake.store import tables
from tests.research.bench import ID, bars, random_bars, weekdays
from tests.support import daily, make_lake, sessions

DAYS = weekdays(300)


def of_instrument(lake, text, number):
    return lake.features({"x": text}).filter(pl.col(ID) == number)["x"].to_list()


def test_beta_correlation_and_strength_against_the_benchmark(bench):
    index, stock = random_bars(0, 300, 1), random_bars(0, 300, 2).filter(pl.col("date") != DAYS[280])
    lake = bench(pl.concat([index, stock]))
    shared = index.join(stock, "date", "semi")
    theirs, ours = ((rows["close"] * rows["forward"]).to_numpy()[-61:] for rows in (shared, stock))
    x, y = (np.diff(each) / each[:-1] for each in (theirs, ours))
    expected = {
        "beta(60)": np.polyfit(x, y, 1)[0],
        "correlation(60)": np.corrcoef(x, y)[0, 1],
        "strength(60)": ours[-1] / ours[0] / (theirs[-1] / theirs[0]) - 1,
    }
    found = lake.scan("symbol == 'S2'", columns=list(expected)).hits
    assert found[list(expected)].row(0, named=True) == pytest.approx(expected, rel=1e-9)


def test_istanbul_never_sees_new_yorks_later_close(bench):
    rows = pl.concat([bars([1, 2, 3, 4], 1), bars([10, 20, 30, 40], 2)])
    lake = bench(rows)
    lake.hold(rows, markets={2: "XIST"})
    assert of_instrument(lake, "of('S1')", 2) == [None, 1, 2, 3]
    assert of_instrument(lake, "of('S2')", 1) == [10, 20, 30, 40]
    assert lake.scan("benchmark(close) == 3").hits["symbol"].to_list() == ["S2"]


def test_a_holiday_carries_a_value_over_and_a_missing_bar_does_not(bench):
    holiday = date(2020, 1, 20)
    american = bars(range(15), 1).filter(~pl.col("date").is_in([holiday, DAYS[12]]))
    rows = pl.concat([american, bars([1] * 15, 2), bars([1] * 15, 3)])
    lake = bench(rows)
    lake.hold(rows, markets={2: "XIST"})
    assert of_instrument(lake, "of('S1')", 2)[10:] == [9, 9, 11, None, 13]
    assert of_instrument(lake, "of('S1')", 3)[11:] == [11, None, 13, 14]


def test_what_is_missing_is_named(bench):
    lake = bench(bars([1, 2], 2))
    for text, words in {
        "of('vix') > 20": "VIX is not in this lake.*mdlake add VIX",
        "beta(20) > 1": "benchmark is missing for 1 of 1 instruments. S1 is not in this lake",
        "pe < 10": "no fundamentals",
    }.items():
        with pytest.raises(UsageError, match=words):
            lake.scan(text)
        with pytest.raises(UsageError, match=words):
            lake.values(text)


def test_fridays_close_changes_no_earlier_day_of_its_week(bench):
    texts = {
        "last": "weekly(close)",
        "top": "weekly(high)",
        "sum": "weekly(volume)",
        "up": "weekly(returns(1) > 0)",
    }
    closes = [1, 2, 5, 4, 3, 6, 7, 8, 9]
    high, low = (bench(bars([*closes, friday])).features(texts)[list(texts)] for friday in (20, 2))
    assert high[:9].rows() == low[:9].rows() == [(None,) * 4] * 4 + [(3, 5, 5e6, None)] * 5
    assert (high.row(9), low.row(9)) == ((20, 20, 5e6, True), (2, 9, 5e6, False))


def test_a_week_ends_on_sunday_where_weekends_trade_and_a_stray_saturday_leaks_nothing(bench):
    rows = bars(range(1, 13), date=pl.date_range(DAYS[0], DAYS[0] + timedelta(days=11), eager=True))
    lake = bench(rows)
    assert lake.values("weekly(close)") == [None] * 4 + [5] * 7 + [12]
    lake.hold(rows, markets={1: "CRYPTO"})
    assert lake.values("weekly(close)") == [None] * 6 + [7] * 6


def test_longer_bars_are_in_each_days_own_prices(bench):
    rows = random_bars(3, 300)
    assert rows["forward_split"].n_unique() > 1
    lake, adjusted = bench(rows), (rows["close"] * rows["forward"])
    weeks = adjusted.gather_every(5, 4)
    for day in (299, 297, 150):
        closed = (day + 1) // 5
        expected = weeks[closed - 10 : closed].mean() / rows["forward"][day]
        assert lake.values("weekly(sma(close, 10))")[day] == pytest.approx(expected)
        hits = lake.scan("weekly(sma(close, 10)) > 0", DAYS[day]).hits
        assert hits["weekly(sma(close, 10))"].item() == pytest.approx(expected)
    # February 2020 ends on a Saturday.
    months = bench(bars(range(45))).values("monthly(close)")
    assert months == [None] * 19 + [19] * 20 + [39] * 6


def test_inside_a_day_the_daily_bar_is_yesterdays_or_null(tmp_path):
    lake, symbol = Lake.init(tmp_path, empty=True), pl.lit("AAA").alias("symbol")
    lake.ingest(bars([10, 11]).select(symbol, "date", *OHLCV))
    stamps = [datetime(2020, 1, day, 15, 30, tzinfo=UTC) for day in (6, 7, 8, 9)]
    lake.ingest(bars([10, 11, 11, 11], ts=stamps).select(symbol, "ts", *OHLCV), "1h")
    assert lake.features({"x": "daily(close)"}, timeframe="1h").collect()["x"].to_list() == [
        None,
        10,
        11,
        None,
    ]


def test_company_facts_are_those_known_on_the_day_and_move_with_the_price(bench):
    split = [1.0, 1.0, 1.0, 2.0, 2.0, 2.0]
    lake = bench(bars([9, 10, 12, 6.5, 7, 7.7], forward=split, forward_split=split))
    reports = {"sector": ["Energy", "Technology"], "market_value": [1000.0, 1500.0], "shares": [100.0, 210.0]}
    lake.put(
        tables.FUNDAMENTALS,
        instrument_id=[1, 1],
        known=[DAYS[1], DAYS[4]],
        next_earnings=[DAYS[2], DAYS[6]],
        **reports,
    )
    for text, expected in {
        "market_value": [None, 1000, 1200, 1300, 1500, 1650],
        "shares": [None, 100, 100, 200, 210, 210],
        "days_to_earnings": [None, 1, 0, None, 4, 1],
        "sector == 'Technology'": [None, False, False, False, True, True],
        "returns(1, market_value)": [None, None, 0.2, 1 / 12, 2 / 13, 0.1],
    }.items():
        assert lake.values(text) == pytest.approx(expected)
        for day in (3, 5):
            assert lake.scan("True", DAYS[day], columns=[text]).hits[text].item() == pytest.approx(
                expected[day]
            )
    assert lake.scan("sector == 'technology'").notes == (
        "No instrument's sector is 'technology'. Did you mean 'Technology'?",
    )
    with pytest.raises(UsageError, match="known by 2020-01-06: the first are from 2020-01-07"):
        lake.scan("market_value > 0", DAYS[0])


def test_a_week_that_lacks_a_session_is_no_bar_and_a_holiday_is_no_lack(tmp_path):
    lake, days = make_lake(tmp_path), sessions(25)  # the fourth week ends on Good Friday
    whole = daily(range(100, 125))
    holed = lake.ingest(whole.filter(~pl.col("date").is_in(days[12:15]))).run
    texts = {"last": "weekly(close)", "mean": "weekly(sma(close, 2))", "month": "monthly(close)"}
    found = {day: values for day, *values in lake.features(texts).select("date", *texts).collect().rows()}
    assert found[days[11]] == [109, 106.5, None]
    assert found[days[15]] == found[days[18]] == [None, None, None]
    assert found[days[19]] == [118, 113.5, None]
    lake.ingest(whole)
    for as_of, mean in ((holed, 113.5), (None, 116)):
        hits = lake.scan("True", days[19], columns=[texts["mean"]], as_of=as_of)
        assert hits[texts["mean"]].item() == mean


def test_a_window_of_weeks_reaches_past_any_number_of_broken_ones(tmp_path):
    lake, rows = make_lake(tmp_path), daily(range(100, 220))
    lake.ingest(rows.filter((pl.col("date").dt.weekday() != 3) | ~pl.col("close").is_between(105, 210)))
    text = "weekly(lag(close, 2))"
    expected = lake.features({"x": text}).collect()["x"][-1]
    assert lake.scan("True", columns=[text])[text].item() == expected == 104


def test_of_follows_a_ticker_through_a_renaming_and_to_its_next_holder(tmp_path):
    lake, days = make_lake(tmp_path), sessions(9)
    lake.ingest(pl.concat([daily([10] * 9), daily([50] * 9, "FB"), daily([70] * 3, "TWX")]))
    lake.rename("FB", "META", on=days[4])
    lake.delist("TWX", on=days[3])
    lake.ingest(daily([900] * 3, "TWX", start=days[6]))
    found = lake.features({"fb": "of('FB')", "twx": "of('TWX')"}, symbols="AAA").collect()
    assert found["fb"].to_list() == [50] * 9
    assert found["twx"].to_list() == [70] * 3 + [None] * 3 + [900] * 3


@pytest.mark.parametrize(
    ("typed", "symbol"), [("^VIX", "VIX"), ("BRK-B", "BRK.B"), ("THYAO.IS", "THYAO.XIST")]
)
def test_a_providers_spelling_is_not_reported_as_a_missing_instrument(lake, typed, symbol):
    lake.ingest(pl.concat([daily([10, 11]), daily([20, 21], typed)]))
    with pytest.raises(UsageError, match=f'Write `of\\("{symbol}"\\)`'):
        lake.scan(f"of('{typed}') > 0")
