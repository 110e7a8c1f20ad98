"""A market's last day is the one that most of it has reached, and stored hits catch up as bars do."""

import polars as pl
import pytest

from mdlake import UsageError
from mdlake.store.tables.research import SCAN_PROGRESS
from tests.cli.terminal import run
from tests.histories import history
from tests.support import Clock, daily, make_lake, mdlake, night_of, sessions

DAYS = sessions(400)
SCANS = {"up": "returns(1) > 0 and rsi(3) > 40", "best": "rank(returns(1)) == 1"}
SETTINGS = "[scans]\n" + "".join(f'{name} = "{text}"\n' for name, text in SCANS.items())


def flat(**lengths):
    return pl.concat(daily([10] * length, symbol) for symbol, length in lengths.items())


@pytest.mark.parametrize(
    ("lengths", "last"),
    [
        ({"AAA": 5, "BBB": 5, "LONG": 300}, 5),
        ({"AAA": 5, "SPY": 300, "VIX": 300}, 5),
        ({"AAA": 5, "BBB": 6, "CCC": 7}, 6),
        ({"AAA": 5, "BBB": 6}, 6),
        ({"AAA": 300, "BBB": 300, **{f"GONE{n}": 30 * n for n in range(1, 9)}}, 300),
    ],
)
def test_the_day_that_is_scanned(lake, lengths, last):
    lake.ingest(flat(**lengths))
    assert lake.scan_result("close > 0").dates == {"US": DAYS[last - 1]}


def test_one_longer_series_changes_nothing_for_the_others(lake):
    lake.ingest(
        pl.concat(daily([10 + (at * step) % 7 / 9 for at in range(60)], f"S{step}") for step in (1, 2, 3))
    )

    def answers():
        study = lake.study("symbol != 'SPY'", 20, cooldown=0)
        return (
            study.trades.select("symbol", "signal", "status", "return").rows(),
            [each for each in study.warnings if "members" in each],
            lake.scan("symbol != 'SPY'").rows(),
            lake.breadth()["date"].max(),
            lake.correlations(bars=40).matrix.select("S1", "S2", "S3").head(3).rows(),
            lake.step_day(None, -1),
        )

    before = answers()
    lake.ingest(daily([100 + at % 3 for at in range(300)], "SPY"))
    assert answers() == before and "only today's members" in before[1][0]
    assert any("no peers on their days: SPY" in each for each in lake.study("close > 0", cooldown=0).warnings)
    [note] = lake.scan_result("close > 0").notes
    assert f"later bars of SPY. To scan those, add `--on {DAYS[299]}`" in note


def test_a_profile_lists_the_scans_of_its_own_last_bar(tmp_path):
    lake = make_lake(tmp_path, settings='[scans]\nhigh_up = "close > 10"\n')
    lake.ingest(pl.concat([flat(AAA=5, BBB=5), daily([10] * 9 + [11], "LONG")]))
    assert lake.show("LONG").scans == ["high_up"]


def test_a_universe_that_is_ahead_of_its_market_has_its_own_day(lake):
    lake.ingest(flat(AAA=5, BBB=5, CCC=5, LIVE=50))
    lake.add_members("live", "LIVE")
    assert lake.scan("close > 0", universe="live")["date"].to_list() == [DAYS[49]]


def test_a_day_that_only_one_series_has_is_not_the_day_before(lake):
    lake.ingest(flat(AAA=5, BBB=5, SPY=5).filter((pl.col("date") != DAYS[3]) | (pl.col("symbol") == "SPY")))
    assert set(lake.scan_result("close > 0").hits["status"]) == {"still in"}


@pytest.fixture
def market():
    frames = pl.concat(history(seed, name, 40).frame() for seed, name in enumerate(["AAA", "BBB", "CCC"]))
    return frames, frames["date"].unique().sort().to_list()


def assert_hits_are_complete(lake, start):
    for name in SCANS:
        stored = lake.sql(f"select symbol, date from scan_hits where scan = '{name}' order by date, symbol")
        assert stored.rows() == lake.scan(name, start=start).select("symbol", "date").rows() != []


def test_hits_of_missed_nights_are_filled_in(tmp_path, market):
    (bars, days), lake = market, make_lake(tmp_path, settings=SETTINGS)
    for night in (15, 16, 22, 23, 39):
        lake.ingest(bars.filter(pl.col("date") <= days[night]))
    assert_hits_are_complete(lake, days[15])
    assert (
        lake.marks("AAA").filter(kind="hit").height == lake.sql("from scan_hits where symbol = 'AAA'").height
    )


