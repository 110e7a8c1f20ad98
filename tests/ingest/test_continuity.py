"""Prices on a wrong scale are held, and real moves are kept."""

from datetime import date

import polars as pl
import pytest

from tests.support import PRICES, actions, closes, column, daily, outcomes, sessions

DAYS = sessions(40)
WALK = [100 + (day * 7) % 11 for day in range(40)]


@pytest.mark.parametrize("pieces", [[5], [2, 3], [2, 1, 1, 1]])
def test_a_unit_flip_is_held_in_one_run_or_several(lake, pieces):
    bars, start = daily([612.2, 609.6, 5.854, 5.872, 5.730]), 0
    for size in pieces:
        report = lake.ingest(bars[start : start + size])
        start += size
    assert closes(lake) == [612.2, 609.6]
    assert column(lake, "select close from quarantine order by date") == [5.854, 5.872, 5.730]
    assert "100 times" in report.failures["reason"].item()


def test_only_the_rows_in_the_wrong_unit_are_held(lake):
    assert lake.ingest(daily([612, 6.1, 6.2, 615, 61_000, 620])).status == "done"
    assert closes(lake) == [612, 615, 620]


def test_one_bad_first_row_does_not_cost_a_long_history(lake):
    lake.ingest(daily([1] + [100] * 99))
    assert closes(lake) == [100] * 99


@pytest.mark.parametrize(
    "frame", [daily([100, 40, 41]), daily([100, 1, 1], open=[100.0, 95.0, 1.0], high=[100.0, 95.0, 1.0])]
)
def test_a_real_fall_is_kept_and_flagged(lake, frame):
    lake.ingest(frame)
    assert column(lake, "select flags from bars_1d order by date") == [None, "large_move", None]


@pytest.mark.parametrize("before", [100, 1600, 25], ids=["missing", "doubled", "upside down"])
def test_bars_that_contradict_a_split_are_held(lake, before):
    lake.ingest(daily([before] * 3 + [100] * 3, split=[0.0, 0.0, 0.0, 4.0, 0.0, 0.0]))
    assert closes(lake, adjusted=True) == [100] * 3


def test_a_split_applied_to_some_rows_only(lake):
    lake.ingest(daily([500, 500, 100, 100, 100, 100], split=[0.0] * 4 + [5.0, 0.0]), basis="splits")
    assert closes(lake) == [500, 500, 100, 100]
    assert closes(lake, adjusted=True) == [100] * 4


def test_a_split_that_the_stored_bars_contradict_is_held_and_the_bars_stay(lake):
    lake.ingest(daily([100] * 4))
    lake.ingest(daily([100] * 4, split=[0.0, 0.0, 2.0, 0.0]))
    assert closes(lake, adjusted=True) == [100] * 4
    assert lake.sql("select kind, value from quarantine").rows() == [("split", 2)]


@pytest.mark.parametrize("scale", [0.5, 0.97])
def test_a_rescaled_overlap_is_no_revision_until_the_whole_history_is_asked_for(desk, scale):
    desk.serve(daily(WALK))
    desk.refresh(DAYS[29])
    rescaled = daily(WALK).with_columns(pl.col(PRICES) * scale)
    desk.serve(rescaled)
    report = desk.refresh(DAYS[30])
    assert (report.inserted, report.updated, report.quarantined) == (0, 0, 6)
    assert "--start" in report.failures["reason"].item()
    assert closes(desk.lake) == WALK[:30]

    assert outcomes(desk.refresh(DAYS[31], start=DAYS[0])) == {"inserted": 2, "updated": 30}
    assert closes(desk.lake) == pytest.approx(rescaled["close"].to_list()[:32])
    assert column(desk.lake, "select close from revisions order by date") == WALK[:30]


def test_a_split_reported_a_night_late_lets_the_held_bars_in(desk):
    traded = daily([*WALK[:30], 50, 51])
    desk.serve(traded)
    desk.refresh(DAYS[29])
    desk.serve(daily([close / 2 for close in WALK[:30]] + [50, 51]))
    desk.refresh(DAYS[30])
    desk.serve(traded, actions((DAYS[30], "split", 2)))
    assert outcomes(desk.refresh(DAYS[31])) == {"inserted": 2, "unchanged": 30}
    assert desk.lake.quarantine().is_empty()


