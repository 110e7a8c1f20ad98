"""Fixes, and rows let out of quarantine."""

from datetime import UTC, datetime

import polars as pl
import pytest
from pytest import approx

from mdlake import UsageError
from tests.cli import terminal
from tests.support import PRICES, actions, closes, column, daily, intraday, outcomes, sessions

DAYS = sessions(40)
WALK = [100 + (day * 7) % 11 for day in range(40)]


def test_a_fixed_bar_survives_fetches_and_imports_and_moves_the_factors(desk):
    desk.serve(daily([100] * 6, low=50.0), actions((DAYS[3], "dividend", 2)))
    desk.refresh(DAYS[4])
    assert outcomes(desk.lake.fix("AAA", DAYS[2], close=80)) == {"updated": 1}
    desk.refresh(DAYS[5], start=DAYS[0])
    desk.lake.ingest(daily([100] * 6, low=50.0))
    assert closes(desk.lake) == [100, 100, 80, 100, 100, 100]
    assert column(desk.lake, "select factor from features_1d order by date") == approx([0.975] * 3 + [1] * 3)
    assert desk.lake.sql("select date, close from revisions").rows() == [(DAYS[2], 100)]
    assert desk.lake.verify(deep=True).is_empty()


def test_many_fixes_inside_the_overlap_do_not_block_new_bars(desk):
    desk.serve(daily([100, 100, 120, 120, 120, 100]))
    desk.refresh(DAYS[4])
    for day in DAYS[2:5]:
        desk.lake.fix("AAA", day, **dict.fromkeys(PRICES, 100))
    assert desk.refresh(DAYS[5]).status == "done"
    assert closes(desk.lake) == [100] * 6


def test_a_fix_completes_a_quarantined_row(lake):
    lake.ingest(daily([10, 11], open=[10.0, None]))
    lake.fix("AAA", DAYS[1], open=11)
    assert lake.sql("select close, volume, source from bars_1d").row(1) == (11, 1000, "fix")
    assert lake.quarantine().is_empty()


def test_a_removed_bar_or_action_stays_removed_until_the_fix_is_undone(desk):
    desk.serve(daily([100] * 5), actions((DAYS[3], "dividend", 2)))
    desk.refresh(DAYS[3])
    runs = [
        desk.lake.fix("AAA", DAYS[1], remove="bar").run,
        desk.lake.fix("AAA", DAYS[3], remove="dividend").run,
    ]
    assert outcomes(desk.refresh(DAYS[4])) == {"inserted": 1, "unchanged": 3, "skipped": 1}
    assert closes(desk.lake, adjusted=True) == [100] * 4
    for run in runs:
        desk.lake.undo(run)
    assert closes(desk.lake, adjusted=True) == approx([98, 98, 98, 100, 100])
    assert outcomes(desk.refresh(DAYS[4])) == {"unchanged": 5}


def test_giving_the_split_that_a_provider_applied_but_never_listed_lets_its_bars_in(desk):
    desk.serve(daily(WALK[:30]), actions((DAYS[20], "dividend", 3)))
    desk.refresh(DAYS[29])
    scaled = daily([close / 3 for close in WALK], volume=[3000.0] * 30 + [1000.0] * 10)
    desk.serve(scaled, actions((DAYS[20], "dividend", 1)))
    assert desk.refresh(DAYS[30]).failed == 1

    desk.lake.fix("AAA", DAYS[30], split=3)
    for day in (31, 33, 39):
        report = desk.refresh(DAYS[day])
        assert (report.status, report.updated, report.quarantined) == ("done", 0, 0)
    assert closes(desk.lake) == approx([*WALK[:30], *scaled["close"][30:]])
    assert desk.lake.sql("select kind, value from actions").rows() == [("dividend", 3), ("split", 3)]


def test_a_split_added_to_an_adjusted_file_is_not_applied_twice(lake):
    lake.ingest(daily([50, 51, 52]), basis="splits")
    lake.fix("AAA", DAYS[2], split=2)
    assert (closes(lake), closes(lake, adjusted=True)) == ([100, 102, 52], [50, 51, 52])
    lake.fix("AAA", DAYS[2], remove="split")
    assert closes(lake) == [50, 51, 52]


def test_an_intraday_bar_is_named_by_its_exchanges_clock(lake):
    lake.ingest(intraday([10, 10], datetime(2024, 3, 4, 14, 30, tzinfo=UTC)), "5m")
    lake.fix("AAA", "2024-03-04 09:35", "5m", volume=7)
    assert column(lake, "select volume from bars_5m order by ts") == [10, 7]