def test_hits_follow_a_series_that_is_late_or_early_and_a_gap_that_is_filled(tmp_path, market):
    (bars, days), lake = market, make_lake(tmp_path, settings=SETTINGS)
    day, symbol = pl.col("date"), pl.col("symbol")
    lake.ingest(bars.filter(day <= days[15]))
    lake.ingest(bars.filter(day <= days[20], symbol == "AAA"))
    lake.ingest(bars.filter(day <= days[25], symbol != "CCC"))
    lake.ingest(bars.filter(day <= days[30], (symbol != "BBB") | ~day.is_between(days[26], days[29])))
    lake.ingest(bars)
    stored = lake.sql("select symbol, date from scan_hits where scan = 'up' order by date, symbol")
    fresh = lake.scan("up", start=days[15]).select("symbol", "date")
    # BBB's hit on the night after its gap was judged on the bars that it had then.
    judged_without_the_gap = (symbol == "BBB") & (day == days[30])
    assert stored.filter(~judged_without_the_gap).rows() == fresh.filter(~judged_without_the_gap).rows()
    assert stored.filter(symbol == "BBB", day.is_between(days[26], days[29])).height


def test_a_series_far_ahead_of_its_market_is_scanned_on_its_new_days_only(tmp_path):
    lake = make_lake(tmp_path, settings='[scans]\nall = "close > 0"\n')
    for length in (100, 103):
        lake.ingest(flat(AAA=5, BBB=5, LIVE=length))
    stored = lake.sql("select date from scan_hits where symbol = 'LIVE' order by date")["date"]
    assert stored.to_list() == [DAYS[4], *DAYS[99:103]]


def test_a_lake_with_no_record_of_progress_goes_on_from_its_newest_hits(tmp_path, market):
    (bars, days), lake = market, make_lake(tmp_path, settings=SETTINGS)
    lake.ingest(bars.filter(pl.col("date") <= days[15]))
    with lake._store.transaction() as tx:
        tx.reset(SCAN_PROGRESS, SCAN_PROGRESS.empty())
    lake.ingest(bars)
    assert_hits_are_complete(lake, days[15])


def test_new_can_mean_since_the_last_refresh(tmp_path):
    lake = make_lake(tmp_path, settings='[scans]\nhigh_up = "close > 10"\n')
    bars = pl.concat([daily([9, 9, 11, 11, 11]), daily([11] * 5, "BBB"), daily([11, 11, 9, 9, 9], "CCC")])
    for night in (1, 4, 4):
        lake.ingest(bars.filter(pl.col("date") <= DAYS[night]))
    assert lake.scan_result("high_up").hits["status"].to_list() == ["still in", "still in"]
    for since in ("refresh", DAYS[1]):
        result = lake.scan_result("high_up", since=since)
        assert result.hits["status"].to_list() == ["new", "still in"]
        assert result.dropped["symbol"].to_list() == ["CCC"]
    assert lake.saved_hits("refresh")["new"].to_list() == [True, False]
    said = mdlake("--lake", lake.path, "scan", "high_up", "--since", "refresh").stderr
    assert f"New means since {DAYS[1]}. Dropped since then: CCC." in said
    for options, words in [
        ({"since": "monday"}, "or the word refresh"),
        ({"since": DAYS[4]}, "Give an earlier day"),
        ({"since": "refresh", "start": DAYS[0]}, "Leave out --since"),
    ]:
        with pytest.raises(UsageError, match=words):
            lake.scan_result("high_up", **options)


def test_a_scan_says_when_fetched_bars_are_stale(tmp_path, yahoo):
    clock = Clock(night_of(DAYS[7]))
    lake = make_lake(tmp_path, clock, yahoo=yahoo)
    lake.ingest(flat(AAA=5))
    clock.now = night_of(DAYS[8])
    assert lake.scan_result("close > 0").notes == ()  # nothing is expected of an import
    lake.add("AAA")
    assert lake.scan_result("close > 0").notes == (
        "These hits are out of date: the US bars end on 2024-03-08. Run `mdlake refresh`.",
    )
    assert lake.scan_result("close > 0", DAYS[4]).notes == ()
    clock.now = night_of(DAYS[7])
    assert lake.scan_result("close > 0").notes == ()


def test_the_new_hits_of_all_scans_can_be_kept_to_a_universe(lake):
    lake.save_scan("up", "returns(1) > 0")
    lake.ingest(pl.concat(daily([10, 10, 11], symbol) for symbol in ("AAA", "BBB")))
    lake.note("BBB", "Look again.")
    listed = run("--lake", lake.path, "scan", "--new", "--universe", "watchlist", "--format", "csv")
    assert listed.stdout.splitlines()[1:] == ["up,BBB,2024-03-06"]
