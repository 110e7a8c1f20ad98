from datetime import UTC, date, datetime, timedelta

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

from mdlake.model.schemas import OHLCV
from mdlake.providers.contract import Cause
from tests.providers.asking import actions, fetch, flat_bars, page, utc
from tests.providers.yahoo.conftest import BARS, DAY, FRI, MON, NOW, THU, TUE, WED, WEEK


@pytest.fixture
def replay(fake, yahoo, recording):
    """Fetch a recorded body, a minute after it was recorded."""

    def fetched(body, timeframe="1d", **options):
        meta = result_of(body)["meta"]
        fake.replay(meta["symbol"], recording("AAPL_1m_empty"))  # the daily chart beside an intraday one
        fake.replay(meta["symbol"], body, timeframe=timeframe)
        now = datetime.fromtimestamp(meta["regularMarketTime"] + 60, UTC)
        return fetch(yahoo, meta["symbol"], now, timeframe, **options)

    return fetched


def result_of(body):
    return body["chart"]["result"][0]


def session(day, step="1h"):
    opening = utc(f"{day} 14:30")
    return pl.datetime_range(opening, opening + timedelta(hours=6), step, eager=True).to_list()


@pytest.mark.parametrize(
    ("name", "rows", "first", "last", "close", "currency"),
    [
        ("AAPL_1d_6mo", 127, "2025-04-30", "2025-10-29", 269.7, "USD"),
        ("AAPL_1d_split_dividend", 49, "2020-08-31", "2020-11-06", 118.69, "USD"),
        ("ALL.AX_1d", 64, "2021-10-13", "2022-01-13", 44.05, "AUD"),
        ("BTC-USD_1d", 3, "2020-01-01", "2020-01-03", 7344.8843, "USD"),
        ("EURUSD_1d", 3, "2020-01-01", "2020-01-03", None, "USD"),  # its close is false, and no day follows
        ("GC_future_1d", 1, "2020-01-02", "2020-01-02", 1524.5, "USD"),
        ("INR_1d_null_row", 4, "2017-07-10", "2017-07-13", 64.365, "INR"),
        ("OCDO.L_1d_pence", 1, "2020-01-02", "2020-01-02", 1259.5, "GBp"),
        ("TSLA_1d_long", 3303, "2010-06-29", "2023-08-11", 242.65, "USD"),
    ],
)
def test_recorded_daily_charts(replay, recording, name, rows, first, last, close, currency):
    got = replay(recording(name)).page
    days = got.bars["date"].cast(str)
    assert (len(days), days[0], days[-1]) == (rows, first, last)
    assert (got.bars["close"][-1], got.currency) == (close, currency)


def test_recorded_actions(replay, recording):
    got = replay(recording("AAPL_1d_split_dividend")).page
    assert got.actions.rows() == [(date(2020, 8, 31), "split", 4), (date(2020, 11, 6), "dividend", 0.205)]
    assert got.name == "Apple Inc."


@pytest.mark.parametrize(
    ("name", "splits", "first"),
    [
        ("NVDA_1d_split", {1718026200: 10}, (date(2021, 2, 1), 529.48, 5_430_100)),
        ("TSLA_1d_long", {1598880600: 5, 1661434200: 3}, (date(2010, 6, 29), 23.89, 18_766_300)),
    ],
)
def test_recordings_come_back_as_traded_once_later_splits_are_listed(replay, recording, name, splits, first):
    body = recording(name)
    listed = result_of(body).setdefault("events", {}).setdefault("splits", {})
    listed |= {str(at): {"date": at, "numerator": ratio, "denominator": 1} for at, ratio in splits.items()}
    bars = replay(body).page.bars
    assert bars.select("date", "close", "volume").row(0) == first
    assert (bars["close"] == bars["close"].round(2)).mean() > 0.99


