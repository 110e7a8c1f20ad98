"""The importer's check of its own reading: market, zone, stamps and columns against the bars."""

import shlex
from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import exchange_calendars
import polars as pl
import pytest
import xlsxwriter

from mdlake.model import calendars
from mdlake.model.errors import InputError
from mdlake.model.markets import MARKETS
from tests.formats.support import read_all
from tests.support import mdlake

NEW_YORK = ZoneInfo("America/New_York")
OPEN = datetime(2024, 3, 7, 14, 30, tzinfo=UTC)  # the clocks change on the following Sunday
DAYS = [date(2024, 3, 7), date(2024, 3, 8), date(2024, 3, 11)]


def table(stamps, header="date", **columns):
    closes = [100.0 + n % 7 for n in range(len(stamps))]
    prices = dict.fromkeys(["open", "high", "low", "close"], closes)
    return pl.DataFrame({header: stamps, **prices, "volume": 10.0, **columns})


def year_of(calendar):
    sessions = exchange_calendars.get_calendar(calendar, start="2023-01-01", end="2023-12-31").sessions
    return [day.date() for day in sessions]


@pytest.fixture(scope="module")
def us_days():
    return year_of("XNYS")


def session(zone=NEW_YORK, start=(9, 30), hours=6.5, minutes=5, shift=timedelta(0)):
    """Three days of New York's bars, as a clock in `zone` shows them."""
    opens = [datetime(day.year, day.month, day.day, *start, tzinfo=NEW_YORK) for day in DAYS]
    starts = [at + timedelta(minutes=n) for at in opens for n in range(0, int(hours * 60), minutes)]
    return [(at + shift).astimezone(zone).replace(tzinfo=None) for at in starts]


def test_a_plain_us_file_needs_no_option_and_one_calendar(read_text, us_days, monkeypatch):
    asked, days = set(), calendars.days
    monkeypatch.setattr(calendars, "days", lambda market: asked.add(market.code) or days(market))
    slip = sorted([*us_days, date(2023, 7, 4)])
    assert read_text(table(slip).write_csv()).reading.market is None
    assert asked <= {"US"}


def test_closed_days_filled_with_the_last_close_prove_nothing(read_text, us_days):
    filled = table(us_days).upsample("date", every="1d").fill_null(strategy="forward")
    assert read_text(filled.write_csv()).reading.market is None
    assert read_text(filled.reverse().write_csv()).reading.market is None


def test_the_one_market_that_fits_is_taken(read_text):
    reading = read_text(table(year_of("XIST")).write_csv(), "THYAO.csv").reading
    assert reading.market.code == "XIST"
    assert "--market XIST" in reading.notes[0]


def test_several_markets_that_fit_are_named(read_text):
    reason = read_text(table(year_of("XTSE")).write_csv(), "RY.csv").refusal
    assert [code for code in ["XTSE", "XTSX", "XLON"] if code in reason] == ["XTSE", "XTSX"]


def test_one_foreign_file_costs_the_us_ones_nothing(save, tmp_path, us_days):
    save(table(us_days).write_csv(), "in/AAA.csv")
    save(table(year_of("XIST")).write_csv(), "in/BBB.csv")
    save(table(us_days).write_csv(), "in/CCC.csv")
    markets = [reading.market for reading in read_all(tmp_path / "in").readings]
    assert markets == [None, MARKETS["XIST"], None]


def test_a_coin_among_stocks(read_text, us_days):
    every_day = pl.date_range(date(2023, 1, 1), date(2023, 12, 31), eager=True)
    mixed = pl.concat(
        [table(us_days, symbol="AAA"), table(us_days, symbol="BBB"), table(every_day, symbol="BTC")]
    )
    for rows in (mixed, mixed.sort("date")):
        assert "BTC has prices" in read_text(rows.write_csv()).refusal


def test_dates_a_day_early_do_not_fit_a_stated_market(read_text):
    early = table([day - timedelta(days=1) for day in year_of("XIST")]).write_csv()
    assert "XIST (Istanbul) was closed" in read_text(early, "THYAO.IS.csv").refusal
    assert read_text(early, "THYAO.IS.csv", market=MARKETS["XIST"]).refusals == []


