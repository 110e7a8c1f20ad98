import subprocess
import sys
from datetime import date

import polars as pl
import pytest

from mdlake import Lake
from mdlake.cli.app import Format
from mdlake.cli.output import show_report
from mdlake.config import Settings
from mdlake.model.errors import UsageError
from mdlake.model.schemas import OHLCV
from mdlake.research.clauses import clauses
from mdlake.research.saved_scans import save_scans
from mdlake.store import tables, views
from tests.research.bench import ID, bars, weekdays
from tests.support import daily, make_lake

MONDAY, TUESDAY, WEDNESDAY, THURSDAY, FRIDAY = weekdays(5)


def several(*closes):
    return pl.concat([bars(close, number + 1) for number, close in enumerate(closes)])


def symbols(result):
    return result.hits["symbol"].to_list()


def test_hits_show_what_the_expression_mentions(bench):
    lake = bench(
        several([1, 2, 4], [9, 8, 7]), features={"mean": "sma(close, 2)"}, scans={"up": "close > mean"}
    )
    hits = lake.scan("up and abs(returns( 1 )) > 0 and volume > sma(volume * 0.5, 2)").hits
    assert hits.columns == ["symbol", "date", "close", "mean", "returns(1)", "volume", "sma(volume * 0.5, 2)"]
    assert hits.rows() == [("S1", WEDNESDAY, 4, 3, 1, 1e6, 5e5)]


def test_what_is_left_out_is_counted(bench):
    rows = pl.concat([several([1, 2, 3], [3, 2, 1], [1, 2], [1, 2, 3, 4]), bars([1, 2, 3], 5)[2:]])
    lake = bench(rows)
    lake.hold(rows, inactive=[4])
    result = lake.scan("returns(1) > 0")
    assert (symbols(result), result.dates) == (["S1"], {"US": WEDNESDAY})
    assert (result.scanned, result.no_bar, result.undefined) == (3, 1, 1)


def test_each_market_has_its_own_day_which_a_stray_bar_does_not_move(bench):
    stray = bars([1] * 5, 3, flags=[None, None, None, None, "no_volume,closed_day"])
    rows = pl.concat([several([1] * 2, [1] * 4), stray], how="diagonal")
    lake = bench(rows)
    lake.hold(rows, markets={1: "XIST"})
    result = lake.scan("close > 0")
    assert result.dates == {"US": THURSDAY, "XIST": TUESDAY}
    assert result.hits["date"].to_list() == [TUESDAY, THURSDAY, THURSDAY]


def test_undefined_arithmetic_is_no_signal(bench):
    rows = pl.concat([bars([1, 1], number, volume=[0, now]) for number, now in ((1, 0), (2, 5))])
    lake = bench(rows, features={"relative": "volume / lag(volume, 1)"})
    for condition in ("relative > 2", "not relative > 2"):
        assert (symbols(lake.scan(condition)), lake.scan(condition).undefined) == ([], 2)
        assert views.query(lake.store.snapshot(), f"from latest_1d where {condition}").is_empty()


def test_a_universe_has_dates(bench):
    lake = bench(several(*[[1] * 5] * 4))
    members = {ID: [1, 2, 3], "first": [None, None, THURSDAY], "last": [None, WEDNESDAY, None]}
    with lake.store.transaction() as tx:
        tx.append(tables.MEMBERS, pl.DataFrame(members).with_columns(universe=pl.lit("tech")))
    assert symbols(lake.scan("close > 0", WEDNESDAY, "tech")) == ["S1", "S2"]
    assert symbols(lake.scan("close > 0", THURSDAY, "tech")) == ["S1", "S3"]
    with pytest.raises(UsageError, match="Did you mean 'tech'"):
        lake.scan("close > 0", universe="teck")


def test_a_delisted_name_is_in_earlier_scans_and_is_not_stale_later(bench):
    rows = pl.concat([several([1] * 5, [1] * 2, [1] * 2), bars([1] * 5, 4)[4:]])
    lake = bench(rows)
    lake.hold(rows, delisted={2: WEDNESDAY})
    assert symbols(lake.scan("close > 0", TUESDAY)) == ["S1", "S2", "S3"]
    assert [lake.scan("close > 0", day).no_bar for day in (TUESDAY, WEDNESDAY, None)] == [0, 1, 1]
    assert symbols(lake.scan_range("close > 0", TUESDAY, WEDNESDAY)) == ["S1", "S2", "S3", "S1"]
    assert set(views.query(lake.store.snapshot(), "from latest_1d")["symbol"]) == {"S1", "S3", "S4"}


