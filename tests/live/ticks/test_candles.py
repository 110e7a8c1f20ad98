import polars as pl
import pytest

from mdlake.store.tables.ticks import TICKS
from tests.live.ticks.support import START, Tape, at
from tests.support import column, intraday

NOTHING = pl.DataFrame()


def test_only_minutes_followed_from_beginning_to_end_make_candles(tape):
    trades = tape.trades((1, 30, 5), (10, 60, 12), (9, 60, 10), (11, 119, 11), (12, 190, 13), (13, 250, 14))
    tape.store.append(trades, covered=tape.span(30, 250))
    assert tape.candles() == {60: (10, 12, 10, 11, 3), 180: (13, 13, 13, 13, 1)}
    tape.store.append(NOTHING, covered=tape.span(250, 300))
    assert list(tape.candles()) == [60, 180, 240]
    assert column(tape.lake, "select timeframe from series") == ["1m"]
    tape.store.append(NOTHING, covered=tape.span(0, 30))
    assert tape.candles("5m") == {0: (5, 14, 5, 14, 6)}


@pytest.mark.parametrize("numbered", [True, False])
def test_a_minute_that_lies_in_several_full_files_is_one_candle(tape, numbered):
    count = TICKS.part_rows + 10
    trades = (
        tape.trades((1, 30, 1)).drop("price", "trade_id").join(pl.select(n=pl.int_range(count)), how="cross")
    )
    trades = trades.with_columns(price=pl.col("n") + 1.0, trade_id=pl.col("n") if numbered else None).drop(
        "n"
    )
    # Ids order the trades of one instant; without them, the order of arrival does.
    for part in [trades[20:], trades[:20]][:: 1 if numbered else -1]:
        tape.store.append(part, covered=tape.span(0, 60))
    assert tape.candles() == {0: (1, count, 1, count, count)}


def test_a_late_trade_corrects_its_candles(tape):
    tape.store.append(tape.trades((2, 10, 10)), covered=tape.span(0, 300))
    assert tape.candles() == {0: (10, 10, 10, 10, 1)}
    tape.store.append(tape.trades((1, 5, 9)))
    assert tape.candles() == tape.candles("5m") == {0: (9, 10, 9, 10, 2)}
    assert tape.lake.verify().is_empty()


@pytest.mark.parametrize("state", ["open", "lost"])
@pytest.mark.parametrize("noticed_late", [False, True])
def test_a_candle_over_a_hole_waits_until_it_is_filled(tape, state, noticed_late):
    live = [(number, number, 10) for number in (1, 2, 3, 7, 8, 9, 70)]
    tape.store.append(tape.trades(*live), covered=tape.span(0, 120))
    if noticed_late:
        assert list(tape.candles()) == [0, 60]
    tape.store.append(NOTHING, holes=tape.span(3, 7, state=state))
    assert list(tape.candles()) == [60]
    fill = tape.trades(*((number, number, 10) for number in range(3, 8)))
    tape.store.append(fill, holes=tape.span(3, 7, state="filled"))
    assert tape.candles()[0] == (10, 10, 10, 10, 9)


def test_a_hole_with_no_end_holds_back_all_that_follows(tape):
    trades, hole = tape.trades((1, 0, 10), (2, 70, 10), (5, 130, 10)), tape.span(70, None, state="open")
    tape.store.append(trades, covered=tape.span(0, 180), holes=hole)
    assert list(tape.candles()) == [0]
    tape.store.append(NOTHING, holes=tape.span(70, 80, state="lost"))
    assert list(tape.candles()) == [0, 120]


def test_a_candle_waits_for_a_clock_that_is_behind_the_exchanges(tape):
    tape.store.append(tape.trades((1, 5, 10)), covered=tape.span(0, 60))
    tape.clock.now = at(58)
    assert tape.candles() == {}
    tape.clock.now = at(61)
    assert list(tape.candles()) == [0]


def test_candles_come_from_the_providers_venue_and_never_from_snapshots(tape):
    tape.store.append(tape.trades((1, 5, 20), venue="bybit"), covered=tape.span(-60, 120, "bybit"))
    tape.store.append(tape.trades((1, 5, 10)), covered=tape.span(0, 120))
    tape.store.append(tape.trades((None, 6, 30), (None, 70, 30), snapshot=True))
    assert tape.candles() == {0: (10, 10, 10, 10, 1)}


def test_any_other_source_keeps_its_bar(tape):
    tape.lake.ingest(intraday([10.5], START, 1, "BTC-USDT"), "1m", "mine")
    tape.store.append(tape.trades((1, 5, 10), (2, 65, 10)), covered=tape.span(0, 120))
    assert [bar[3] for _, bar in sorted(tape.candles().items())] == [10.5, 10]


def test_a_stocks_hours_are_counted_from_the_bell_and_end_at_the_close(tmp_path):
    tape = Tape(tmp_path, "AAPL", timeframes="1h")  # START is 10:00 in New York
    seconds = [-1801, -1800, 21_599, 21_600]
    tape.store.append(
        tape.trades(*((n, s, 10) for n, s in enumerate(seconds))), covered=tape.span(-9000, 30_000)
    )
    assert tape.candles("1h") == dict.fromkeys([-5400, -1800, 19_800, 21_600], (10, 10, 10, 10, 1))


def test_a_days_compactions_share_a_run_and_an_idle_one_commits_nothing(tape):
    for minute in range(3):
        tape.store.append(tape.trades((minute, minute * 60, 10)), covered=tape.span(0, minute * 60 + 60))
        assert tape.lake.compact().candles == 1
    assert tape.lake.sql("select command, status, inserted from runs").rows() == [("candles", "done", 3)]
    before = tape.store.snapshot().manifest
    assert tape.lake.compact().run is None
    assert tape.store.snapshot().manifest == before

    tape.lake.ingest(intraday([10], START), "5m", "mine")
    tape.store.append(tape.trades((3, 180, 10)), covered=tape.span(0, 240))
    tape.lake.compact()
    assert column(tape.lake, "select command from runs order by run") == ["candles", "ingest", "candles"]
    assert tape.lake.sql("from bars_1m", as_of=2).height == 3
