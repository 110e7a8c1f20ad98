import random
from datetime import date, timedelta

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from mdlake import StoreError, UsageError
from mdlake.model import calendars
from mdlake.model.markets import MARKETS
from mdlake.prices import segments
from mdlake.store import histories, prices
from tests.support import Clock, closes, daily, make_lake, night_of, sessions

START, LENGTHS = date(2019, 1, 2), {"AAA": 1_500, "BBB": 1_700, "CCC": 1_700, "DDD": 30}
DAYS = sessions(1_700, START)
SYMBOL, DAY, CLOSE = pl.col("symbol"), pl.col("date"), pl.col("close")


@pytest.fixture(scope="module")
def lake(tmp_path_factory):
    """Each stock splits two for one on its last day, and the long ones lie in several periods."""
    lake = make_lake(tmp_path_factory.mktemp("lake"), lambda: night_of(DAYS[-1]), "[features]\n[scans]\n")
    lake.ingest(
        pl.concat(
            daily([100 + at] * (bars - 1) + [50], symbol, START, split=[1.0] * (bars - 1) + [2.0])
            for at, (symbol, bars) in enumerate(LENGTHS.items())
        )
    )
    return lake


@pytest.fixture(scope="module")
def varied(tmp_path_factory):
    """Stocks that begin and end on different days, and fill several row groups."""
    lake = make_lake(tmp_path_factory.mktemp("varied"), lambda: night_of(DAYS[-1]), "[features]\n[scans]\n")
    chance, stocks = random.Random(0), []
    for number in range(16):
        first, last = sorted(chance.sample(range(1_700), 2)) if number % 2 else (0, 1_700)
        prices = [100 + chance.randrange(300) / 100 for _ in range(first, last)]
        stocks.append(daily(prices, f"S{number}", date=DAYS[first:last]))
    lake.ingest(pl.concat(stocks))
    return lake


@pytest.mark.parametrize(("batch_rows", "long_run"), [(10**6, 1), (10**6, 10**6), (1_000, 1)])
@pytest.mark.parametrize("adjusted", [True, False])
def test_bars_are_the_view_by_instrument_and_day(lake, monkeypatch, batch_rows, long_run, adjusted):
    monkeypatch.setattr(prices, "_BATCH_ROWS", batch_rows)
    monkeypatch.setattr(segments, "_LONG_RUN", long_run)
    viewed = lake.sql(f"from {'adjusted' if adjusted else 'bars'}_1d order by instrument_id, date")
    assert viewed.height == sum(LENGTHS.values())
    assert_frame_equal(lake.bars(adjusted=adjusted).collect(), viewed)
    assert_frame_equal(lake.bars("BBB", adjusted=adjusted).collect(), viewed.filter(symbol="BBB"))


@pytest.mark.parametrize(
    "query",
    [
        lambda rows: rows.filter(SYMBOL == "CCC", DAYS[1_000] < DAY, CLOSE < 60).select("volume"),
        lambda rows: rows.filter((SYMBOL == "DDD") | (DAYS[5] == DAY)),
        lambda rows: rows.filter(CLOSE == 50.5),
        lambda rows: rows.filter(SYMBOL == "nobody"),
        lambda rows: rows.filter(date(1990, 1, 1) > DAY),
        lambda rows: rows.head(1_510).filter(SYMBOL == "BBB"),
        lambda rows: rows.filter(SYMBOL == "BBB").head(3),
        lambda rows: rows.filter(DAY.max() == DAY).select("symbol"),
        lambda rows: rows.select(pl.len()),
        lambda rows: rows.select("factor").tail(2),
    ],
)
def test_a_further_query_gives_what_it_would_on_the_collected_bars(lake, monkeypatch, query):
    monkeypatch.setattr(prices, "_BATCH_ROWS", 1_000)
    assert_frame_equal(query(lake.bars()).collect(), query(lake.bars().collect()))


@pytest.mark.parametrize("seed", range(8))
def test_any_symbols_and_days_give_those_rows_of_the_view(varied, monkeypatch, seed):
    monkeypatch.setattr(histories, "_MANY_ROWS", 0)
    chance, viewed = random.Random(seed), varied.sql("from adjusted_1d order by instrument_id, date")
    symbols = chance.sample(viewed["symbol"].unique().sort().to_list(), chance.choice([1, 2, 5, 12]))
    start, end = chance.choice(DAYS[:500]) - timedelta(days=seed % 3), chance.choice(DAYS[1_100:])
    expected = viewed.filter(SYMBOL.is_in(symbols), DAY.is_between(start, end))
    assert_frame_equal(varied.bars(symbols, start=start, end=end).collect(), expected)
    columns = chance.sample(viewed.columns, 4)
    assert_frame_equal(
        varied.bars(symbols, start=start, end=end).select(columns).collect(), expected[columns]
    )


def test_a_read_sees_each_commit_and_each_lost_file(tmp_path):
    lake = make_lake(tmp_path, Clock())
    lake.ingest(daily([100, 100]))
    assert closes(lake, adjusted=True) == [100, 100]
    lake.ingest(pl.concat(daily([100, 100, 50], name, split=[1.0, 1.0, 2.0]) for name in ("AAA", "BBB")))
    assert closes(lake, adjusted=True) == closes(lake, "BBB", adjusted=True) == [50, 50, 50]
    for path in tmp_path.glob(".store/data/scales-*"):
        path.unlink()
    with pytest.raises(StoreError, match="missing or damaged"):
        lake.bars("AAA")


def test_no_query_leaves_anything_for_the_next(tmp_path):
    lake, other = make_lake(tmp_path / "lake"), make_lake(tmp_path / "other")
    lake.ingest(daily([10, 11]))
    state = "select current_setting('default_order') as sorting, count(*) as bars from bars_1d"
    before = lake.sql(state).row(0)
    lake.sql("set default_order = 'desc'; create table mine as from bars_1d")
    lake.sql("create macro twice(x) as 2 * x")
    for forgotten in ("from mine", "select twice(1)"):
        with pytest.raises(UsageError, match="does not exist"):
            lake.sql(forgotten)
    assert (lake.sql(state).row(0), other.sql(state).row(0)) == (before, (before[0], 0))
    assert before[1] == 2


def test_a_large_load_puts_each_bar_in_its_period(tmp_path):
    days = calendars.sessions(MARKETS["US"], date(2005, 1, 1), date(2024, 3, 1))["date"]
    rows = pl.concat(
        pl.DataFrame({"symbol": f"S{n:02}", "date": days[n * 100 :]}).with_columns(
            close=100 + n + pl.int_range(pl.len()) / 1000
        )
        for n in range(40)
    )
    lake = make_lake(tmp_path, settings="[features]\n[scans]\n")
    lake.ingest(rows)
    assert lake.bars().select(rows.columns).collect().equals(rows)
    in_2023 = "select count(*) from bars_1d where year(date) = 2023"
    assert lake.sql(in_2023).item() == 40 * 250