def test_history_before_1970_and_a_spin_off(replay, recording):
    body = recording("IBM_1d_pre1970")
    result_of(body)["events"]["splits"]["0"] = {
        "date": 1636032600,
        "numerator": 1046.0,
        "denominator": 1000.0,
    }
    got = replay(body).page
    assert got.bars["date"][0] == date(1962, 1, 2)
    assert got.bars.select("date", "close", "volume").row(-1) == (date(2021, 1, 8), 128.53, 4_676_200)
    assert (date(1964, 5, 18), "split", 1.25) in got.actions.rows()
    assert got.actions.row(-1) == (date(2021, 11, 4), "factor", pytest.approx(1000 / 1046))


def test_a_null_row_stays_null(replay, recording):
    bars = replay(recording("INR_1d_null_row")).page.bars
    assert bars.row(1)[1:] == (None,) * 5
    assert bars["volume"].to_list() == [0, None, 0, 0]


def test_a_bar_at_the_end_of_the_range_is_left_out(replay, recording):
    assert replay(recording("EURUSD_1d"), end=utc("2020-01-03")).page.bars.height == 2


def test_coarser_rows_than_were_asked_for_are_refused(replay, recording):
    error = replay(recording("VFINX_1d_fund")).error
    assert (error.cause, "3mo" in str(error)) == (Cause.BAD_REPLY, True)


@pytest.mark.parametrize(("now", "count"), [("02:02:30", 3), ("02:17:16", 2), ("02:40", 3)])
def test_the_live_intraday_row_is_no_bar_and_its_minute_waits_out_a_delay(fake, yahoo, recording, now, count):
    fake.replay("A", recording("BBCA.JK_1m_live"), timeframe="1m")  # its last trade is at 02:02:16
    bars = page(yahoo, "A", utc(f"2026-11-06 {now}"), "1m", utc("2026-11-06")).bars
    recorded = [("02:00:00", 0), ("02:01:00", 697_300), ("02:02:00", None)]
    assert bars.select(pl.col("ts").dt.strftime("%T"), "volume").rows() == recorded[:count]


@pytest.mark.parametrize(
    ("delay", "now", "count"), [(0, "16:30:20", 3), (15, "16:30:20", 1), (15, "16:46", 3)]
)
def test_an_hour_that_a_delayed_feed_has_not_finished_is_left_out(fake, yahoo, delay, now, count):
    fake.now, fake.delay = utc(f"{FRI} {now}"), timedelta(minutes=delay)
    fake.serve("A", flat_bars(session(FRI), [1] * 7), timeframe="1h")
    # The third hour is unfinished by the clock too, and so is the gate's to count.
    assert page(yahoo, "A", fake.now, "1h").bars["ts"].to_list() == session(FRI)[:count]


def test_a_first_load_that_runs_past_midnight_stays_inside_yahoos_depth(fake, yahoo):
    planned, fake.now = utc("2024-03-09 04:58"), utc("2024-03-09 05:10")  # around midnight in New York
    fake.serve("A", flat_bars(session(FRI, "5m")[:3], [1] * 3), timeframe="5m")
    assert page(yahoo, "A", planned, "5m").bars.height == 3


@pytest.mark.parametrize("last", ["20:47:13", "21:00:00"])
def test_hourly_bars_sit_on_the_half_hour(fake, yahoo, last):
    fake.serve("A", flat_bars([*session(FRI), utc(f"{FRI} {last}")], [1] * 8), timeframe="1h")
    assert page(yahoo, "A", NOW, "1h").bars["ts"].to_list() == session(FRI)


def test_of_two_final_rows_on_one_date_the_later_is_kept(replay, recording):
    body = recording("ALL.AX_1d")
    result_of(body)["timestamp"][-2:] = [
        int(utc(at).timestamp()) for at in ("2022-01-12 23:00", "2022-01-13 05:10")
    ]
    bars = replay(body).page.bars
    assert bars.select("date", "volume").tail(2).rows() == [
        (date(2022, 1, 11), 1191227),
        (date(2022, 1, 13), 848539),
    ]


def test_a_row_stamped_an_hour_before_midnight_is_the_next_day(replay, recording):
    body = recording("GC_future_1d")
    result_of(body)["timestamp"][0] -= 3600
    assert replay(body).page.bars["date"].to_list() == [date(2020, 1, 2)]


