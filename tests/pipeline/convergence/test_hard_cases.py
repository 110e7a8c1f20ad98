"""Audits beside imports, spoiled and dropped bars, and forgotten symbols. Each stock is a case."""

from types import SimpleNamespace

import polars as pl
import pytest
from pytest import approx

from tests.fakes.yahoo import FakeYahoo
from tests.pipeline.convergence.old_lake import DAYS, WALK, stepping
from tests.pipeline.convergence.test_corrections import nights, whole_reads
from tests.support import Desk, actions, closes, daily, outcomes

pytestmark = pytest.mark.filterwarnings("ignore::mdlake.DoubtWarning")


def serve(yahoo, night):
    def reply(symbol, prices, events=None, lacking=(), **columns):
        yahoo.serve(symbol, daily(prices, symbol, **columns).remove(pl.col("date").is_in(lacking)), events)

    reply("IMPORTED", [close * (1.03 if 10 <= day < 15 else 1) for day, close in enumerate(WALK)])
    reply("RESCALED", [close * (1 if night == 59 else 2) for close in WALK])
    if night == 59:
        reply("SPOILED", [close / 1.05 for close in WALK])
    else:
        volume = [0.0 if day == 20 else 1000.0 for day in range(130)]
        reply("SPOILED", stepping(50, 1.05), actions((DAYS[50], "split", 1.05)), volume=volume)
    reply("SPIKE", [*WALK[:60], 170, *WALK[61:]], lacking=[DAYS[60]] * (night > 60))
    repeating = [*WALK[:60], WALK[59], *WALK[61:]]
    reply("REPEATED", repeating, high=[close + 1 for close in repeating])
    reply("UNPAID", WALK, None if night == 61 else actions((DAYS[20], "dividend", 50)))


@pytest.fixture(scope="module")
def lived(tmp_path_factory):
    """Refresh one lake on five nights. Only the stocks in doubt are audited before the last."""
    with FakeYahoo() as yahoo:
        desk = Desk(
            tmp_path_factory.mktemp("lake"), yahoo, "[refresh]\naudit_days = 12\nfundamentals_days = 0"
        )
        desk.lake.add(["IMPORTED", "RESCALED", "SPOILED", "SPIKE", "REPEATED", "UNPAID"])
        doubts = {}
        for night in (59, 60, 61, 62, 70):
            serve(yahoo, night)
            outcomes(desk.refresh(DAYS[night]))
            if night == 59:
                for symbol in ("IMPORTED", "RESCALED"):
                    desk.lake.ingest(daily(WALK[10:15], symbol, DAYS[10]), basis="traded")
            doubts[night] = desk.lake.sql("select symbol, cause, date, serious from doubts")
        yield SimpleNamespace(
            lake=desk.lake,
            doubts=lambda symbol, night: doubts[night].filter(symbol=symbol).drop("symbol").rows(),
        )


def test_an_import_over_a_providers_wrong_days_does_not_stop_the_series(lived):
    assert lived.lake.sql("from audits where symbol = 'IMPORTED'")["audited"].item().date() == DAYS[70]
    assert (closes(lived.lake, "IMPORTED"), lived.doubts("IMPORTED", 70)) == (WALK[:71], [])


def test_an_as_traded_import_still_refutes_a_new_scale_of_the_whole_history(lived):
    assert closes(lived.lake, "RESCALED") == WALK[:60]
    assert [cause for cause, *_ in lived.doubts("RESCALED", 70)] == ["quarantined bars"]


def test_a_bar_that_the_provider_has_spoiled_follows_a_change_of_scale(lived):
    assert closes(lived.lake, "SPOILED") == approx(stepping(50, 1.05)[:71])


def test_a_spike_that_the_provider_drops_stays_in_doubt_and_its_end_is_no_split(lived):
    assert [cause for cause, *_ in lived.doubts("SPIKE", 61)] == ["large move"] * 2
    assert lived.doubts("SPIKE", 70) == [("large move", DAYS[60], False)]


def test_a_doubt_stops_being_serious_as_it_ages(lived):
    assert lived.doubts("REPEATED", 62) == [("repeated bar", DAYS[60], True)]
    assert lived.doubts("REPEATED", 70) == [("repeated bar", DAYS[60], False)]


def test_a_quarantined_action_that_one_reply_lacks_is_back_on_the_next_night(lived):
    assert lived.doubts("UNPAID", 61) == []
    assert lived.doubts("UNPAID", 62) == [("quarantined action", DAYS[20], True)]


def test_symbols_that_the_provider_has_forgotten_take_no_turn_from_the_others(tmp_path, yahoo):
    desk, symbols = Desk(tmp_path, yahoo, "[refresh]\nfundamentals_days = 0"), [f"S{n}" for n in range(60)]
    for symbol in symbols:
        yahoo.serve(symbol, daily(WALK))
    desk.lake.add(symbols)
    nights(desk, 60)
    forgotten = desk.lake.sql("select symbol from instruments order by instrument_id")["symbol"][:20]
    for symbol in forgotten:
        yahoo.forget(symbol)
    nights(desk, 67)
    yahoo.requests.clear()
    nights(desk, 68)
    assert len(set(whole_reads(desk)) - set(forgotten)) == 2