def test_a_given_pair_may_be_written_as_one_word(read_text):
    assert read_text(table(DAYS).write_csv(), symbol="btcusd").reading.symbols == ("BTC-USD",)


def test_a_hint_never_moves_a_files_other_symbols(read_text, us_days):
    mixed = pl.concat([table(us_days, symbol="PEP"), table(us_days, symbol="7203.T")])
    assert "a file of their own, and pass --market XTKS" in read_text(mixed.write_csv()).refusal


@pytest.mark.parametrize("name", ["MICROSOFT", "US5949181045", "BBG000BPH459"])
def test_a_companys_name_or_id_is_no_us_ticker(read_text, us_days, name):
    assert read_text(table(us_days).write_csv(), f"{name}.csv").refusals[0].options == {"symbol": "SYMBOL"}


@pytest.fixture
def mixed_book(tmp_path, us_days):
    with xlsxwriter.Workbook(tmp_path / "book.xlsx") as book:
        table(us_days).write_excel(book, "AAPL")
        table(year_of("XTSE")).write_excel(book, "RY")
    return tmp_path / "book.xlsx"


def test_a_doubtful_sheet_among_us_ones_is_in_doubt_until_it_is_confirmed(lake, mixed_book):
    def doubted():
        return lake.sql("select symbol, date from doubts where cause = 'wrong market'").rows()

    assert lake.import_files(mixed_book).exit_code == 0
    assert doubted() == [("RY", date(2023, 12, 29))]
    assert "another market's share" in mdlake("--lake", lake.path, "scan", "close > 0").stderr
    assert mdlake("--lake", lake.path, "fix", "RY", "--on", "2023-12-29", "--confirm").returncode == 0
    assert lake.import_files(mixed_book).exit_code == 0
    assert doubted() == []


def test_a_doubtful_sheet_never_joins_stored_bars(lake, mixed_book, us_days):
    lake.ingest(table(us_days[:20], symbol="RY"))
    report = lake.import_files(mixed_book).report
    assert report.failures["symbol"].to_list() == ["RY"]
    assert lake.bars("RY").collect().height == 20
    assert lake.bars("AAPL").collect().height == len(us_days)


MARCH = [date(2024, 3, day) for day in range(4, 23) if date(2024, 3, day).weekday() < 5]  # with no holiday


@pytest.mark.parametrize(
    "name, content, options",
    [
        ("SAP_xetra.csv", table(MARCH), {"market": "XETR"}),
        ("ASX/BHP.csv", table(MARCH), {"market": "XASX"}),
        ("CL_continuous.csv", table(MARCH), {"market": "FUT"}),
        ("ESH24.csv", table(MARCH), {"market": "FUT"}),
        ("NG.csv", table(MARCH, Expiry="2024-06-26"), {"market": "FUT"}),
        ("SAP_EUR.csv", table(MARCH), {"symbol": "SYMBOL"}),
        ("SAP.csv", table(MARCH, ISIN="DE0007164600"), {"market": "MARKET"}),
        ("SAP.csv", table(MARCH, Country="Germany"), {"market": "MARKET"}),
        ("SAP.csv", table(MARCH, Currency="Euro"), {"market": "MARKET"}),
        ("SAP.csv", table(MARCH, Currency="€"), {"market": "MARKET"}),
        ("SAP.csv", table([f"{day} 00:00:00+01:00" for day in MARCH]), {"market": "MARKET"}),
        ("TCS.csv", table(MARCH, **{"Turnover (₹)": 1}), {"market": "MARKET"}),
        ("SAP.csv", f"Currency in EUR\n{table(MARCH).write_csv()}", {"market": "MARKET"}),
        ("VOD.csv", f"Exchange: LSE\n{table(MARCH).write_csv()}", {"market": "XLON"}),
        ("AAPL.csv", table(MARCH, Strike=190), {}),
    ],
    ids=range(15),
)
def test_a_short_file_is_no_us_stock_if_anything_says_otherwise(read_text, name, content, options):
    (refusal,) = read_text(content if isinstance(content, str) else content.write_csv(), name).refusals
    assert refusal.options == options


