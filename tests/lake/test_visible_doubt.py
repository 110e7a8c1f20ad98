"""Doubt is visible: `status` names an instrument in doubt, and every result that uses it says so."""

import json
import random
import warnings

import polars as pl
import pytest

from mdlake import DoubtWarning
from mdlake.events import Notice
from mdlake.render.status import findings
from tests.cli.terminal import run
from tests.histories import History
from tests.support import OHLCV, PRICES, Clock, actions, daily, make_lake, night_of, sessions

SYMBOLS = ["AAA", "BBB", "CCC", "DDD", "SPY"]
DAYS = sessions(40)


def told(lake, call):
    """The symbols that a call says are in doubt."""
    notices = []
    with lake.events.subscribed(Notice, notices.append):
        call()
    for notice in notices:
        assert all(symbol in notice.message for symbol in notice.in_doubt)
    return {symbol for notice in notices for symbol in notice.in_doubt}


def impossible_dividend(truth, day):
    paid = actions((day, "dividend", truth.bars["close"].max() * 9))
    return truth.bars, pl.concat([truth.actions.filter(pl.col("date") != day), paid])


def unlisted_split(truth, day):
    halved = pl.when(pl.col("date") >= day).then(0.5).otherwise(1)
    return truth.bars.with_columns(pl.col(PRICES) * halved, pl.col("volume") / halved), truth.actions


def stuck_prices(truth, day):
    before = truth.bars.filter(pl.col("date") < day).row(-1, named=True)
    stuck = [pl.when(date=day).then(before[name]).otherwise(name).alias(name) for name in OHLCV]
    return truth.bars.with_columns(stuck), truth.actions.filter(pl.col("date") != day)


@pytest.mark.parametrize("seed", range(3))
def test_doubt_is_visible(desk, tmp_path, seed):
    chance, lake = random.Random(seed), desk.lake
    days, truths = sessions(60), {}
    for symbol in SYMBOLS:
        closes = [round(chance.uniform(98, 102), 2) for _ in days]
        bars = daily(closes, symbol, high=103.0, low=97.0, volume=[1000.0 + at for at in range(60)])
        truth = truths[symbol] = History(bars, actions((days[20], "dividend", 0.5)))
        desk.serve(truth.bars, truth.actions)
    some = set(chance.sample(SYMBOLS[:4], 2))
    lake.add(sorted(some), universe="some")
    one, everyone = chance.choice(SYMBOLS[:4]), set(SYMBOLS)
    # Each result, and the instruments that it uses.
    uses = [
        (lambda: lake.scan("close > 0"), everyone),
        (lambda: lake.scan("close < 0"), everyone),
        (lambda: lake.scan("close > 0", universe="some"), some),
        (lambda: lake.scan("close > 0", universe="some", start=days[40]), some),
        (lambda: lake.scan("beta(20) > 0", universe="some"), some | {"SPY"}),
        (lambda: lake.scan("True", universe="some", sort=f'of("{one}")'), some | {one}),
        (lambda: lake.explain("close > 0", one), {one}),
        (lambda: lake.explain("rank(close) > 1", one), everyone),
        (lambda: lake.study("close > 0", 1, universe="some"), some | {"SPY"}),
        (lambda: lake.backtest(hold=1, universe="some"), some | {"SPY"}),
        (lambda: lake.factor("close", universe="some"), some),
        (lambda: lake.show(one), {one}),
        (lambda: lake.pairs(sorted(some), bars=30), some),
        (lambda: lake.correlations(bars=30), everyone),
        (lambda: lake.breadth("some"), some),
        (lambda: lake.bars(one), {one}),
        (lambda: lake.export("bars", tmp_path / "bars.csv", symbols=sorted(some), adjusted=True), some),
        (lambda: lake.export("bars", tmp_path / "bars.csv"), everyone),
        (lambda: lake.mirror(tmp_path / "mirror"), everyone),
        (lambda: lake.export(lake.features(symbols=one), tmp_path / "features.csv"), {one}),
        (lambda: lake.sql(f"select close from adjusted_1d where symbol = '{one}'"), {one}),
        (lambda: lake.sql("from latest_1d"), everyone),
        (lambda: lake.sql("select avg(close) from bars_1d"), everyone),
        (lambda: lake.sql("from runs"), set()),
    ]

    def check(wrong):
        status = lake.status()
        assert set(status.doubts["symbol"]) == wrong
        assert status.verdict == ("not trusted" if wrong else "trusted")
        assert [told(lake, call) for call, _ in uses] == [used & wrong for _, used in uses]

    desk.refresh(days[52])
    check(set())
    wrong = chance.sample(SYMBOLS, chance.randint(1, 3))
    for symbol in wrong:
        fault = chance.choice([impossible_dividend, unlisted_split, stuck_prices])
        desk.serve(*fault(truths[symbol], days[chance.randint(53, 55)]))
    desk.refresh(days[55])
    check(set(wrong))


