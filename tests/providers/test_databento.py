import time
from contextlib import closing
from datetime import date, timedelta

import polars as pl
import pytest

from mdlake.providers.contract import Cause
from mdlake.providers.databento import Databento
from mdlake.providers.tasks import fetch_all
from tests.fakes.databento import DATA, KEY, FakeDatabento
from tests.providers.asking import ask, connect, fetch, flat_bars, page, utc
from tests.support import Clock, actions, closes, column, daily, make_lake, night_of, sessions

NOW = utc("2024-03-08 23:00")
WEEK = [date(2024, 3, day) for day in range(4, 9)]


@pytest.fixture
def fake():
    with FakeDatabento() as server:
        server.serve("A", flat_bars(WEEK, [100, 101, 102, 103, 104]))
        yield server


@pytest.fixture
def databento(fake):
    with closing(connect("databento", fake)) as provider:
        yield provider


def buying(path, _):
    return path == DATA


def test_the_vendors_samples(fake, databento, wire):
    fake.replay("QQQ", "ohlcv-1d", wire / "databento/EQUS.MINI_ohlcv-1d.csv")
    fake.replay("QQQ", "ohlcv-1m", wire / "databento/EQUS.MINI_ohlcv-1m.csv")
    fake.replay("ES.v.0", "ohlcv-1d", wire / "databento/GLBX.MDP3_ohlcv-1d.csv")
    # Midnight UTC is still the 27th in New York.
    assert page(databento, "QQQ", NOW).bars.rows() == [
        (date(2023, 3, 28), 307.83, 308.6, 304.78, 307.5, 3309022)
    ]
    pretty = pl.read_csv(wire / "databento/EQUS.MINI_ohlcv-1m_pretty.csv", try_parse_dates=True)
    expected = pretty.select("ts_event", "open", "high", "low", "close", "volume").rows()
    assert page(databento, "QQQ", NOW, "1m").bars.rows() == expected
    assert page(databento, "ES.FUT", NOW).bars.row(0)[:2] == (date(2020, 12, 28), 3702.75)
    assert [(query["dataset"], query["stype_in"]) for query in fake.purchases] == [
        ("EQUS.SUMMARY", "raw_symbol"),
        ("EQUS.MINI", "raw_symbol"),
        ("GLBX.MDP3", "continuous"),
    ]


def test_an_undefined_price_is_null(fake, databento):
    fake.serve("A", flat_bars(WEEK[:2], [None, 5]))
    assert page(databento, "A", NOW).bars["close"].to_list() == [None, 5]


@pytest.mark.parametrize("advertised", [None, utc("2024-03-09")])
def test_the_range_is_clamped_to_whole_available_days(fake, databento, advertised):
    fake.first, fake.last, fake.advertised_last = utc("2024-03-05"), utc("2024-03-07 15:00"), advertised
    assert page(databento, "A", NOW, start=utc("2020-01-01")).bars["date"].to_list() == WEEK[1:3]
    assert len(fake.purchases) == 1


def test_206_is_success_unless_nothing_was_resolved(fake, databento):
    fake.status = 206
    assert page(databento, "A", NOW).bars.height == 5
    assert fetch(databento, "A", NOW, end=utc("2023-01-01")).error.cause is Cause.UNKNOWN_SYMBOL


@pytest.mark.parametrize(
    "ending", ["1709510400000000000,35,1,1,5,5,5,5,10", "1709510400000000000,0,1,1,5,5,5,5,1,A\n"]
)
def test_a_cut_reply_or_another_schema_is_refused(fake, databento, ending):
    header = "ts_event,rtype,publisher_id,instrument_id,open,high,low,close,volume,symbol\n"
    fake.fail(200, body=header + ending, when=buying)
    assert fetch(databento, "A", NOW).error.cause is Cause.BAD_REPLY


def test_by_default_nothing_is_spent(fake, databento):
    fake.price = 0.00123
    fetched = fetch(databento, "A", NOW)
    assert (fake.purchases, fetched.halted) == ([], True)
    assert "$0.00123" in str(fetched.error) and "max_cost = 0.01" in str(fetched.error)


def test_threads_share_the_limit(fake):
    fake.price = 0.1
    with closing(connect("databento", fake, max_cost=0.7, concurrency=16)) as provider:
        results = list(fetch_all([(provider, ask(provider, "A", NOW)) for _ in range(60)]))
    assert len(fake.purchases) == sum(result.error is None for result in results) == 7


def test_retries_and_reopening_count_against_the_limit(fake):
    fake.price = 1
    fake.fail(503, times=1, when=buying)
    with (
        closing(connect("databento", fake, max_cost=2)) as first,
        closing(Databento(first.settings)) as again,
    ):
        assert page(first, "A", NOW).bars.height == 5
        assert "of which $2.00 is spent" in str(fetch(again, "A", NOW).error)
    assert len(fake.purchases) == 2


@pytest.mark.parametrize("quote", ["NaN", '"NaN"', "-1", "null", "{}"])
def test_nothing_is_bought_without_a_price(fake, databento, quote):
    fake.fail(200, body=quote, when=lambda path, _: path.endswith("get_cost"))
    assert (fetch(databento, "A", NOW).error.cause, fake.purchases) == (Cause.BAD_REPLY, [])


def test_without_a_key_nothing_is_sent(fake, monkeypatch):
    monkeypatch.delenv("DATABENTO_API_KEY")
    with closing(connect("databento", fake)) as provider:
        assert "DATABENTO_API_KEY" in str(fetch(provider, "A", NOW).error)
    assert fake.requests == []