def test_real_history_survives_the_round_trip_exactly(fake, yahoo, data):
    file = pl.read_csv(data / "as_traded/quandl_wiki/WIKI-AAPL.csv", try_parse_dates=True).rename(str.lower)
    file = file.sort("date").filter(pl.col("date") >= date(2005, 1, 1))
    splits = file.filter(pl.col("split ratio") != 1).select("date", kind=pl.lit("split"), value="split ratio")
    paid = file.filter(pl.col("ex-dividend") > 0).select("date", kind=pl.lit("dividend"), value="ex-dividend")
    events = pl.concat([splits, paid, actions((date(2020, 8, 31), "split", 4.0))]).sort("date")
    fake.serve("AAPL", file, events)
    got = page(yahoo, "AAPL", NOW)
    assert_frame_equal(got.bars, file.select("date", pl.col(OHLCV).cast(float)), rel_tol=1e-6, abs_tol=0)
    in_cents = file["close"] == file["close"].round(2)
    assert got.bars["close"].filter(in_cents).equals(file["close"].filter(in_cents))
    assert got.bars["volume"].equals(file["volume"].cast(float))
    assert_frame_equal(got.actions, events, check_exact=True)


def test_any_price_in_cents_comes_back_exactly(fake, yahoo):
    @given(
        st.lists(st.integers(1, 999_999), min_size=4, max_size=4),
        st.sampled_from([0.05, 1.05, 1.5, 7, 28, 224]),
    )
    def check(cents, ratio):
        closes = [cent / 100 for cent in cents]
        fake.serve("A", flat_bars(WEEK[:4], closes), actions((FRI, "split", ratio)))
        assert page(yahoo, "A", NOW).bars["close"].to_list() == closes

    check()


def test_a_range_that_ends_before_a_split_is_still_as_traded(fake, yahoo):
    fake.serve("A", flat_bars(WEEK[:2], [1.98, 17.66]), actions((TUE, "split", 0.1)))
    assert page(yahoo, "A", NOW, end=utc(f"{TUE} 05:00")).bars.rows() == [(MON, *[1.98] * 4, 1000)]


def test_a_split_of_today_is_seen_before_the_opening(fake, yahoo):
    fake.now = utc(f"{FRI} 11:00")
    fake.serve("A", BARS, actions((FRI, "split", 2.0)))
    assert_frame_equal(page(yahoo, "A", fake.now).bars, BARS.head(4))


def test_actions_reach_further_back_than_bars_in_one_call(fake, yahoo):
    events = actions((date(2024, 2, 1), "dividend", 3.05), (WED, "dividend", 1.0), (WED, "split", 7.0))
    fake.serve("A", BARS, events)
    got = page(yahoo, "A", NOW, start=utc(f"{THU} 05:00"), actions_from=date(2024, 1, 15))
    assert (got.bars["date"].to_list(), got.action_dates) == ([THU, FRI], (date(2024, 1, 15), FRI))
    assert (got.actions.rows(), len(fake.charts)) == (events.rows(), 1)


@pytest.mark.parametrize(
    ("symbol", "ratio", "kind"),
    [
        *[("A", ratio, "split") for ratio in (21 / 20, 1.03, 1.5, 1.333, 59 / 58, 1 / 6.5)],
        *[("A", ratio, "factor") for ratio in (1.324, 1.281, 1.046)],
        ("A.IS", 2.3456, "split"),
    ],
)
def test_spin_offs_are_told_from_splits(fake, yahoo, symbol, ratio, kind):
    fake.serve(symbol, BARS, actions((WED, "split", ratio)))
    got = page(yahoo, symbol, NOW)
    assert got.actions.rows() == [(WED, kind, pytest.approx(ratio if kind == "split" else 1 / ratio))]
    assert got.bars["close"].equals(BARS["close"])


@pytest.mark.parametrize(("dividend", "close", "cash"), [(1, 95, 5), (5, 95, 5), (5, 91, 9), (0, 96, 4)])
def test_a_capital_gain_is_paid_once(fake, yahoo, dividend, close, cash):
    fake.serve(
        "A", flat_bars([MON, TUE], [100, close]), actions((TUE, "dividend", dividend), (TUE, "gain", 4))
    )
    assert page(yahoo, "A", NOW, start=utc(f"{TUE} 05:00")).actions.rows() == [(TUE, "dividend", cash)]


