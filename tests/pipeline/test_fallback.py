"""The fallback supplies the night when the provider is down, and gives a second opinion on doubts."""

import shlex
from contextlib import ExitStack

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from tests.fakes.massive import FakeMassive
from tests.fakes.tiingo import FakeTiingo
from tests.histories import history
from tests.support import OHLCV, PRICES, Clock, actions, column, make_lake, night_of, outcomes, sessions

pytestmark = pytest.mark.filterwarnings("ignore::mdlake.DoubtWarning")
SETTINGS = '[routes]\nequity = "tiingo"\n[fallbacks]\nequity = "massive"\n[features]\n[scans]\n'
DAYS = sessions(40)


class Pair:
    """A lake that is fed by Tiingo, with Massive as its fallback."""

    def __init__(self, path, main, fallback):
        self.main, self.fallback, self.clock = main, fallback, Clock()
        self.lake = make_lake(path, self.clock, SETTINGS, tiingo=main, massive=fallback)

    def serve(self, symbol, bars, events=None):
        for server in (self.main, self.fallback):
            server.serve(symbol, bars, events)

    def refresh(self, at):
        self.clock.now = self.main.now = self.fallback.now = night_of(DAYS[at])
        return self.lake.refresh()

    def doubts(self):
        found = self.lake.sql("select symbol, cause from doubts order by all")
        return {symbol: rows["cause"].to_list() for (symbol,), rows in found.group_by("symbol")}


@pytest.fixture
def pair(tmp_path):
    with ExitStack() as stack:
        yield Pair(tmp_path, *(stack.enter_context(each()) for each in (FakeTiingo, FakeMassive)))


def bars(times=1.0, since=20, until=40):
    """A quiet history, whose prices are multiplied over some days."""
    at = pl.int_range(pl.len())
    close = (100 + at % 5) * pl.when(at.is_between(since, until, "left")).then(times).otherwise(1.0)
    prices = {"open": close * 0.995, "high": close * 1.01, "low": close * 0.99, "close": close}
    rows = pl.DataFrame({"date": DAYS}).with_columns(**prices, volume=1_000.0 + at)
    return rows.with_columns(pl.col(PRICES).round(2))


def test_the_fallback_supplies_the_nights_and_the_provider_takes_them_back(pair):
    truth = history(27, length=len(DAYS), start=DAYS[0])
    assert set(truth.actions.filter(pl.col("date").is_between(DAYS[11], DAYS[30]))["kind"]) == {
        "split",
        "dividend",
    }
    pair.serve("AAA", truth.bars, truth.actions)
    pair.serve("BBB", bars())
    pair.lake.add(["AAA", "BBB"])
    pair.refresh(10)
    assert pair.fallback.requests == []

    pair.main.fail(503)
    report = pair.refresh(30)
    assert (report.exit_code, report.failed, outcomes(report)["inserted"]) == (0, 0, 40)
    assert "The fallback massive supplied 2 series that tiingo did not" in report.message
    assert "HTTP 503" in report.message
    assert pair.lake.status().verdict == "trusted"
    known = truth.until(DAYS[30])
    adjusted = pair.lake.bars("AAA").collect()["close"].to_list()
    assert adjusted == pytest.approx((known.bars["close"] * pl.Series(known.factors())).to_list())

    pair.main.heal()
    assert pair.refresh(31).exit_code == 0
    assert column(pair.lake, "select source from bars_1d union select source from actions") == ["tiingo"]
    stored = pair.lake.bars("AAA", adjusted=False).collect().select("date", *OHLCV)
    assert_frame_equal(stored, truth.until(DAYS[31]).bars.drop("symbol"))


def test_a_series_that_the_fallback_cannot_bring_up_to_date_still_fails(pair):
    symbols = ["GOOD", "LATE", "NONE", "WRONG"]
    for symbol in symbols:
        pair.main.serve(symbol, bars())
    pair.fallback.serve("GOOD", bars())
    pair.fallback.serve("LATE", bars().head(12))
    pair.fallback.serve("WRONG", bars(3, since=0))  # another company
    pair.lake.add(symbols)
    pair.refresh(10)
    pair.main.fail(503)
    report = pair.refresh(12)
    assert (report.exit_code, sorted(report.failures["symbol"])) == (3, symbols[1:])
    assert pair.lake.status().verdict == "not trusted"
    assert pair.lake.sql("select max(close) from bars_1d").item() == 104