@pytest.mark.parametrize(
    ("on", "values", "message"),
    [
        (DAYS[1], {"close": 99}, "open or close outside low..high"),
        (DAYS[5], {"close": 10}, "Give all four prices"),
        (DAYS[1], {"dividend": 10}, "at or above the close"),
        (DAYS[1], {"split": 0}, "above 0"),
        (DAYS[1], {"close": 10, "split": 2}, "one thing"),
        (DAYS[1], {"remove": "split"}, "no split on"),
        (DAYS[5], {"remove": "bar"}, "no 1d bar"),
        ("2024-03-05 10:00", {"close": 10}, "its date alone"),
        ("5/3/24", {"close": 10}, "not a date"),
    ],
)
def test_a_bad_fix_changes_nothing(lake, on, values, message):
    lake.ingest(daily([10, 10]))
    with pytest.raises(UsageError, match=message):
        lake.fix("AAA", on, **values)
    assert (closes(lake, adjusted=True), lake.sql("from actions").height) == ([10, 10], 0)
    assert lake.status().runs["command"].to_list() == ["ingest"]


def test_released_bars_are_flagged_and_the_series_goes_on(desk):
    desk.serve(daily([612.2, 609.6, 5.854, 5.872, 5.73]))
    assert desk.refresh(DAYS[3]).failed == 1
    released = desk.lake.release(desk.lake.quarantine("AAA"))
    assert column(desk.lake, "select flags from bars_1d order by date") == ["scale_in_doubt"] * 2 + [
        "large_move,released",
        "released",
    ]
    assert outcomes(desk.refresh(DAYS[4])) == {"inserted": 1, "unchanged": 4}
    desk.lake.undo(released.run)
    assert desk.lake.quarantine().height == 2


def test_a_row_without_a_price_cannot_be_released(lake):
    lake.ingest(daily([10, 11], open=[None, 12.0]))
    with pytest.raises(UsageError, match="mdlake fix"):
        lake.release(lake.quarantine(check="completeness"))
    assert "1 rows stay quarantined" in lake.release(lake.quarantine()).message
    assert closes(lake) == [11]


def test_a_discarded_row_stays_on_record_and_is_not_held_again(lake):
    bad = daily([10, 11], high=[10.0, 1.0])
    lake.ingest(bad)
    lake.discard(lake.quarantine())
    assert lake.ingest(bad).quarantined == 0
    assert (lake.quarantine().height, lake.quarantine(settled=True)["state"].to_list()) == (0, ["discarded"])


def test_the_commands(lake):
    lake.ingest(
        pl.concat([daily([10, 11, 12], symbol, open=[10.0, 11.5, 12.0]) for symbol in ("AAA", "BBB")])
    )

    def run(*arguments):
        return terminal.run("--lake", lake.path, *arguments)

    assert run("quarantine").stdout.count("open or close outside low..high") == 2
    assert run("quarantine", "--release").returncode == 2
    assert "1 bar stored" in run("quarantine", "AAA", "--on", DAYS[1], "--release").stderr
    assert "mdlake undo 3" in run("fix", "BBB", "--on", DAYS[1], "--high", 11.5).stderr
    assert closes(lake, "BBB") == closes(lake) == [10, 11, 12]
    assert "1 bar removed" in run("undo", 3).stderr
    assert run("sql", "--as-of", 1, "--format", "csv", "select count(*) as n from bars_1d").stdout == "n\n4\n"


def test_a_fix_among_adjusted_bars_is_on_their_scale_and_is_restated_with_them(lake):
    lake.ingest(daily([50, 51, 52, 53]), basis="splits")
    with pytest.raises(UsageError, match="close near 5"):
        lake.fix("AAA", DAYS[1], **dict.fromkeys(PRICES, 103))
    lake.fix("AAA", DAYS[1], **dict.fromkeys(PRICES, 51.5))
    lake.fix("AAA", DAYS[3], split=2)
    assert closes(lake) == [100, 103, 104, 53]


@pytest.mark.parametrize("fix_first", [True, False])
def test_a_fixed_action_and_the_providers_on_a_nearby_day_count_once(desk, fix_first):
    desk.serve(daily([100] * 5 + [98] * 3), actions((DAYS[5], "dividend", 2)))
    desk.refresh(DAYS[4] if fix_first else DAYS[6])
    desk.lake.fix("AAA", "2024-03-09", dividend=2)
    desk.refresh(DAYS[7])
    assert closes(desk.lake, adjusted=True) == approx([98] * 8)


def test_undoing_the_undo_of_a_removal_keeps_it_removed(desk):
    desk.serve(daily([100] * 5), actions((DAYS[3], "dividend", 2)))
    desk.refresh(DAYS[3])
    desk.lake.undo(desk.lake.undo(desk.lake.fix("AAA", DAYS[3], remove="dividend").run).run)
    desk.refresh(DAYS[4])
    assert desk.lake.sql("from actions").is_empty()


def test_an_imported_dividend_that_is_held_keeps_the_lake_untrusted(lake):
    lake.ingest(daily([10] * 3, dividend=[0.0, 20.0, 0.0]))
    assert "quarantine" in lake.status().troubles
    lake.fix("AAA", DAYS[1], dividend=0.2)
    assert "quarantine" not in lake.status().troubles
