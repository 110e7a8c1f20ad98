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
    """A lake with a fallback. By default it is fed by Tiingo, with Massive as its fallback."""

    def __init__(self, path, main, fallback, settings=SETTINGS, names=("tiingo", "massive")):
        self.main, self.fallback, self.clock = main, fallback, Clock()
        self.lake = make_lake(path, self.clock, settings, **{names[0]: main, names[1]: fallback})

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


def test_a_correction_that_the_fallback_contradicts_is_disputed(pair):
    for symbol in ("RIGHT", "WRONG"):
        pair.serve(symbol, bars())
    pair.lake.add(["RIGHT", "WRONG"])
    pair.refresh(20)
    pair.serve("RIGHT", bars(1.1, since=3, until=4))
    pair.main.serve("WRONG", bars(1.1, since=3, until=4))
    for night in (38, 39):
        pair.refresh(night)
    assert column(pair.lake, f"select close from bars_1d where date = '{DAYS[3]}'") == [113.3] * 2
    assert pair.doubts() == {"WRONG": ["disputed"]}


def test_the_fallback_gives_the_value_of_a_quarantined_action(pair):
    pair.main.serve("AAA", bars(0.95), actions((DAYS[20], "dividend", 500.0)))  # in cents
    pair.fallback.serve("AAA", bars(0.95), actions((DAYS[20], "dividend", 5.0)))
    pair.lake.add("AAA")
    pair.refresh(21)
    command = f"mdlake fix AAA --on {DAYS[20]} --dividend 5"
    assert column(pair.lake, "select command from doubts where cause = 'disputed'") == [command]
    pair.lake.fix("AAA", DAYS[20], dividend=5.0)
    assert pair.doubts() == {}


@pytest.fixture
def with_yahoo(tmp_path, yahoo):
    """A lake that is fed by Massive, with Yahoo as its fallback."""
    with FakeMassive() as massive:
        settings = SETTINGS.replace("massive", "yahoo").replace("tiingo", "massive")
        yield Pair(tmp_path, massive, yahoo, settings, ["massive", "yahoo"])


def test_a_fallback_that_goes_by_company_checks_a_join(with_yahoo):
    pair, paused = with_yahoo, bars(1.75).remove(pl.col("date").is_between(DAYS[10], DAYS[19]))
    pair.serve("HALTED", paused)
    pair.main.serve("REUSED", paused)
    pair.fallback.serve("REUSED", paused.filter(pl.col("date") >= DAYS[20]))
    pair.lake.add(["HALTED", "REUSED"])
    pair.refresh(21)
    pair.refresh(22)
    assert pair.doubts() == {"REUSED": ["disputed"]}
    assert column(pair.lake, "select command from doubts") == [
        f"mdlake delist REUSED --on {DAYS[20]} --split"
    ]
    pair.lake.delist("REUSED", DAYS[20], split=True)
    assert pair.doubts() == {}


def test_a_spin_off_is_taken_from_the_fallback_only_if_nothing_else_accounts_for_it(with_yahoo):
    pair, fallen, spin_off = with_yahoo, bars(1 / 1.253), actions((DAYS[20], "factor", 1 / 1.253))
    own = {"LATE": None, "PAID": actions((DAYS[20], "dividend", 21.0)), "PROMPT": None, "FLAT": None}
    for symbol, events in own.items():
        rows = bars() if symbol == "FLAT" else fallen
        pair.main.serve(symbol, rows, events)
        pair.fallback.serve(symbol, rows, None if symbol == "LATE" else spin_off)
    pair.lake.add(own)
    assert "Adjusted PROMPT for spin-offs that yahoo lists." in pair.refresh(20).message
    pair.fallback.serve("LATE", fallen, spin_off)
    pair.fallback.requests.clear()
    pair.refresh(21)
    assert not pair.fallback.charts
    pair.refresh(25)
    found = pair.lake.sql("select symbol, kind from actions order by all").rows()
    assert found == [("LATE", "factor"), ("PAID", "dividend"), ("PROMPT", "factor")]


def test_older_history_that_was_refused_is_asked_for_again(with_yahoo):
    pair, toml = with_yahoo, with_yahoo.lake.path / "lake.toml"
    toml.write_text(toml.read_text().replace("[providers.massive]", "[providers.massive]\nhistory_days = 22"))
    pair.main.serve("AAA", bars())
    pair.fallback.serve("AAA", bars(3, since=0))
    pair.lake.add("AAA")
    pair.refresh(30)
    assert pair.doubts() == {"AAA": ["quarantined bars"]}
    pair.fallback.serve("AAA", bars())
    for night in (31, 32):
        pair.refresh(night)
    assert (pair.doubts(), pair.lake.coverage()["bars"].item()) == ({}, 33)
