"""A list that is fed by Massive's free plan, with Yahoo as the fallback, night after night.

Massive goes by each day's ticker and lists no spin-offs. Yahoo has only the companies that still trade, under
their newest tickers. The list is two days late.
"""

from contextlib import ExitStack
from datetime import timedelta

import polars as pl
import pytest

from mdlake import Lake
from tests.fakes.lists import FakeLists
from tests.fakes.massive import FakeMassive
from tests.fakes.yahoo import FakeYahoo
from tests.pipeline.test_whole_market import QUIET, traded
from tests.support import Clock, column, make_lake, night_of, sessions

pytestmark = pytest.mark.filterwarnings("ignore::mdlake.DoubtWarning")
DAYS = sessions(90)
ADDED, LAST = 70, 77
# Each company's tickers, with their first and last days.
TICKERS = {
    each: [(each, 0, LAST)] for each in [*(f"S{a}{b}" for a in "AB" for b in "ABCDEFGH"), "GEV", "MMM"]
} | {
    "META": [("FB", 0, 60), ("META", 61, LAST)],
    "BOUGHT": [("TWTR", 0, 62)],
    "RENAMED": [("SQ", 0, 71), ("XYZ", 72, LAST)],
    "HOWMET": [("ARNC", 0, 72), ("HWM", 73, LAST)],
    "ARCONIC": [("ARNC", 73, LAST)],
    "PHYSICIANS": [("DOC", 0, 74)],
    "HEALTHPEAK": [("PEAK", 0, 74), ("DOC", 75, LAST)],
}
ACTIONS = pl.DataFrame(
    [
        ("META", DAYS[10], "split", 4.0),
        ("META", DAYS[58], "dividend", 0.1),
        ("RENAMED", DAYS[72], "dividend", 0.5),
        ("SAA", DAYS[74], "split", 3.0),
        ("MMM", DAYS[60], "factor", 1 / 1.196),
        ("GEV", DAYS[72], "factor", 1 / 1.253),
    ],
    ["symbol", "date", "kind", "value"],
    orient="row",
)
RATIO = pl.when(kind="factor").then(1 / pl.col("value")).otherwise("value")
BARS = traded(
    list(TICKERS), DAYS, ACTIONS.with_columns(pl.col("kind").replace("factor", "split"), value=RATIO)
)


def rows_of(rows, company, ticker, first, last):
    own = rows.filter(pl.col("date").is_between(DAYS[first], DAYS[last]), symbol=company)
    return own.with_columns(symbol=pl.lit(ticker))


def companies_on(day):
    return {ticker: name for name, own in TICKERS.items() for ticker, a, b in own if a <= day <= b}


@pytest.fixture(scope="module")
def lake(tmp_path_factory):
    path, clock = tmp_path_factory.mktemp("nights"), Clock()
    spans = [(name, *span) for name, own in TICKERS.items() for span in own]
    history = [(t, DAYS[a], DAYS[b + 1] if b < ADDED else None) for _, t, a, b in spans if a <= ADDED]
    with ExitStack() as stack:
        massive, yahoo, lists = (stack.enter_context(each()) for each in (FakeMassive, FakeYahoo, FakeLists))
        massive.serve_all(*(pl.concat(rows_of(rows, *span) for span in spans) for rows in (BARS, ACTIONS)))
        massive.end_of_day = True
        for old, day, new in [("FB", 61, "META"), ("TWTR", 63, None), ("SQ", 72, "XYZ"), ("PEAK", 75, "DOC")]:
            massive.delist(old, DAYS[day], new)
        settings = f'[routes]\nequity = "massive"\n[fallbacks]\nequity = "yahoo"\n{QUIET}'
        make_lake(path, clock, settings, yahoo=yahoo, sp500=lists, massive=massive)
        with (path / "lake.toml").open("a") as file:
            file.write("history_days = 29\nattempts = 1\n")
        lake = Lake(path, clock=clock)
        for night in range(ADDED, LAST + 1):
            clock.now = massive.now = yahoo.now = night_of(DAYS[night]) + timedelta(hours=6)
            massive.quota = 0 if night == 74 else None
            for _, ticker, *_ in spans:
                yahoo.forget(ticker)
            for ticker, name in companies_on(night).items():
                bars, actions = (
                    rows_of(rows, name, ticker, TICKERS[name][0][1], night) for rows in (BARS, ACTIONS)
                )
                yahoo.serve(ticker, bars, actions.drop("symbol"))
            listed = companies_on(max(night - 2, ADDED)).items()
            lists.index(
                {t: (list(TICKERS).index(name) + 1, DAYS[TICKERS[name][0][1]]) for t, name in listed}, history
            )
            if night == ADDED:
                lake.add_list("sp500")
            assert lake.refresh().status == "done"
        yield lake


def test_each_company_has_its_own_bars_and_actions(lake):
    ended = {"TWTR": ("BOUGHT", 52), "DOC.1": ("PHYSICIANS", 0)}
    current = {ticker: (name, TICKERS[name][0][1]) for ticker, name in companies_on(LAST).items()}
    assert set(lake.coverage()["symbol"]) == {*ended, *current}
    for symbol, (name, first) in (ended | current).items():
        bars, actions = (rows_of(rows, name, symbol, first, TICKERS[name][-1][2]) for rows in (BARS, ACTIONS))
        stored = lake.bars(symbol, adjusted=False).collect()
        assert stored["date"].to_list() == bars["date"].to_list(), symbol
        assert stored["close"].to_list() == pytest.approx(bars["close"].to_list()), symbol
        values = column(lake, f"select value from actions where symbol = '{symbol}' order by date")
        assert values == pytest.approx(actions["value"].to_list()), symbol
    assert lake.status().verdict == "trusted" and lake.gaps().is_empty()


def test_past_members_keep_their_bars_and_a_renamed_member_its_years(lake):
    assert set(lake.members("sp500", DAYS[55])["symbol"]) - set(companies_on(LAST)) == {"TWTR", "DOC.1"}
    assert "META" in lake.members("sp500", DAYS[5])["symbol"]
    assert set(lake.members("sp500")["symbol"]) == set(companies_on(LAST))
    assert lake.status().lists["without_bars"].item() == 0
