"""A lake of many stocks is the same whichever provider served it in bulk, as its own or as its fallback."""

from itertools import product

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from mdlake.providers.vendors import eodhd
from tests.histories import history_without_twins
from tests.providers.asking import actions, flat_bars
from tests.providers.vendors.support import spelled
from tests.support import OHLCV, Clock, make_lake, night_of, sessions

SYMBOLS = ["".join(letters) for letters in product("ABC", repeat=3)]
TRUTH = {symbol: history_without_twins(0, symbol, 20) for symbol in SYMBOLS}
BARS = pl.concat(truth.bars for truth in TRUTH.values())
EVENTS = pl.concat(truth.actions.with_columns(symbol=pl.lit(symbol)) for symbol, truth in TRUTH.items())
DAYS = TRUTH["AAA"].bars["date"].to_list()


@pytest.mark.parametrize(
    ("main", "fallback"), [("massive", "alpaca"), ("alpaca", "eodhd"), ("eodhd", "massive")]
)
def test_a_load_an_outage_and_the_providers_return(start, tmp_path, monkeypatch, main, fallback):
    monkeypatch.setattr(eodhd, "_BULK_CALLS", 1)  # at its real price, this would take 2,000 stocks
    servers, clock = {name: start(name)[0] for name in (main, fallback)}, Clock()
    for name, server in servers.items():
        theirs = pl.col("symbol").replace({symbol: spelled(name, symbol) for symbol in SYMBOLS})
        server.serve_all(BARS.with_columns(theirs), EVENTS.with_columns(theirs))
    settings = f'[routes]\nequity = "{main}"\n[fallbacks]\nequity = "{fallback}"\n[features]\n[scans]\n'
    lake = make_lake(tmp_path, clock, settings, **servers)
    lake.add(SYMBOLS)

    def refresh(at, **options):
        clock.now = servers[main].now = servers[fallback].now = night_of(DAYS[at])
        report = lake.refresh(**options)
        assert (report.exit_code, report.quarantined, report.doubts.height) == (0, 0, 0)
        known = pl.col("date") <= DAYS[at]
        traded = lake.bars(adjusted=False).collect().select("symbol", "date", *OHLCV)
        assert_frame_equal(traded, BARS.filter(known), check_row_order=False, check_exact=True)
        stored = lake.sql("select date, kind, value, symbol from actions")
        assert_frame_equal(stored, EVENTS.filter(known), check_row_order=False, check_exact=True)

    refresh(9, start=DAYS[0])
    servers[main].fail(503)
    servers[fallback].requests.clear()
    refresh(15)
    asked = [path for path, _ in servers[fallback].requests]
    assert asked and not [path for path in asked if "AAA" in path]
    servers[main].heal()
    refresh(19)
    assert set(lake.sql("select source from bars_1d")["source"]) == {main}


def test_days_from_before_alpacas_history_keep_another_providers_dividends(start, tmp_path):
    days = sessions(40, DAYS[0].replace(2015, 12))
    (tiingo, _), (alpaca, _) = (start(name, night_of(days[-1])) for name in ("tiingo", "alpaca"))
    for server, symbol in product((tiingo, alpaca), SYMBOLS[:3]):
        server.serve(
            symbol,
            flat_bars(days, [10.0] * 40),
            actions((days[5], "dividend", 0.1)) if server is tiingo else None,
        )
    lake = make_lake(
        tmp_path, Clock(night_of(days[-1])), "[features]\n[scans]\n", tiingo=tiingo, alpaca=alpaca
    )
    for name, first in [("tiingo", None), ("alpaca", days[2])]:
        lake.add(SYMBOLS[:3], provider=name)
        lake.refresh(start=first)
    assert lake.sql("select date from actions")["date"].to_list() == [days[5]] * 3