def test_another_companys_bars_do_not_join_under_a_reused_ticker(desk):
    desk.serve(daily(WALK[:10]))
    desk.refresh(DAYS[9])
    desk.serve(daily([30 + day % 3 for day in range(12)]), actions((DAYS[8], "dividend", 1)))
    assert desk.refresh(DAYS[11]).failed == 1
    desk.serve(daily([7, 8], start=date(2025, 1, 6)))
    assert desk.refresh(date(2025, 1, 7)).failed == 1
    assert closes(desk.lake, adjusted=True) == WALK[:10]


def test_a_provider_does_not_take_over_another_companys_file(desk):
    desk.lake.ingest(daily(WALK[:20]), basis="splits")
    desk.serve(daily([30 + day % 3 for day in range(30)]))
    assert desk.refresh(DAYS[29]).failed == 1
    assert closes(desk.lake) == WALK[:20]


def test_a_few_corrected_bars_are_revisions(lake):
    lake.ingest(daily([100, 150, 150, 100]))
    assert outcomes(lake.ingest(daily([100, 100], start=DAYS[1]))) == {"updated": 2}
    assert column(lake, "select flags from bars_1d order by date") == [None] * 4


@pytest.mark.parametrize(
    ("prices", "dividends", "splits", "kept"),
    [
        ([27, 27, 27], [0, 18, 0], [0, 0, 0], []),
        ([27, 9, 9], [0, 18, 0], [0, 0, 0], [18]),
        ([500, 99, 99], [0, 6, 0], [0, 5, 0], []),
        ([500, 94, 94], [0, 6, 0], [0, 5, 0], [6]),
        ([26, 24, 24], [0, 2, 2.1], [0, 0, 0], [2]),
        ([26, 24, 22], [0, 2, 2.1], [0, 0, 0], [2, 2.1]),
        ([26, 26, 26], [0, 2, 0], [0, 0, 0], [2]),
    ],
    ids=["in pence", "special", "not split", "split", "repeated", "two", "a strong day"],
)
def test_a_dividend_that_the_price_contradicts_is_held(lake, prices, dividends, splits, kept):
    frame = daily(prices, dividend=list(map(float, dividends)), split=list(map(float, splits)))
    assert lake.ingest(frame).inserted == 3
    assert column(lake, "select value from actions where kind = 'dividend' order by date") == kept
    if lake.quarantine().height:
        lake.release(lake.quarantine())
        lake.ingest(frame)
    assert column(lake, "select value from actions where kind = 'dividend' order by date") == [
        d for d in dividends if d
    ]


@pytest.mark.parametrize(
    ("prices", "split_on", "ratio"),
    [([100] * 5 + [52] * 20 + [104] * 3, 25, 0.5), ([1] * 10 + [4] * 4 + [1.5] * 3, 10, 0.25)],
    ids=["before", "after"],
)
def test_a_real_fall_near_a_reverse_split_costs_no_history(lake, prices, split_on, ratio):
    lake.ingest(daily(prices, split=[ratio * (day == split_on) for day in range(len(prices))]))
    assert closes(lake) == prices


def test_a_small_split_that_was_not_applied_is_flagged(desk):
    desk.serve(daily([120, 120, 100, 100]), actions((DAYS[2], "split", 1.2)), scaled=True)
    desk.refresh(DAYS[3])
    assert column(desk.lake, "select flags from bars_1d order by date") == ["scale_in_doubt"] * 2 + [None] * 2


@pytest.mark.parametrize(("known_on", "listed_on"), [(3, 4), (2, 3)], ids=["wrongly", "rightly"])
def test_prices_decide_when_a_source_moves_a_split(lake, known_on, listed_on):
    for day in (known_on, listed_on):
        lake.ingest(daily([100] * 3 + [50] * 3, split=[2.0 * (at == day) for at in range(6)]))
    assert column(lake, "select date from actions") == [DAYS[3]]
    assert closes(lake, adjusted=True) == [50] * 6


def test_files_that_meet_across_a_hole_are_flagged(lake):
    lake.ingest(daily([100, 101]))
    report = lake.ingest(daily([90, 91], start=date(2024, 9, 3)), basis="splits")
    assert column(lake, "select flags from bars_1d order by date") == [None, None, "unchecked_join", None]
    assert report.checks["outcome"].to_list() == ["flagged"]