@pytest.mark.parametrize(
    "name, content",
    [
        ("CME/CME.csv", table(MARCH)),
        ("milan/AAPL_nasdaq.csv", table(MARCH, ISIN="US0378331005", Country="USA", Currency="US Dollar")),
        ("AAPL.csv", table([f"{day} 00:00:00-05:00" for day in MARCH])),
        ("AAPL.csv", table([f"{day} 00:00:00+00:00" for day in MARCH])),
        ("AAPL.csv", table(MARCH[:3] + MARCH[4:8] + MARCH[9:])),
    ],
    ids=range(5),
)
def test_a_short_us_file_needs_no_option(read_text, name, content):
    assert read_text(content.write_csv(), name).reading.market is None


def test_us_holidays_outweigh_a_foreign_isin_but_not_a_contract(read_text, us_days):
    assert read_text(table(us_days, ISIN="IE00B4BNMY34").write_csv(), "ACN.csv").reading.market is None
    assert read_text(table(us_days).write_csv(), "ESZ23.csv").refusals


def test_sessions_that_are_missing_for_another_markets_holidays(read_text):
    # London was closed on 1 and 8 May, and the span has no US holiday.
    spring = [day for day in year_of("XLON") if date(2023, 4, 11) <= day <= date(2023, 5, 26)]
    assert read_text(table(spring).write_csv(), "VOD.csv").refusals[0].options == {"market": "XLON"}


def test_the_wait_for_calendars_is_announced(read_text, monkeypatch, caplog):
    content = table(year_of("XIST")).write_csv()
    read_text(content, "THYAO.csv")
    caplog.clear()
    read_text(content, "THYAO.csv")
    assert caplog.text == ""
    monkeypatch.setattr(calendars, "unbuilt", lambda markets: {each.calendar for each in markets})
    read_text(content, "THYAO.csv")
    assert "exchange calendars" in caplog.text


def test_a_workbook_of_foreign_sheets_gets_one_command(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "book.xlsx") as book:
        for name in ["RY", "TD"]:
            table(year_of("XTSE")).write_excel(book, name)
    commands = {refusal.command for refusal in read_all(tmp_path / "book.xlsx").refusals}
    assert commands == {f"mdlake import {tmp_path / 'book.xlsx'} --market XTSE"}