def test_warming_up_is_told_from_a_missing_value(bench):
    lake = bench(pl.concat([bars([1] * 5, 1, volume=None), bars([1] * 5, 2)[2:], bars([1] * 5, 3)]))
    counts = [lake.scan("sma(volume, 3) > 0", day) for day in (THURSDAY, FRIDAY)]
    assert [(each.undefined, each.warming_up) for each in counts] == [(2, 1), (1, 0)]


def test_marks_compare_with_the_day_before(bench):
    lake = bench(several([9, 1, 9], [1, 9, 9], [9, 9, 1], [9, 1, 1], [9, 9]))
    result = lake.scan("close > 5", marks=True)
    assert result.hits.select("symbol", "status").rows() == [("S1", "new"), ("S2", "still in")]
    assert result.dropped.select("symbol", "close").rows() == [("S3", 1), ("S5", None)]
    ranged = lake.scan_range("close > 5", TUESDAY, marks=True)
    assert ranged.hits["status"].to_list() == ["new", "still in", "still in", "new", "still in"]
    assert ranged.dropped.select("symbol", "date").rows() == [
        ("S1", TUESDAY),
        ("S4", TUESDAY),
        ("S3", WEDNESDAY),
    ]


def test_columns_order_and_pages(bench):
    lake = bench(pl.concat([bars([2, 3], 1), bars([1, 4], 2), bars([9, 9], 3)[1:], bars([8, 2], 4)]))
    asked = {"columns": ["close *  2", "market"], "sort": "returns(1)", "descending": True}
    whole = lake.scan("volume > 0", **asked).hits
    assert whole.columns == ["symbol", "date", "close", "close * 2", "market", "returns(1)"]
    assert whole["symbol"].to_list() == ["S2", "S1", "S4", "S3"]
    page = lake.scan("volume > 0", **asked, limit=2, offset=1)
    assert (page.hits.rows(), page.matched) == (whole[1:3].rows(), 4)
    assert symbols(lake.scan("volume > 0", sort="symbol", descending=True, limit=1)) == ["S4"]
    with pytest.raises(UsageError, match="zero or more"):
        lake.scan("volume > 0", limit=-1)


def test_liquidity_floors_mind_the_quote_unit(tmp_path):
    traded = {
        "BIG": (10, 2e5, True),
        "PENNY": (4, 1e9, False),
        "THIN.XIST": (100, 2e4, False),
        "THYAO.XIST": (100, 1e6, True),
        "THIN.XLON": (500, 1e4, False),
        "VOD.XLON": (500, 1e6, True),
        "PENNY.XLON": (50, 1e9, False),
        "SAN.XMAD": (4, 1e6, True),
        "DOGE-USDT": (0.1, 1e9, True),
        "ETH-BTC": (0.05, 1e4, True),
    }
    lake = Lake.init(tmp_path, empty=True)
    frames = [
        bars([price] * 30, volume=volume).with_columns(symbol=pl.lit(name))
        for name, (price, volume, _) in traded.items()
    ]
    lake.ingest(pl.concat(frames).select("symbol", "date", *OHLCV))
    assert set(lake.scan("liquid()")["symbol"]) == {name for name, row in traded.items() if row[2]}


def test_scans_and_features_as_known_after_a_run(tmp_path):
    lake = Lake.init(tmp_path, empty=True)
    for closes in ([10, 10, 10, 10, 11], [10, 10, 10, 10, 9]):
        lake.ingest(bars(closes).select("date", *OHLCV, symbol=pl.lit("AAA")))
    first = lake.runs()["run"].sort()[-2]
    assert (lake.scan("returns(1) > 0").height, lake.scan("returns(1) > 0", as_of=first).height) == (0, 1)
    assert lake.features({"x": "sma(close, 2)"}, as_of=first).collect()["x"][-1] == 10.5