def with_bad_dividend(symbol, closes=(10, 11) * 20):
    return daily(closes, symbol, dividend=[0.0] * 30 + [99.0] + [0.0] * 9)


@pytest.fixture(scope="module")
def doubtful(tmp_path_factory):
    """AAA's adjusted prices lack a dividend."""
    lake = make_lake(tmp_path_factory.mktemp("doubtful"), Clock(night_of(DAYS[-1])))
    lake.ingest(pl.concat([with_bad_dividend("AAA"), daily([20, 21, 23, 22] * 10, "BBB")], how="diagonal"))
    return lake


@pytest.mark.parametrize(
    "words",
    [
        ["scan", "close > 0"],
        ["scan", "close > 15"],
        ["explain", "close > 0", "AAA"],
        ["study", "close > 0"],
        ["backtest", "--hold", "1"],
        ["pairs"],
        ["breadth"],
        ["sql", "from adjusted_1d"],
        ["export", "bars", "--adjusted"],
        ["export", "features"],
        ["export", "scan", "close > 0"],
    ],
)
def test_commands_give_the_cause_and_the_command_on_stderr(doubtful, words):
    ended = run("--lake", doubtful.path, *words, "--format", "json")
    assert ended.returncode == 0
    assert json.loads(ended.stdout)
    assert "doubt" not in ended.stdout
    assert (
        " ".join(ended.stderr.split()).count(f"AAA: adjusted prices before {DAYS[30]} lack a dividend") == 1
    )
    assert ended.stderr.endswith(f"`mdlake quarantine AAA --on {DAYS[30]}`.\n")


def test_a_program_that_hears_no_notices_gets_a_warning_at_its_own_line(doubtful):
    with pytest.warns(DoubtWarning, match="AAA: adjusted prices") as caught:
        assert doubtful.scan("close > 0").columns == ["symbol", "date", "close"]
    assert [each.filename for each in caught] == [__file__]
    with warnings.catch_warnings(action="error"):
        doubtful.bars("BBB")
        assert told(doubtful, lambda: doubtful.bars("AAA")) == {"AAA"}


def test_status_names_the_doubt_in_every_format(doubtful):
    text, csv, data = (
        run("--lake", doubtful.path, "status", "--format", f) for f in ("table", "csv", "json")
    )
    command = f"quarantine AAA --on {DAYS[30]}"
    assert "prices are in doubt" in " ".join(text.stdout.split())
    assert "! In doubt" in text.stdout
    assert f"`mdlake {command}`" in text.stdout
    assert pl.read_csv(csv.stdout.encode()).filter(topic="In doubt")["serious", "command"].rows() == [
        (True, command)
    ]
    [doubt] = json.loads(data.stdout)["doubts"]
    assert (doubt["symbol"], doubt["command"], doubt["serious"]) == ("AAA", f"mdlake {command}", True)


def test_a_doubt_stops_counting_when_it_is_settled_or_its_instrument_is_gone(tmp_path):
    lake = make_lake(tmp_path, Clock(night_of(DAYS[-1])))
    lake.ingest(
        pl.concat([with_bad_dividend("AAA"), with_bad_dividend("BBB"), with_bad_dividend("CCC")[:37]])
    )
    lake.discard(lake.quarantine("AAA"))
    lake.remove("BBB")
    lake.delist("CCC", DAYS[37])
    assert lake.status().doubts["symbol", "serious"].rows() == [("CCC", False)]
    assert "doubts" not in lake.status().troubles
    assert told(lake, lambda: lake.scan("close > 0")) == set()
    assert told(lake, lambda: lake.scan("close > 0", DAYS[35])) == {"CCC"}
    assert told(lake, lambda: lake.bars("BBB")) == {"BBB"}