@pytest.mark.parametrize("status", [400, 401, 402, 403, 500])
def test_the_key_reaches_no_message_or_file(tmp_path, fake, status):
    fake.fail(status, body={"detail": f"Not with {KEY}."})
    lake = make_lake(tmp_path, databento=fake)
    lake.add("A", provider="databento")
    [reason] = lake.refresh().failures["reason"]
    assert str(status) in reason and KEY not in reason
    assert KEY not in lake.sql("from runs").write_csv() + lake.sql("from run_items").write_csv()


def test_each_run_has_its_own_limit_and_no_list_is_bought(tmp_path, fake):
    fake.price = 1
    lake = make_lake(tmp_path, Clock(NOW), databento=fake)
    with (tmp_path / "lake.toml").open("a") as settings:
        settings.write("max_cost = 1\n")
    lake.add("A", provider="databento")
    assert [lake.refresh().exit_code for _ in range(2)] == [0, 0]
    lake.map("A", "databento", "ALL_SYMBOLS")
    assert (lake.refresh().exit_code, len(fake.purchases)) == (1, 2)


def test_switching_from_yahoo_keeps_history_and_meaning(tmp_path, fake, yahoo):
    days, clock = sessions(30), Clock()
    traded = daily([200] * 8 + [100] * 12 + [25] * 10)
    yahoo.serve("AAA", traded, actions((days[8], "split", 2.0), (days[9], "dividend", 1.0)))
    fake.serve("AAA", traded)
    lake = make_lake(tmp_path, clock, yahoo=yahoo, databento=fake)

    def refresh(day, **options):
        clock.now = yahoo.now = night_of(days[day]) + timedelta(hours=3)
        return lake.refresh(**options)

    lake.add("AAA")
    refresh(10)
    lake.add("AAA", provider="databento")
    assert refresh(19, start=days[0]).exit_code == 0
    assert closes(lake) == [200] * 8 + [100] * 12
    assert closes(lake, adjusted=True) == pytest.approx([99] * 9 + [100] * 11)

    refresh(29)
    assert column(lake, "select date from bars_1d where flags is not null") == [days[20]]
    (tmp_path / "splits.csv").write_text(f"symbol,date,split\nAAA,{days[20]},4\n")
    lake.import_files(tmp_path / "splits.csv")
    refresh(29)
    assert closes(lake, adjusted=True) == pytest.approx([24.75] * 9 + [25] * 21)


def test_hours_on_another_grid_are_not_bought(fake, databento):
    error = fetch(databento, "A", NOW, "1h").error
    assert (error.cause, fake.requests) == (Cause.UNSUPPORTED, [])
    assert "1m" in str(error)


def test_a_slow_reply_is_waited_for_and_not_bought_twice(fake):
    fake.fail(500, when=lambda path, query: buying(path, query) and time.sleep(0.7))
    with closing(connect("databento", fake, timeout_seconds=0.5)) as databento:
        assert page(databento, "A", NOW).bars.height == 5
    assert len(fake.purchases) == 1


def futures(*days):
    """Each UTC day opens at its place in the list, and trades ten lots."""
    prices = pl.col("close")
    return flat_bars(days, range(1, len(days) + 1), 10.0).with_columns(high=prices + 0.75, close=prices + 0.5)


def test_sunday_evening_is_part_of_monday_whatever_the_range(fake, databento):
    friday, sunday, monday, tuesday = (date(2024, 3, day) for day in (1, 3, 4, 5))
    fake.serve("ES.v.0", futures(friday, sunday, monday, tuesday))
    expected = [(friday, 1, 1.75, 1, 1.5, 10), (monday, 2, 3.75, 2, 3.5, 20), (tuesday, 4, 4.75, 4, 4.5, 10)]
    assert page(databento, "ES.FUT", NOW).bars.rows() == expected
    assert page(databento, "ES.FUT", NOW, start=utc("2024-03-04 05:00")).bars.rows() == expected[1:]
    assert page(databento, "ES.FUT", NOW, end=utc("2024-03-04 05:00")).bars.rows() == expected[:1]


def test_christmas_evening_is_part_of_the_next_day(fake, databento):
    fake.serve("ES.v.0", futures(date(2023, 12, 25), date(2023, 12, 26)))
    assert page(databento, "ES.FUT", NOW).bars.rows() == [(date(2023, 12, 26), 1, 2.75, 1, 2.5, 20)]


def test_one_bar_never_mixes_two_contracts(fake, databento):
    fake.serve("ES.v.0", futures(date(2024, 3, 3), WEEK[0]).with_columns(contract=pl.Series([7, 8])))
    assert page(databento, "ES.FUT", NOW).bars.rows() == [(WEEK[0], 2, 2.75, 2, 2.5, 10)]


@pytest.mark.parametrize("only_in_words", [False, True])
def test_without_a_licence_the_range_is_shortened(fake, databento, only_in_words):
    fake.serve("ES.v.0", futures(*WEEK))
    fake.licensed_until = utc("2024-03-07 15:00")
    if only_in_words:
        said = "It requires a license. Try again with an end time before 2024-03-07T15:00:00.380325000Z."
        body = {"detail": {"case": "dataset_unavailable_range", "message": said}}
        fake.fail(422, times=1, body=body, when=lambda path, _: path.endswith("get_cost"))
    assert page(databento, "ES.FUT", NOW).bars["date"].to_list() == WEEK[:3]
    assert len(fake.purchases) == 1
