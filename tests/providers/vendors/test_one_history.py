"""One history, served in each provider's own conventions, makes the same lake through all of them."""

from contextlib import ExitStack

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from tests.fakes.yahoo import FakeYahoo
from tests.histories import history_without_twins
from tests.providers.asking import actions, flat_bars
from tests.providers.vendors.support import FAKES, spelled
from tests.support import OHLCV, Clock, closes, make_lake, night_of

SYMBOLS = ["AAA", "BRK.B", "C.PRK", "CPK"]
TRUTH = {symbol: history_without_twins(1, symbol) for symbol in SYMBOLS}
DAYS = TRUTH["AAA"].bars["date"].to_list()
SETTINGS = """
[features]
rsi = "rsi(14)"
trend = "close / sma(close, 20)"
turnover = "sma(volume, 10)"
[scans]
strong = "rsi > 50 and trend > 1"
"""


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    def build(*nights):
        """Refresh a new lake on each of `nights`, which are a provider and the number of a day."""
        clock, path = Clock(), tmp_path_factory.mktemp("lake")
        lake = make_lake(path, clock, SETTINGS, **servers)
        for name, at in nights:
            clock.now = servers[name].now = night_of(DAYS[at])
            lake.add(SYMBOLS, provider=name)
            report = lake.refresh()
            assert (report.exit_code, report.quarantined, report.doubts.height) == (0, 0, 0)
        return lake

    with ExitStack() as stack:
        servers = {name: stack.enter_context(fake()) for name, fake in {"yahoo": FakeYahoo, **FAKES}.items()}
        for name, server in servers.items():
            for symbol, truth in TRUTH.items():
                server.serve(spelled(name, symbol), truth.bars, truth.actions)
        yield build


def results(lake):
    return [
        lake.bars().collect().select("symbol", "date", *OHLCV).sort("symbol", "date"),
        lake.features().collect().select("symbol", "date", "rsi", "trend", "turnover").sort("symbol", "date"),
        *(lake.scan("strong", on=day).select("symbol").sort("symbol") for day in DAYS[-20::5]),
    ]


@pytest.fixture(scope="module")
def expected(build):
    """Yahoo's results, whose adjusted closes are checked against the textbook's."""
    found = results(build(("yahoo", -1)))
    closes = pl.concat(truth.bars["close"] * pl.Series(truth.factors()) for truth in TRUTH.values())
    assert found[0]["close"].to_list() == pytest.approx(closes.to_list(), rel=1e-12)
    assert 0 < sum(hits.height for hits in found[2:]) < 16
    return found


@pytest.mark.parametrize(
    "nights",
    [
        *([(name, 40), (name, -1)] for name in FAKES),
        [("yahoo", 20), ("massive", 35), ("eodhd", 50), ("tiingo", 60), ("alpaca", 70), ("yahoo", -1)],
    ],
    ids=[*FAKES, "switching"],
)
def test_the_same_bars_actions_features_and_hits(build, expected, nights):
    events = pl.concat(truth.actions.with_columns(symbol=pl.lit(symbol)) for symbol, truth in TRUTH.items())
    later = events.filter(pl.col("date") > DAYS[40])
    assert (
        later.filter(kind="dividend").height
        and later.filter(kind="split")["value"].min() < 1 < later["value"].max()
    )

    lake = build(*nights)
    traded = lake.bars(adjusted=False).collect().select("symbol", "date", *OHLCV).sort("symbol", "date")
    assert_frame_equal(traded, pl.concat(truth.bars for truth in TRUTH.values()), check_exact=True)
    stored = lake.sql("select date, kind, value, symbol from actions")
    assert_frame_equal(stored, events, check_row_order=False, check_exact=True)
    for ours, theirs in zip(results(lake), expected, strict=True):
        assert_frame_equal(ours, theirs, rel_tol=1e-12)


def test_a_spin_off_outlasts_a_switch_to_a_provider_that_lists_none(tmp_path):
    bars, clock = flat_bars(DAYS[:20], [100.0] * 10 + [80.0] * 10), Clock()
    with FakeYahoo() as yahoo, FAKES["tiingo"]() as tiingo:
        yahoo.serve("AAA", bars, actions((DAYS[10], "split", 1.253)))
        tiingo.serve("AAA", bars)
        lake = make_lake(tmp_path, clock, "[features]\n[scans]\n", yahoo=yahoo, tiingo=tiingo)
        for name, at in [("yahoo", 15), ("tiingo", 16), ("tiingo", 17)]:
            clock.now = yahoo.now = tiingo.now = night_of(DAYS[at])
            lake.add("AAA", provider=name)
            assert lake.refresh().doubts.is_empty()
    assert closes(lake, adjusted=True)[0] == pytest.approx(100 / 1.253)