def test_five_hundred_doubts_take_a_few_lines(tmp_path):
    lake, symbols = make_lake(tmp_path, Clock(night_of(DAYS[-1]))), [f"S{n:03}" for n in range(500)]
    lake.ingest(pl.concat(with_bad_dividend(symbol, [10 + at % 2] * 40) for at, symbol in enumerate(symbols)))
    notices = []
    lake.events.subscribe(Notice, notices.append)
    lake.scan("close > 10.5")
    [notice] = notices
    assert sorted(notice.in_doubt) == symbols
    assert "250 hits" in notice.message
    assert "250 other instruments" in notice.message
    assert len(notice.message) < 800
    assert len(run("--lake", lake.path, "status").stdout.splitlines()) < 35


@pytest.mark.parametrize(("bad", "verdict"), [(slice(5, 15), "trusted"), (slice(36, 39), "not trusted")])
def test_only_recent_bad_rows_raise_an_alarm(tmp_path, bad, verdict):
    high = pl.when(pl.col("date").is_in(DAYS[bad])).then(1).otherwise("high")
    lake = make_lake(tmp_path, Clock(night_of(DAYS[-1])))
    lake.ingest(daily([10, 11] * 20).with_columns(high=high))
    status = lake.status()
    assert status.quarantine["rows"].sum() == len(DAYS[bad])
    assert status.alerts["serious"].to_list() == [verdict == "not trusted"]
    assert status.verdict == verdict


def test_a_series_that_the_quota_left_stale_only_needs_another_refresh(desk):
    desk.serve(daily([10, 11] * 20))
    desk.refresh(DAYS[-2])
    desk.yahoo.fail(429, 1000)
    desk.refresh(DAYS[-1])
    [(_, text, command)] = findings(desk.lake.status())["stale"]
    assert (text, command) == (f"AAA: waiting for the provider's quota, newest bar {DAYS[-2]}", "refresh")


def test_doubts_about_old_history_share_one_line_unless_a_result_reaches_them(tmp_path):
    days = sessions(400)
    lake, notices = make_lake(tmp_path, Clock(night_of(days[-1]))), []
    lake.ingest(unlisted_split(History(daily([10, 10.1] * 200), actions()), days[5])[0])
    assert lake.status().doubts["date", "serious"].rows() == [(days[5], False)]
    assert lake.status().verdict == "trusted"
    lake.events.subscribe(Notice, notices.append)
    lake.scan("close > 0"), lake.scan("close > 0", days[200])
    assert [notice.message.splitlines()[0] for notice in notices] == [
        f"Older history, up to {days[5]}, is in doubt for AAA.",
        "In doubt: the prices of 1 hit.",
    ]


@pytest.mark.parametrize(("symbol", "pair"), [("THYAO.XIST", "USD-TRY"), ("VOD.XLON", "GBP-USD")])
def test_a_doubt_about_an_exchange_rate_reaches_the_results_that_convert_with_it(lake, symbol, pair):
    lake.ingest(pl.concat([daily([200, 201] * 20, name) for name in (symbol, "AAA")]))
    lake.ingest(with_bad_dividend(pair))
    lake.add_members("abroad", symbol)
    assert set(lake.status().doubts["symbol"]) == {pair}
    assert told(lake, lambda: lake.scan("liquid()", universe="abroad")) == {pair}
    assert told(lake, lambda: lake.explain("liquid()", symbol)) == {pair}
    assert told(lake, lambda: lake.features("liquid()", symbol)) == {pair}
    assert told(lake, lambda: lake.features(f'of("{symbol}", liquid())', "AAA")) == {pair}
    assert told(lake, lambda: lake.features("liquid()", "AAA")) == set()
    assert told(lake, lambda: lake.features("close", symbol)) == set()


def test_saved_scans_without_a_hit_still_name_the_doubts(doubtful):
    with pytest.warns(DoubtWarning, match="AAA"):
        assert doubtful.saved_hits().is_empty()