def test_agreement_settles_a_doubt_and_nothing_else_does(pair):
    crash, spike, halved = bars(0.6), bars(1.7, until=21), bars(0.5)
    split, sixth = (actions((DAYS[20], "split", ratio)) for ratio in (2.0, 1.2))
    stale = bars().with_columns(pl.when(date=DAYS[20]).then(pl.col(OHLCV).shift()).otherwise(pl.col(OHLCV)))
    cases = {
        "CRASH": (crash, crash, None),
        "SPIKE": (spike, bars(), None),
        "NEARLY": (crash, bars(0.612), None),
        "SILENT": (crash, crash.filter(pl.col("date") != DAYS[20]), None),
        "SPLIT": (halved, halved, split),
        "HALVED": (halved, halved, None),
        "PAID": (crash, crash, actions((DAYS[20], "dividend", 41.0))),
        "REPEAT": (stale, stale, None),
        "SCALE": (bars(), bars(), sixth),
        "UNSPLIT": (bars(), bars(), None),
        "STALE": (stale, bars(1.039, until=21), None),
    }
    for symbol, (ours, theirs, events) in cases.items():
        pair.main.serve(symbol, ours, sixth if symbol in ("SCALE", "UNSPLIT") else None)
        pair.fallback.serve(symbol, theirs, events)
    pair.lake.add(cases)
    pair.refresh(19)
    assert pair.fallback.requests == []

    report = pair.refresh(20)
    assert "massive agrees with the lake, which settles doubts about CRASH, REPEAT, SCALE." in report.message
    assert (
        outcomes(report)["skipped"]
        == report.checks.filter(reason="only compared, as a second opinion")["rows"].sum()
    )
    assert pair.doubts() == {
        "SPIKE": ["disputed", "large move"],
        "NEARLY": ["large move"],
        "SILENT": ["large move"],
        "SPLIT": ["disputed", "unlisted split"],
        "HALVED": ["unlisted split"],  # both may be late with the split
        "PAID": ["disputed", "large move"],
        "UNSPLIT": ["disputed", "wrong scale"],
        "STALE": ["repeated bar"],
    }
    assert column(pair.lake, "select distinct source from bars_1d where symbol != 'SILENT'") == ["tiingo"]

    # By repeating itself the provider settles a large move, but not one that its fallback contradicts.
    pair.refresh(21)
    assert {"disputed"} <= set(pair.doubts()["SPIKE"]) and pair.doubts()["PAID"] == ["disputed"]
    assert pair.lake.status().verdict == "not trusted"

    commands = dict(pair.lake.sql("select symbol, command from doubts where cause = 'disputed'").iter_rows())
    assert (
        commands["SPIKE"] == f"mdlake fix SPIKE --on {DAYS[20]} --open 99.5 --high 101 --low 99 --close 100"
    )
    _, _, symbol, _, day, option, value = shlex.split(commands["SPLIT"])
    pair.lake.fix(symbol, day, **{option[2:]: float(value)})
    assert "SPLIT" not in pair.doubts()
    assert commands["UNSPLIT"].endswith("--remove split")
    pair.lake.fix("UNSPLIT", DAYS[20], remove="split")
    pair.lake.fix("PAID", DAYS[20], confirm=True)
    pair.main.serve("SPIKE", bars())
    pair.refresh(25)
    assert pair.doubts() == {"STALE": ["repeated bar"]}


def test_a_fallback_that_is_a_day_late_still_disputes_a_wrong_price(pair):
    pair.main.serve("AAA", bars(1.7))
    pair.fallback.serve("AAA", bars())
    pair.fallback.end_of_day = True
    pair.lake.add("AAA")
    pair.refresh(20)
    assert pair.doubts() == {"AAA": ["large move"]}
    pair.refresh(21)
    assert pair.doubts() == {"AAA": ["disputed"]}


def test_a_provider_does_not_confirm_its_own_bars(pair):
    pair.serve("AAA", bars(0.6))
    pair.lake.add("AAA")
    pair.refresh(19)
    pair.main.fail(503)
    assert pair.refresh(20).inserted == 1
    assert pair.doubts() == {"AAA": ["large move"]}


def test_a_fallback_that_is_down_leaves_the_doubt_and_fails_nothing(pair):
    pair.serve("AAA", bars(0.6))
    pair.lake.add("AAA")
    pair.fallback.fail(401)
    report = pair.refresh(20)
    assert (report.exit_code, pair.doubts()) == (0, {"AAA": ["large move"]})
    assert "massive gave no second opinion on 1 instrument" in report.message
