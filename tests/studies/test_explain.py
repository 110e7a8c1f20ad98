import random
from datetime import date

import polars as pl
import pytest

from mdlake import UsageError
from mdlake.model.schemas import OHLCV
from tests.histories import history
from tests.research.generated import expressions
from tests.support import daily, make_lake, sessions

DAYS = sessions(40)
SAVED = '[scans]\nabove = "close > sma(close, 3)"\n'
LOGIC = {
    "and": lambda parts: False if False in parts else None if None in parts else True,
    "or": lambda parts: True if True in parts else None if None in parts else False,
    "not": lambda parts: None if parts[0] is None else not parts[0],
}


@pytest.fixture(scope="module")
def market(tmp_path_factory):
    lake = make_lake(tmp_path_factory.mktemp("market"))
    lengths = {"AAA": 90, "BBB": 90, "STALE": 70}
    frames = [history(5, name, length).frame() for name, length in lengths.items()]
    days = frames[0]["date"]
    lake.ingest(pl.concat([*frames, history(5, "YOUNG", 20, days[70]).frame()]))
    return lake, days


def parts_of(clauses, at):
    for clause in clauses[at + 1 :]:
        if clause.depth <= clauses[at].depth:
            return
        if clause.depth == clauses[at].depth + 1:
            yield clause.holds


@pytest.mark.parametrize("seed", range(4))
def test_explain_agrees_with_scan_on_generated_expressions(market, seed):
    (lake, days), chance, seen = market, random.Random(seed), set()
    conditions = [
        *list(expressions(seed, 24).values())[2::3],
        "oversold",
        "rsi_14 > 50",
        "rank(returns(3)) <= 2",
    ]
    for condition in conditions:
        joined = f"({condition}) {chance.choice(['and', 'or', 'and not'])} ({chance.choice(conditions)})"
        scan, day = chance.choice([condition, joined]), chance.choice([None, days[8], days[75]])
        result = lake.scan_result(scan, day)
        found = [lake.explain(scan, name, day) for name in ("AAA", "BBB", "STALE", "YOUNG")]
        assert {each.symbol for each in found if each.hit} == set(result.hits["symbol"]), scan
        assert sum(bool(each.clauses) for each in found) == result.scanned
        assert sum(each.cause in ("warming up", "undefined") for each in found) == result.undefined
        for each in found:
            seen.add(each.cause)
            for at, clause in enumerate(each.clauses):
                if clause.kind in LOGIC:
                    assert clause.holds is LOGIC[clause.kind](list(parts_of(each.clauses, at))), scan
    assert {"hit", "miss"} <= seen


def test_each_clause_has_its_values(lake):
    lake.ingest(daily([10, 11, 15]))
    found = lake.explain("close > sma(close, 3) and not volume > 5", "aaa")
    assert [(each.depth, each.holds, each.values) for each in found.clauses] == [
        (0, False, {}),
        (1, True, {"close": 15, "sma(close, 3)": pytest.approx(12)}),
        (1, False, {}),
        (2, True, {"volume": 1000}),
    ]
    assert (found.date, found.cause, found.reason) == (DAYS[2], "miss", "It fails `not volume > 5`.")


@pytest.mark.parametrize("scan", ["close >= sma(close, 12)", "rsi(9) > 0", "ema(returns(3), 7) > 0"])
def test_the_missing_bars_are_exactly_those_that_it_takes(lake, scan):
    lake.ingest(daily(range(10, 40)))
    found = lake.explain(scan, "AAA", DAYS[3])
    missing = found.clauses[0].missing_bars
    assert found.cause == "warming up" and f"has 4: {missing} missing" in found.reason
    assert [lake.explain(scan, "AAA", DAYS[3 + more]).hit for more in (missing - 1, missing)] == [False, True]


