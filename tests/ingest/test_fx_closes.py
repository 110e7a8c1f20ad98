"""Yahoo's daily FX close is a price from the start of the day."""

from datetime import UTC, date, datetime, time, timedelta

import numpy as np
import polars as pl
import pytest

from mdlake.providers.yahoo.fx import correct_closes
from tests.support import PRICES, Desk, column, outcomes

LONDON = "Europe/London"
THURSDAY, FRIDAY, MONDAY = date(2024, 4, 11), date(2024, 4, 12), date(2024, 4, 15)


def market():
    """Hourly and true daily bars across a change of the clocks. Each week opens with a jump."""
    hours = pl.datetime_range(date(2024, 2, 5), date(2024, 4, 20), "1h", time_zone=LONDON, eager=True)
    weekday = hours.dt.weekday()
    hours = hours.filter((weekday < 5) | ((weekday == 5) & (hours.dt.hour() < 22)))
    moves = np.random.default_rng(1).normal(0, 0.001, len(hours))
    jumps = 0.01 * ((hours.dt.weekday() == 1) & (hours.dt.hour() == 0)).to_numpy()
    close = 1.1 + np.cumsum(moves + jumps)
    hourly = pl.DataFrame({"ts": hours, "open": close - moves, "close": close, "volume": 0.0}).with_columns(
        high=pl.max_horizontal("open", "close") + 0.0002, low=pl.min_horizontal("open", "close") - 0.0002
    )
    hourly = hourly.with_columns(pl.col(PRICES).round(5))
    days = hourly.group_by(date=pl.col("ts").dt.date(), maintain_order=True).agg(
        pl.first("open"), pl.max("high"), pl.min("low"), pl.last("close"), pl.sum("volume")
    )
    return hourly, days


HOURLY, DAYS = market()
FALSE = DAYS.with_columns(close=pl.col("open") + 0.00002)


def serve(desk, days=FALSE, hourly=HOURLY):
    desk.yahoo.serve("EURUSD=X", days, zone=LONDON)
    if hourly is not None:
        desk.yahoo.serve("EURUSD=X", hourly, timeframe="1h", zone=LONDON)
    desk.lake.add("EUR-USD")


def after(day):
    return datetime.combine(day + timedelta(days=1), time(10), UTC)


def stored(desk):
    return desk.lake.sql("select date, open, high, low, close, flags from bars_1d order by date")


def true_closes(until):
    return DAYS.filter(pl.col("date") <= until)["close"].to_list()


def test_hourly_bars_give_the_close_and_friday_needs_no_monday(desk):
    serve(desk)
    report = desk.refresh(after(FRIDAY))
    assert stored(desk)["close"].to_list() == true_closes(FRIDAY)
    assert set(stored(desk)["flags"]) == {"hourly_close"}
    assert report.exit_code == 0
    assert desk.lake.gaps().is_empty()


def test_without_hourly_bars_the_close_is_inferred_once_the_next_day_opens(desk):
    serve(desk, hourly=None)
    assert outcomes(desk.refresh(after(FRIDAY))) == {"inserted": 49, "skipped": 1}
    assert stored(desk)["date"][-1] == THURSDAY
    desk.refresh(after(MONDAY))
    bars = stored(desk).join(DAYS, "date", suffix="_true")
    assert set(bars["flags"]) == {"inferred_close"}
    weekdays = bars.filter(pl.col("date").dt.weekday() < 5)
    assert weekdays["close"].to_list() == weekdays["close_true"].to_list()
    # A weekend's jump never stretches Friday's range.
    assert bars["high"].to_list() == bars["high_true"].to_list()
    assert bars.select(pl.col("close").is_between("low", "high").all()).item()


def test_hourly_bars_that_stop_early_give_no_close(desk):
    serve(desk, hourly=HOURLY.remove(pl.col("ts").dt.date() == THURSDAY, pl.col("ts").dt.hour() > 12))
    desk.refresh(after(FRIDAY))
    assert stored(desk)["close"].to_list() == true_closes(FRIDAY)
    assert stored(desk).filter(flags="inferred_close")["date"].to_list() == [THURSDAY]


@pytest.mark.parametrize("hourly", [HOURLY, None], ids=["hourly", "inferred"])
def test_night_after_night_equals_one_download(desk, yahoo, tmp_path, hourly):
    fresh = Desk(tmp_path / "fresh", yahoo)
    serve(desk, hourly=hourly)
    fresh.lake.add("EUR-USD")
    for day in (THURSDAY, FRIDAY, MONDAY, MONDAY):
        desk.refresh(after(day))
    fresh.refresh(after(MONDAY))
    assert stored(desk).equals(stored(fresh))
    assert column(desk.lake, "select count(*) from revisions") == [0]


def test_a_close_outlives_the_hourly_bars_that_gave_it(desk):
    serve(desk)
    desk.refresh(after(date(2024, 4, 19)))
    before = stored(desk)
    for day in (date(2026, 6, 1), date(2026, 6, 2)):
        desk.refresh(after(day))
    desk.refresh(after(date(2026, 6, 3)), start=date(2024, 2, 5))
    assert stored(desk).equals(before)
    assert desk.lake.status().doubts.is_empty()


def test_false_closes_that_are_already_stored_are_replaced(desk):
    serve(desk)
    # Under a symbol with no =X they are stored as Yahoo gives them.
    desk.yahoo.serve("UNCORRECTED", FALSE, zone=LONDON)
    desk.lake.map("EUR-USD", "yahoo", "UNCORRECTED")
    desk.refresh(after(THURSDAY))
    assert set(stored(desk)["flags"]) == {None}
    desk.lake.map("EUR-USD", "yahoo", "EURUSD=X")
    for day in (date(2024, 5, 15), date(2024, 5, 16), date(2024, 5, 17)):
        desk.refresh(after(day))
    assert stored(desk)["close"].to_list() == DAYS["close"].to_list()


def test_real_closes_are_left_alone_and_cost_no_more_requests(desk):
    serve(desk, DAYS)
    desk.refresh(after(FRIDAY))
    assert stored(desk)["close"].to_list() == true_closes(FRIDAY)
    assert set(stored(desk)["flags"]) == {None}
    assert {query["interval"] for _, query in desk.yahoo.charts} == {"1d"}


def test_each_pair_and_period_is_judged_alone():
    changing = pl.concat([DAYS.head(30), FALSE.slice(30)])
    pairs = {"REAL": DAYS, "FALSE": FALSE, "CHANGING": changing}
    rows = pl.concat(bars.with_columns(symbol=pl.lit(name)) for name, bars in pairs.items())
    corrected = correct_closes(rows.reverse()).drop_nulls("close_source")
    firsts = dict(corrected.group_by("symbol").agg(pl.min("date")).rows())
    assert firsts.keys() == {"FALSE", "CHANGING"}
    assert firsts["FALSE"] == DAYS["date"][0]
    assert DAYS["date"][30] <= firsts["CHANGING"] <= DAYS["date"][35]


def test_the_range_of_a_real_day_no_longer_predicts_the_next_return(data):
    def correlation(bars):
        close = pl.col("close")
        middle = (pl.col("high") + pl.col("low")) / 2
        return bars.select(pl.corr(middle / close, close.shift(-1) / close)).item()

    file = data / "yahoo/index_fx_futures/CHFUSD=X.csv"
    bars = pl.read_csv(file, try_parse_dates=True).rename(str.lower)
    assert correlation(bars) > 0.85
    # Two standard errors of no correlation.
    assert abs(correlation(correct_closes(bars))) < 2 / bars.height**0.5