def test_the_recorded_double_count(fake, yahoo, wire):
    frame = pl.read_csv(wire / "yahoo/frame_DODFX-1d-cg-double-count.csv", infer_schema_length=None)
    day = date(2025, 12, 18)
    bars = frame.rename(str.lower).with_columns(pl.col("date").str.head(10).str.to_date())
    fake.now = utc("2026-01-05")
    fake.serve("DODFX", bars, actions((day, "dividend", 0.837), (day, "gain", 0.417)), scaled=True)
    assert page(yahoo, "DODFX", fake.now).actions.rows() == [(day, "dividend", 0.837)]


@pytest.mark.parametrize(("currency", "cash"), [("GBp", [0.5]), ("GBP", [50]), ("USD", [40]), ("EUR", [])])
def test_a_dividend_is_put_in_the_unit_of_the_prices(fake, yahoo, currency, cash):
    dividend = actions((WED, "dividend", 0.5)).with_columns(currency=pl.lit(currency))
    fake.serve("A.L", BARS, dividend, zone="Europe/London", currency="GBp")
    fake.serve("GBP=X", flat_bars(WEEK, [0.7, 0.8, 0.9, 0.9, 0.9]), zone="Europe/London")
    got = page(yahoo, "A.L", NOW, start=utc(str(MON)))
    assert (got.actions["value"].to_list(), got.action_dates) == (cash, (MON if cash else THU, FRI))


def test_a_yield_is_not_in_dollars(fake, yahoo):
    fake.serve("^TNX", BARS, zone="America/Chicago")
    assert page(yahoo, "US10Y", NOW).currency is None


@pytest.mark.parametrize("ratio", [4, 1.05, 0.1])
@pytest.mark.parametrize("unscaled", [False, True])
def test_the_split_basis_of_intraday_bars_is_measured(fake, yahoo, ratio, unscaled):
    closes = [84, 84, 84, 84 / ratio, 84 / ratio]
    hours = flat_bars(
        [at for day in WEEK for at in session(day)], [close for close in closes for _ in range(7)]
    )
    fake.serve("A", flat_bars(WEEK, closes).filter(pl.col("date") != TUE), actions((THU, "split", ratio)))
    fake.serve("A", hours, timeframe="1h", scaled=unscaled)
    got = page(yahoo, "A", NOW, "1h", utc(f"{MON} 05:00"))
    assert_frame_equal(got.bars, hours, check_exact=True)
    assert (got.actions.rows(), got.action_dates) == ([(THU, "split", ratio)], (MON, FRI))


def test_intraday_bars_on_no_known_basis_are_refused(fake, yahoo):
    fake.serve("A", BARS, actions((THU, "split", 4.0)))
    fake.serve("A", flat_bars(session(MON), [60] * 7), timeframe="1h", scaled=True)
    assert fetch(yahoo, "A", NOW, "1h").error.cause is Cause.BAD_REPLY


def test_minutes_are_paged_with_one_daily_call(fake, yahoo):
    minutes = [at for back in (25, 17, 0) for at in session(FRI - back * DAY, "1m")]
    fake.serve("A", flat_bars(minutes, [1] * len(minutes)), timeframe="1m")
    assert page(yahoo, "A", NOW, "1m").bars["ts"].to_list() == minutes
    assert [query["interval"] for _, query in fake.charts] == ["1d", *["1m"] * 5]


def test_half_hours_are_built_from_quarters(fake, yahoo):
    quarters = flat_bars(session(FRI, "15m")[:8], [1, 2, None, 4, None, None, 7, 8]).with_columns(
        high=pl.when(pl.col("close") != 8).then("high"), volume=pl.col("close") * 10
    )
    fake.serve("A", quarters, timeframe="15m")
    bars = page(yahoo, "A", NOW, "30m").bars
    assert bars["ts"].to_list() == session(FRI, "30m")[:4]
    assert bars.drop("ts").rows() == [(1, 2, 1, 2, 30), (4, 4, 4, 4, 40), (None,) * 5, (7, None, 7, 8, 150)]