def test_an_undefined_value_is_named(lake):
    lake.ingest(daily([10, 10]))
    found = lake.explain("1 / (high - low) > 0", "AAA")
    assert found.cause == "undefined" and "`1 / (high - low)` has no value" in found.reason


def test_causes_in_the_data(lake):
    names = ["FINE", "GONE", "DROPPED", "LEFT"]
    lake.ingest(pl.concat([*(daily([10] * (4 if name == "GONE" else 9), name) for name in names)]))
    lake.ingest(pl.concat([daily([10] * 4, "STALE"), daily([10] * 2, "YOUNG", DAYS[7])]))
    lake.ingest(daily([10] * 9, "HOLED").filter(pl.col("date") != DAYS[6]))
    run = lake.ingest(daily([10] * 9, "BAD", low=[10.0] * 6 + [12.0] + [10.0] * 2)).run
    lake.delist("GONE", DAYS[4])
    lake.remove("DROPPED")
    lake.add_members("mine", "LEFT", end=DAYS[5])
    expected = {
        "GONE": ("delisted", str(DAYS[4])),
        "DROPPED": ("removed", "mdlake add DROPPED"),
        "STALE": ("stale", str(DAYS[3])),
        "YOUNG": ("no history", str(DAYS[7])),
        "HOLED": ("gap", "mdlake gaps"),
        "BAD": ("quarantined", "high below low"),
    }
    for name, (cause, words) in expected.items():
        found = lake.explain("close > 1", name, DAYS[6])
        assert (found.cause, found.clauses, found.hit) == (cause, [], False) and words in found.reason
    assert lake.explain("close > 1", "BAD", DAYS[6]).run == run
    assert lake.explain("close > 1", "GONE", DAYS[3]).hit
    assert lake.explain("close > 1", "FINE", "2024-03-09").cause == "market closed"
    assert lake.explain("close > 1", "LEFT", DAYS[5], universe="mine").hit
    outside = lake.explain("close > 1", "LEFT", universe="mine")
    assert outside.cause == "not a member" and f"through {DAYS[5]}" in outside.reason


def test_a_failed_fetch_is_traced_to_its_run(desk):
    for name in ("AAA", "BBB"):
        desk.serve(daily([10] * 6, name))
    desk.refresh(DAYS[4])
    desk.yahoo.forget("BBB")
    report = desk.refresh(DAYS[5])
    found = desk.lake.explain("close > 1", "BBB")
    assert (found.cause, found.run, found.date) == ("fetch failed", report.run, DAYS[5])
    assert report.failures["reason"][0].rstrip(".") in found.reason


@pytest.mark.parametrize("later_bars", [0, 2])
def test_a_hit_of_the_night_that_a_revision_overturned(tmp_path, later_bars):
    lake = make_lake(tmp_path, settings=SAVED)
    night = lake.ingest(daily([10, 10, 10, 10.5])).run
    lake.ingest(daily([10, 10, 10, 10.5] + [10] * later_bars))
    assert lake.explain("above", "AAA", DAYS[3]).hindsight is None
    lake.ingest(daily([10.1]))
    culprit = lake.fix("AAA", DAYS[2], open=11.5, high=11.5, low=11.5, close=11.5).run
    lake.ingest(daily([10.2]))
    found = lake.explain("above", "AAA", DAYS[3])
    past = found.hindsight
    assert (found.hit, past.was_hit, past.known_after, past.changed_by) == (False, True, night, culprit)
    assert past.changes.row(0) == ("AAA", DAYS[2], "close", 10, 11.5)
    assert f"Run {culprit} changed that: AAA's close of {DAYS[2]} went from 10 to 11.5" in past.reason


def test_a_hit_that_only_a_late_dividend_made(tmp_path):
    lake = make_lake(tmp_path, settings=SAVED)
    lake.ingest(daily([10, 10, 10, 9.9]))
    run = lake.fix("AAA", DAYS[3], dividend=0.5).run
    lake.ingest(daily([10], start=DAYS[4]))
    found = lake.explain("above", "AAA", DAYS[3])
    assert (found.hit, found.hindsight.was_hit, found.hindsight.changed_by) == (True, False, run)
    assert f"dividend of {DAYS[3]}, 0.5, was added" in found.hindsight.reason