@pytest.mark.parametrize(
    "stamps, first",
    [
        (session(), OPEN),
        (session(UTC), OPEN),
        (session(ZoneInfo("America/Chicago")), OPEN),
        (session(ZoneInfo("Europe/Berlin")), OPEN),
        (session(ZoneInfo("Etc/GMT+5")), OPEN),
        (session(start=(4, 0), hours=16), OPEN - timedelta(hours=5.5)),
        (session(UTC, start=(4, 0), hours=16), OPEN - timedelta(hours=5.5)),
        (session(shift=timedelta(minutes=5)), OPEN),
        (session(UTC, shift=timedelta(minutes=5)), OPEN),
        (session(shift=timedelta(minutes=4, seconds=59.999)), OPEN),
        (session(UTC, minutes=60), OPEN),
        (session(start=(9, 0), hours=8, minutes=60), OPEN - timedelta(minutes=30)),
    ],
    ids=range(12),
)
def test_the_one_clock_that_fits_is_taken(read_text, stamps, first):
    result = read_text(table(stamps).write_csv())
    starts = result.bars["ts"]
    starts = starts if starts.dtype.time_zone else starts.dt.replace_time_zone("America/New_York")
    assert (starts[0], starts.n_unique()) == (first, len(stamps))
    # The clocks have changed by the third day.
    assert starts[len(stamps) * 2 // 3] == first + timedelta(days=4, hours=-1)


def test_a_short_last_bar_with_end_times(read_text):
    ends = [min(at, at.replace(hour=16, minute=0)) for at in session(minutes=60, shift=timedelta(hours=1))]
    assert read_text(table(ends).write_csv()).bars["ts"].to_list() == session(minutes=60)


def test_real_bars_in_utc(lake, data, tmp_path):
    spy = pl.read_csv(data / "intraday/us_stocks/SPY_5min.csv.gz", try_parse_dates=True).head(1014)
    instants = pl.first().dt.replace_time_zone("America/New_York").dt.convert_time_zone("UTC")
    spy.with_columns(instants.dt.replace_time_zone(None)).write_csv(tmp_path / "SPY.csv")
    assert lake.import_files(tmp_path / "SPY.csv").exit_code == 0
    assert lake.bars("SPY", "5m").collect()["ts"].to_list() == spy.select(instants).to_series().to_list()


@pytest.mark.parametrize("start, hours", [((9, 0), 8.5), ((9, 15), 6.25), ((0, 0), 23)])
def test_another_markets_session_is_not_a_us_one(read_text, start, hours):
    content = table(session(start=start, hours=hours, minutes=15)).write_csv()
    assert "market" in read_text(content).refusals[0].options


@pytest.mark.parametrize("start, hours, market", [((8, 0), 8.5, "XLON"), ((10, 0), 6, "XASX")])
def test_another_markets_session_within_us_extended_hours(read_text, start, hours, market):
    assert market in read_text(table(session(start=start, hours=hours)).write_csv()).refusal


def test_a_zone_that_is_right_only_in_winter(read_text):
    opens = [datetime(2024, 3, 27, 8), datetime(2024, 3, 28, 8), datetime(2024, 4, 2, 7)]  # London's, in UTC
    stamps = [at + timedelta(minutes=n) for at in opens for n in range(0, 510, 5)]
    assert read_text(table(stamps).write_csv(), "VOD.L.csv").reading.zone == "UTC"


def test_an_hour_for_the_opening_auction_is_no_other_zone(read_text):
    content = table(session(start=(9, 0), hours=9, minutes=60)).write_csv()
    assert read_text(content, "THYAO.IS.csv").reading.zone == "the exchange's"


def test_bars_before_the_open_need_their_zone_stated(read_text):
    content = table(session(start=(4, 0), hours=5)).write_csv()
    assert read_text(content, "ACME.US.csv").refusals[0].options == {"tz": "ZONE"}
    assert read_text(content, "ACME.US.csv", tz="America/New_York").refusals == []


def test_a_wrong_zone_is_not_believed(read_text):
    assert read_text(table(session()).write_csv(), tz="UTC").refusals[0].options == {"tz": "America/New_York"}
    assert "no zone or offset" in read_text(table([f"{at}Z" for at in session()]).write_csv()).refusal


def test_times_off_the_grid(read_text):
    content = table(session(shift=timedelta(minutes=2))).write_csv()
    assert "09:32:00" in read_text(content).refusal
    assert read_text(content, stamp="start").refusals == []


@pytest.mark.parametrize(
    "stamps, timeframe, words",
    [
        (session(UTC), "5m", 'replace_time_zone("UTC")'),
        ([at.replace(tzinfo=UTC) for at in session()], "5m", 'replace_time_zone("America/New_York")'),
        (session(shift=timedelta(minutes=5)), "5m", "each bar starts"),
        (session(minutes=15), "1h", "less than 1h apart"),
        (session(shift=timedelta(minutes=2)), "5m", "09:32:00"),
    ],
    ids=range(5),
)
def test_ingest_refuses_times_that_do_not_fit(lake, stamps, timeframe, words):
    with pytest.raises(InputError) as error:
        lake.ingest(table(stamps, "ts", symbol="SPY"), timeframe)
    assert words in str(error.value)
    assert lake.runs().is_empty()


def test_ingest_takes_times_that_fit(lake):
    assert lake.ingest(table(session(), "ts", symbol="SPY"), "5m").inserted == 234


def test_an_exchange_column_places_each_row(lake, save):
    rows = table(
        DAYS[:1] * 4, symbol=["SAN", "SAN", "SAN", "THYAO"], exchange=["BME", "XPAR", "NYSE", "BIST"]
    )
    assert lake.import_files(save(rows.write_csv())).exit_code == 0
    stored = lake.sql("select symbol from bars_1d order by close")["symbol"].to_list()
    assert stored == ["SAN.XMAD", "SAN.XPAR", "SAN", "THYAO.XIST"]


def test_an_exchange_column_that_disagrees_or_is_unknown(read_text):
    madrid = table(DAYS, exchange="BME").write_csv()
    assert "--columns exchange=-" in read_text(madrid, "SAN.PA.csv").refusal
    assert read_text(madrid, "SAN.PA.csv", columns="exchange=-").reading.symbols == ("SAN.PA",)
    assert "--market" in read_text(table(DAYS, exchange="Bolsa").write_csv()).refusal


def test_a_currency_places_a_bare_ticker_or_refuses_it(read_text):
    assert read_text(table(DAYS, currency="TRY").write_csv()).reading.market.code == "XIST"
    assert read_text(table(DAYS, currency="USD").write_csv()).reading.market is None
    assert "in EUR" in read_text(table(DAYS, currency="EUR").write_csv()).refusal
    assert "in EUR" in read_text(table(DAYS).rename({"close": "Close (EUR)"}).write_csv()).refusal
    assert "in EUR" in read_text("Date,Close\n2024-03-07,€12.5\n").refusal
    assert "both" in read_text(table(DAYS, currency=["USD", "EUR", "EUR"]).write_csv()).refusal


def test_a_currency_column_gives_a_new_instrument_its_currency(lake, save):
    lake.import_files(save(table(DAYS[:2], currency="USD").write_csv(), "CSPX.L.csv"))
    assert lake.instruments()["currency"].to_list() == ["USD"]
    report = lake.import_files(save(table(DAYS, currency="GBX").write_csv(), "CSPX.L.csv")).report
    assert (report.exit_code, report.inserted) == (1, 0)
    assert "in GBp" in report.failures["reason"][0]


def test_the_printed_command_runs_as_it_is(save, tmp_path):
    days = pl.date_range(date(2024, 3, 1), date(2024, 3, 12), eager=True)
    save(table(days).write_csv(separator=";").encode("utf-16"), "it's $here/SOL.csv")
    refused = mdlake("import", "it's $here", "--basis", "traded", cwd=tmp_path)
    assert refused.returncode == 1
    _, *arguments = shlex.split(refused.stdout.split("`")[1])
    done = mdlake(*arguments, cwd=tmp_path)
    assert done.returncode == 0
    assert [words for words in ["SOL-USD", "12 inserted", "as traded"] if words not in done.stdout] == []


@pytest.mark.parametrize("options", [{"market": "XNSE"}, {"market": "XNSE", "asset_class": "EQUITY"}])
def test_a_share_whose_ticker_ends_like_a_coin_stays_in_the_given_market(lake, save, options):
    lake.import_files(save(table(DAYS[:1]).write_csv(), "GENSOL.csv"), **options)
    lake.import_files(save(table(DAYS[:1]).write_csv(), "ADA-USDT.csv"), market="XNSE")
    assert sorted(lake.bars().collect()["symbol"]) == ["ADA-USDT", "GENSOL.XNSE"]


@pytest.mark.parametrize(("sign", "currency"), [("C$", "CAD"), ("A$", "AUD"), ("HK$", "HKD")])
@pytest.mark.parametrize("place", ["cells", "header"])
def test_prices_in_another_dollar_are_not_taken_for_a_us_share(read_text, sign, currency, place):
    header, cell = (f"Close ({sign})", "131.2") if place == "header" else ("Close", f"{sign}131.2")
    text = f"Date,{header}\n" + "".join(f"{day},{cell}\n" for day in DAYS)
    assert f"Its prices are in {currency}" in read_text(text, "RY.csv").refusal


def test_a_name_that_only_ends_like_a_coin_is_questioned_if_it_skips_weekends(read_text, us_days):
    assert "no prices on weekends" in read_text(table(us_days[:20]).write_csv(), "HYUNDAI.csv").refusal
    every_day = [date(2024, 3, 1) + timedelta(days=n) for n in range(20)]
    assert read_text(table(every_day).write_csv(), "LINKETH.csv").reading.symbols == ("LINK-ETH",)


def test_an_exchange_column_keeps_a_share_from_becoming_a_pair(read_text):
    text = table(DAYS[:1] * 2, symbol=["HYUNDAI", "BTCUSDT"], exchange=["NSE", "Binance"]).write_csv()
    assert read_text(text).bars["symbol"].to_list() == ["BTC-USDT", "HYUNDAI.XNSE"]


def test_a_name_with_the_given_markets_currency_is_no_pair(read_text):
    text = table(DAYS).write_csv()
    assert "--symbol" in read_text(text, "SAP_EUR.csv", market=MARKETS["XETR"]).refusal
    assert read_text(text, "ADA-EUR.csv", market=MARKETS["XETR"]).reading.symbols == ("ADA-EUR",)
