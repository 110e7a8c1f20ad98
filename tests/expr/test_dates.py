from datetime import date

import pytest

from mdlake import ExpressionError, UsageError
from tests.support import daily, make_lake


@pytest.fixture(scope="module")
def lake(tmp_path_factory):
    """Its days run from Monday 25 March to 3 April 2024, and Good Friday was the 29th."""
    lake = make_lake(
        tmp_path_factory.mktemp("lake"), settings='[features]\npeak = "value_when(close > 11, date)"'
    )
    lake.ingest(daily([10, 12, 11, 11, 12, 10, 10], start=date(2024, 3, 25)))
    lake.ingest(daily([20] * 7, "BBB", start=date(2024, 3, 25), volume=[1, None, 3, 4, 5, 6, 7]))
    return lake


def values(lake, text, symbol="AAA"):
    return lake.features({"x": text}, symbol).collect()["x"].to_list()


def days(lake, condition):
    return [day.day for day in lake.scan(f"symbol == 'AAA' and {condition}", start="2024-01-01")["date"]]


def test_the_parts_of_the_date(lake):
    assert values(lake, "weekday") == [1, 2, 3, 4, 1, 2, 3]
    assert values(lake, "year * 10000 + month * 100 + day_of_month")[3:5] == [20240328, 20240401]
    assert days(lake, "month_end") == [28]
    assert days(lake, "lag(month_end, 1)") == [1]
    assert lake.features("month_end", "AAA", "1w").collect()["month_end"].to_list() == [True]


def test_a_date_is_compared_with_text_and_remembered(lake):
    assert days(lake, "'2024-03-27' <= date < '2024-04-02'") == [27, 28, 1]
    assert days(lake, "date in ('2024-03-26', '2024-04-03')") == [26, 3]
    assert values(lake, "date - peak") == [None, 0, 1, 2, 0, 1, 2]
    assert values(lake, "sum_since(date == '2024-04-01', close)") == [*[None] * 4, 12, 22, 32]
    assert lake.sql("select peak from latest_1d where symbol = 'AAA'").item() == date(2024, 4, 1)
    assert lake.scan("peak < date")["peak"].to_list() == [date(2024, 4, 1)]
    assert lake.explain("peak >= '2024-04-02'", "AAA").cause == "miss"


def test_a_date_stays_one_when_days_are_added_or_it_is_the_latest(lake):
    assert values(lake, "date - 5")[0] == date(2024, 3, 20)
    assert values(lake, "date - '2024-03-26'")[:3] == [-1, 0, 1]
    assert values(lake, "date + 1e9")[0] is None
    assert days(lake, "date >= peak + 2") == [28, 3]
    assert days(lake, "max(peak, '2024-03-27') == date") == [27, 1]
    assert values(lake, "lowest(date, 2)")[4] == date(2024, 3, 28)
    with pytest.raises(UsageError, match="only numbers and conditions"):
        lake.show("AAA", panes="peak")


@pytest.mark.parametrize(
    "text", ["date > 20240301", "date > 2024-10-10", "date == '3/1/2024'", "'2024-02-30' < date"]
)
def test_a_date_written_any_other_way_is_refused(lake, text):
    with pytest.raises(ExpressionError, match="in quotes"):
        lake.scan(text)


def test_membership_follows_its_dates(lake, tmp_path):
    (tmp_path / "club.csv").write_text("symbol,first,last\nAAA,2024-03-26,2024-03-27\nAAA,2024-04-03,\n")
    lake.load_universe("club", tmp_path / "club.csv")
    assert days(lake, "in_universe('club')") == [26, 27, 3]
    assert lake.scan("not in_universe('club')")["symbol"].to_list() == ["BBB"]
    with pytest.raises(UsageError, match="Did you mean 'club'"):
        lake.scan("in_universe('clubs')")


def test_coalesce_takes_the_first_value(lake):
    assert values(lake, "coalesce(lag(volume, 1), volume, 0)", "BBB")[:4] == [1, 1, 3, 3]
    assert values(lake, "coalesce(name, 'none')")[0] == "none"
    with pytest.raises(ExpressionError, match="must all be"):
        lake.scan("coalesce(close, 'none') > 1")


def test_there_is_no_dividend_yield_where_no_source_has_listed_dividends(lake):
    assert values(lake, "dividend_yield") == [None] * 7