def test_a_day_without_bars_names_one_that_has_some(bench):
    lake = bench(bars([1] * 10))
    with pytest.raises(UsageError, match=r"no 1d bars to scan on Saturday 2020-01-11.* is 2020-01-10"):
        lake.scan("close > 0", date(2020, 1, 11))
    with pytest.raises(UsageError, match="begin on 2020-01-06"):
        lake.scan("close > 0", date.min)
    empty = bench(bars([1]).clear()).scan("oversold")
    assert (empty.hits.height, empty.dates, empty.scanned) == (0, {}, 0)


def test_stored_features_are_matched_by_structure_and_need_no_bars(bench):
    lake = bench(several([1, 2, 4], [9, 8, 7]), features={"mean": "sma(close, 2)"})
    lake.settings = Settings(features={"mean": "sma(close, 3)"})
    assert lake.scan("close > mean").hits["mean"].to_list() == pytest.approx([7 / 3])
    table = tables.bars(lake.timeframe)
    with lake.store.transaction() as tx:
        tx.reset(table, tx.read(table).with_columns(close=None))
    assert symbols(lake.scan("close > sma(close, 2)")) == ["S1"]
    assert symbols(lake.scan("close < sma(close, 2)", TUESDAY)) == ["S2"]


def test_saved_hits_change_only_where_they_differ(bench):
    lake = bench(several([1, 2], [1, 3], [2, 1]), scans={"up": "returns(1) > 0", "sky-high": "close > 99"})

    def save(run):
        with lake.store.transaction() as tx:
            counts, _ = save_scans(tx, lake.settings, run)
        return counts, lake.store.snapshot().read(tables.SCAN_HITS).select(ID, "date", "close", "run").rows()

    assert save(1) == ({"up": 2, "sky-high": 0}, [(1, TUESDAY, 2, 1), (2, TUESDAY, 3, 1)])
    before = lake.store.snapshot().manifest
    save(2)
    assert lake.store.snapshot().manifest == before
    lake.hold(several([1, 2], [1, 1], [2, 5]))
    assert save(3)[1] == [(1, TUESDAY, 2, 1), (3, TUESDAY, 5, 3)]
    lake.hold(several([1, 2, 3], [1, 1, 1], [2, 5, 1]))
    assert save(4)[1] == [(1, TUESDAY, 2, 1), (1, WEDNESDAY, 3, 4), (3, TUESDAY, 5, 3)]
    lake.settings = Settings(scans={})
    assert save(5) == ({}, [(1, TUESDAY, 2, 1), (3, TUESDAY, 5, 3)])


def test_a_saved_scan_that_lacks_a_series_is_reported_and_the_others_run(tmp_path, capsys):
    lake = make_lake(tmp_path, settings="[scans]\ncalm = \"of('VIX') < 20\"\nup = 'returns(1) > 0'\n")
    report = lake.ingest(daily([10, 11]))
    assert (report.status, report.scans) == ("done", {"up": 1})
    [message] = lake.sql("select message from runs where message is not null")["message"]
    assert message.startswith("The saved scan calm was not run. VIX is not in this lake")
    show_report(report, Format.TABLE)
    assert "Note         The saved scan calm was not run." in capsys.readouterr().out


def test_a_scan_loads_no_heavy_library(bench):
    script = """
import pathlib, sys
from mdlake import Lake
assert Lake(pathlib.Path(sys.argv[1])).scan("rsi(2) > 50").height == 1
print(sorted({"exchange_calendars", "pandas", "duckdb", "pyarrow"} & sys.modules.keys()))
"""
    root = bench(bars([1, 2, 3])).store.root
    done = subprocess.run([sys.executable, "-c", script, root], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("[]\n", "")


def test_clauses_open_up_names_and_say_what_each_needs():
    root = clauses(Settings(scans={"up": "close > sma_20", "mine": "up and not (open in (low, 5))"}), "mine")
    assert [
        (each.kind, each.text, each.node.warmup + 1, each.operands, each.name) for each in root.walk()
    ] == [
        ("and", "up and not (open in (low, 5))", 20, (), None),
        ("test", "close > sma_20", 20, ("close", "sma_20"), "up"),
        ("not", "not (open in (low, 5))", 1, (), None),
        ("test", "open in (low, 5)", 1, ("open", "low"), None),
    ]