def test_a_changed_definition_is_not_blamed_on_the_data(tmp_path):
    lake = make_lake(tmp_path, settings=SAVED)
    lake.ingest(daily([10, 10, 10, 10.5]))
    (tmp_path / "lake.toml").write_text('[scans]\nabove = "close > 50"\n')
    past = lake.explain("above", "AAA").hindsight
    assert past.changed_by is None and "was then `close > sma(close, 3)`" in past.reason


def test_refusals(lake):
    lake.add("AAA")
    with pytest.raises(UsageError, match="no 1d bars"):
        lake.explain("close > 1", "AAA")
    with pytest.raises(UsageError, match="not in this lake"):
        lake.explain("close > 1", "ZZZ")
    with pytest.raises(UsageError, match="must be a condition"):
        lake.explain("close", "AAA")


def test_liquid_shows_the_price_and_the_turnover_that_it_judges(tmp_path):
    lake = make_lake(tmp_path)
    lake.ingest(daily([8] * 20))
    [clause] = lake.explain("liquid()", "AAA").clauses
    assert (clause.holds, clause.values) == (False, {"close": 8, "close * sma(volume, 20)": 8_000})


def test_a_rank_of_the_night_that_a_peers_revision_overturned(tmp_path):
    lake = make_lake(tmp_path, settings='[scans]\ntop = "rank(returns(1)) == 1"\n')
    night = lake.ingest(pl.concat([daily([100, 100, 105]), daily([100, 100, 102], "BBB")])).run
    culprit = lake.fix("BBB", DAYS[2], open=110, high=110, low=110, close=110).run
    past = lake.explain("top", "AAA", DAYS[2]).hindsight
    assert (past.was_hit, past.known_after, past.changed_by) == (True, night, culprit)
    assert past.changes.row(0) == ("BBB", DAYS[2], "close", 102, 110)


def test_a_hit_that_only_a_series_loaded_later_made(tmp_path):
    lake = make_lake(tmp_path, settings="[scans]\ncalm = \"of('BBB') < 20\"\n")
    lake.ingest(daily([10, 10]))
    run = lake.ingest(daily([15, 15], "BBB")).run
    past = lake.explain("calm", "AAA").hindsight
    assert (past.was_hit, past.changed_by) == (False, run)


@pytest.mark.parametrize(
    ("scan", "first_value"),
    [
        ("weekly(sma(close, 30)) > 0", date(2024, 7, 28)),
        ("sma(monthly(sma(close, 7)), 3) > 0", date(2024, 8, 2)),
    ],
)
def test_crypto_warms_up_by_the_calendar(lake, scan, first_value):
    days = pl.date_range(date(2024, 1, 1), first_value, eager=True)
    lake.ingest(pl.DataFrame({"symbol": "BTC-USDT", "date": days, **dict.fromkeys(OHLCV, 100.0)}))
    for missing in (31, 1):
        found = lake.explain(scan, "BTC-USDT", days[-1 - missing])
        assert (found.cause, found.clauses[0].missing_bars) == ("warming up", missing)
        assert lake.scan_result(scan, days[-1 - missing]).warming_up == 1
    assert lake.explain(scan, "BTC-USDT").hit


def test_a_choice_shows_its_condition_and_branches(lake):
    lake.ingest(daily([10, 12]))
    [clause] = lake.explain("close > 11 if volume > 5 else lag(close, 1) > 11", "AAA").clauses
    assert clause.values == {
        "volume > 5": True,
        "volume": 1000,
        "close > 11": True,
        "close": 12,
        "lag(close, 1) > 11": False,
        "lag(close, 1)": 10,
    }
