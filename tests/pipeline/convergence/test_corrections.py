"""A provider that is wrong for a while, case by case."""

from datetime import timedelta

import polars as pl
import pytest
from pytest import approx

from mdlake import UsageError
from tests.cli import terminal
from tests.support import PRICES, Desk, actions, closes, column, daily, night_of, sessions

DAYS = sessions(130)
WALK = [100.0 + (day * 7) % 11 for day in range(130)]
pytestmark = pytest.mark.filterwarnings("ignore::mdlake.DoubtWarning")


def split_on(day, ratio, walk=WALK):
    return [close / (ratio if at >= day else 1) for at, close in enumerate(walk)]


def nights(desk, *days):
    return [desk.refresh(DAYS[day]) for day in days][-1]


def doubts(desk):
    return column(desk.lake, "select cause from doubts order by cause")


def listed(desk):
    return desk.lake.sql("select date, kind, value from actions order by all").rows()


def whole_reads(desk):
    """The symbols whose charts were asked for from before their first day."""
    first = night_of(DAYS[0]).timestamp()
    return [symbol for symbol, query in desk.yahoo.charts if int(query["period1"]) < first]


def test_a_split_that_is_neither_listed_nor_scaled_is_in_doubt_until_it_is_corrected(desk):
    traded = split_on(60, 2)
    desk.serve(daily(traded))
    nights(desk, 59)
    for day in (60, 61, 75):
        nights(desk, day)
        assert (doubts(desk), desk.lake.status().verdict) == (["unlisted split"], "not trusted")
    desk.serve(daily(traded), actions((DAYS[60], "split", 2)))
    report = nights(desk, 110, 111)
    assert report.corrections.rows() == [("AAA", "split", 1)]
    assert closes(desk.lake, adjusted=True) == approx([close / 2 for close in WALK[:112]])
    assert (doubts(desk), desk.lake.status().verdict) == ([], "trusted")


@pytest.mark.parametrize(("after", "volume", "serious"), [(40, 1000.0, True), (50, 30_000.0, False)])
def test_a_real_crash_is_settled_by_the_second_read(desk, after, volume, serious):
    desk.serve(daily([100] * 60 + [after] * 3, volume=[1000.0] * 60 + [volume] * 3))
    report = nights(desk, 59, 60, 60)
    assert report.doubts.select("cause", "serious").rows() == [("large move", serious)]
    assert nights(desk, 61).doubts.is_empty()
    desk.yahoo.requests.clear()
    nights(desk, 62)
    assert (whole_reads(desk), desk.lake.status().verdict) == ([], "trusted")


def test_confirming_a_move_settles_it_until_that_is_undone(desk):
    desk.serve(daily(split_on(60, 2)))
    nights(desk, 59, 60)
    with pytest.raises(UsageError, match=f"There is on {DAYS[60]}"):
        desk.lake.fix("AAA", DAYS[59], confirm=True)
    assert terminal.run("--lake", desk.lake.path, "fix", "AAA", "--on", DAYS[60], "--confirm").returncode == 0
    nights(desk, 61)
    assert doubts(desk) == []
    desk.lake.undo(desk.lake.runs().filter(command="fix")["run"].item())
    assert doubts(desk) == ["unlisted split"]


def test_a_first_load_on_a_splits_day_before_the_past_was_scaled(desk):
    traded, events = daily(split_on(60, 2)), actions((DAYS[20], "dividend", 1), (DAYS[60], "split", 2))
    desk.serve(traded, events, scaled=True)
    assert nights(desk, 60).quarantined == 60
    assert desk.lake.status().verdict == "not trusted"
    desk.serve(traded, events)
    nights(desk, 61, 62)
    assert (closes(desk.lake), listed(desk)) == (split_on(60, 2)[:63], events.rows())
    assert (desk.lake.quarantine().height, doubts(desk)) == (0, [])


@pytest.mark.parametrize(("ratio", "on"), [(1.2, 56), (2, 60)])
def test_a_split_that_is_listed_over_an_unscaled_past_changes_no_stored_bar(desk, ratio, on):
    calm = split_on(on, ratio, [100.0 + day % 3 for day in range(130)])
    traded, events = (
        daily(calm),
        actions((DAYS[20], "dividend", 1), (DAYS[on], "split", ratio)),
    )
    desk.serve(traded, events)
    nights(desk, 59)
    desk.serve(traded, events, scaled=True)
    for day in (60, 61, 62):
        assert nights(desk, day).status == "done"
        assert closes(desk.lake) == approx(calm[: day + 1])
    assert (listed(desk), desk.lake.quarantine().height) == (events.rows(), 0)


def test_one_reply_never_removes_an_action_and_a_removal_is_reported(desk):
    dividend = actions((DAYS[50], "dividend", 1))
    for day, events in ((59, dividend), (60, None), (60, None), (61, dividend), (62, None)):
        desk.serve(daily(WALK), events)
        nights(desk, day)
        assert (listed(desk), doubts(desk)) == (dividend.rows(), ["changed history"] * (events is None))
    report = nights(desk, 63)
    assert listed(desk) == []
    assert report.checks.filter(outcome="removed").select("reason", "rows").rows() == [("dividend", 1)]


def test_a_history_that_has_lost_all_its_events_or_its_early_years_deletes_nothing(desk):
    events = actions(*((DAYS[day], "dividend", 1) for day in (5, 15, 25, 35)), (DAYS[40], "split", 2))
    desk.serve(daily(split_on(40, 2)), events)
    nights(desk, 59)
    desk.serve(daily([close / 2 for close in WALK], volume=[2000.0] * 40 + [1000.0] * 90))
    nights(desk, 80, 81, 82)
    desk.serve(daily(split_on(40, 2))[30:], events[3:])
    nights(desk, 105, 106, 107)
    assert (closes(desk.lake), listed(desk)) == (split_on(40, 2)[:108], events.rows())


def test_an_old_bar_is_corrected_on_the_second_night_and_undo_takes_it_back(desk):
    desk.serve(daily([*WALK[:10], 111, *WALK[11:]]))
    nights(desk, 59)
    desk.serve(daily(WALK))
    report = nights(desk, 80)
    assert (closes(desk.lake)[10], report.skipped, report.received) == (111, 1, 81)
    assert desk.lake.sql("select date, close from pending_corrections where date < '2024-04-01'").rows() == [
        (DAYS[10], WALK[10])
    ]
    report = nights(desk, 81)
    assert closes(desk.lake) == WALK[:82]
    assert desk.lake.sql("select date, close, run from revisions").rows() == [(DAYS[10], 111, report.run)]
    assert "Corrected    AAA: 1 bar" in terminal.run("--lake", desk.lake.path, "runs", report.run).stdout
    desk.lake.undo(report.run)
    assert closes(desk.lake)[10] == 111


def test_nights_that_disagree_change_nothing_and_a_wavering_volume_holds_up_no_price(desk):
    desk.serve(daily(WALK))
    nights(desk, 59)
    for day, close in ((80, 111), (81, 112), (82, 112)):
        assert closes(desk.lake)[10] == WALK[10]
        desk.serve(daily([*WALK[:10], close, *WALK[11:]], volume=[day * 10.0] + [1000.0] * 129))
        nights(desk, day)
    assert desk.lake.sql("select close, volume from bars_1d order by date")[[0, 10]].rows() == [
        (WALK[0], 1000),
        (112, 1000),
    ]


def test_fixes_and_as_traded_imports_outlast_a_correction(desk):
    desk.serve(daily(WALK))
    nights(desk, 59)
    desk.lake.fix("AAA", DAYS[5], **dict.fromkeys(PRICES, 99))
    desk.lake.ingest(daily([98], start=DAYS[6]))
    desk.serve(daily([*WALK[:5], 91, 92, 93, *WALK[8:]]))
    nights(desk, 80, 81)
    assert closes(desk.lake)[5:8] == [99, 98, 93]


def test_history_that_the_provider_has_dropped_follows_a_change_of_scale(desk):
    desk.serve(daily([close / 2 for close in WALK]), actions((DAYS[5], "dividend", 0.5)))
    nights(desk, 59)
    desk.serve(daily(split_on(50, 2))[20:], actions((DAYS[50], "split", 2)))
    nights(desk, 60, 61)
    assert closes(desk.lake) == approx(split_on(50, 2)[:62])
    assert listed(desk) == [(DAYS[5], "dividend", approx(1)), (DAYS[50], "split", 2)]


@pytest.mark.parametrize("restated", [True, False], ids=["all history", "new bars only"])
def test_a_new_unit_changes_label_and_prices_together(desk, restated):
    def state():
        return column(desk.lake, "select currency from instruments")[0], closes(desk.lake, "FUND.XLON")

    days = pl.date_range(DAYS[0], DAYS[17], eager=True)
    days = days.filter(days.dt.weekday() < 6)
    pence = daily([close * 200 for close in WALK[:18]], "FUND.L", date=days)
    desk.serve(pence, zone="Europe/London", currency="GBp")
    nights(desk, 14)
    pounds = pl.when(restated | (pl.col("date") > DAYS[14])).then(0.01).otherwise(1)
    desk.serve(pence.with_columns(pl.col(PRICES) * pounds), zone="Europe/London", currency="GBP")
    nights(desk, 15)
    assert state() == ("GBp", pence["close"][:15].to_list())
    assert nights(desk, 16, 17).status == "done"
    assert state() == ("GBP", approx([close * 2 for close in WALK[:18]]))


def test_a_split_given_for_prices_that_were_already_scaled_restates_them(desk):
    desk.serve(daily([close / 4 for close in WALK]), actions((DAYS[20], "dividend", 0.5)))
    nights(desk, 59)
    fix = desk.lake.fix("AAA", DAYS[40], split=4)
    for _ in range(2):
        assert closes(desk.lake)[:60] == approx(split_on(40, 4)[:60])
        assert listed(desk) == [(DAYS[20], "dividend", 2), (DAYS[40], "split", 4)]
        assert nights(desk, 80, 81).updated == 0
    assert doubts(desk) == []
    desk.lake.undo(fix.run)
    assert closes(desk.lake) == approx([close / 4 for close in WALK[:82]])


@pytest.mark.parametrize(
    ("day", "values", "message"),
    [
        (10, {"split": 0.25}, "fits that ratio neither"),
        (8, {"split": 4}, f"they do on {DAYS[10]}"),
        (10, {"factor": 1e308}, "cannot be right"),
    ],
)
def test_a_split_that_the_prices_contradict_is_refused(lake, day, values, message):
    lake.ingest(daily(split_on(10, 4)[:20]))
    with pytest.raises(UsageError, match=message):
        lake.fix("AAA", DAYS[day], **values)
    assert closes(lake, adjusted=True) == split_on(10, 4)[:20]


def test_a_dividend_of_missed_weeks_follows_the_split_that_the_user_gave(desk):
    desk.serve(daily(WALK))
    nights(desk, 59)
    desk.serve(daily([close / 4 for close in WALK]), actions((DAYS[65], "dividend", 0.5)))
    assert nights(desk, 75).failed == 1
    desk.lake.fix("AAA", DAYS[70], split=4)
    assert nights(desk, 75).status == "done"
    assert listed(desk) == [(DAYS[65], "dividend", approx(2)), (DAYS[70], "split", 4)]
    assert closes(desk.lake) == approx(split_on(70, 4)[:76])


def test_a_phantom_split_that_the_user_removes_stays_out_of_the_prices(desk):
    desk.serve(daily(WALK), actions((DAYS[20], "dividend", 1), (DAYS[40], "split", 2)), scaled=True)
    nights(desk, 59)
    desk.lake.fix("AAA", DAYS[40], remove="split")
    nights(desk, 80, 81)
    assert (closes(desk.lake), listed(desk)) == (WALK[:82], [(DAYS[20], "dividend", 1)])


def test_six_decimals_after_a_new_split_are_no_correction(desk):
    desk.yahoo.six_decimals = True
    traded = [close / 977 for close in split_on(30, 7)]
    bars = daily([close / (3 if at >= 70 else 1) for at, close in enumerate(traded)], volume=2100.0)
    desk.serve(bars, actions((DAYS[5], "dividend", 0.00123), (DAYS[30], "split", 7), (DAYS[70], "split", 3)))
    nights(desk, 69, 70, 71, 72)
    assert desk.lake.sql("from revisions").height == desk.lake.sql("from pending_corrections").height == 0


def test_the_audit_takes_turns_and_costs_no_further_request(tmp_path, yahoo):
    desk, symbols = (
        Desk(tmp_path, yahoo, "[refresh]\naudit_days = 11"),
        [f"S{number}" for number in range(20)],
    )
    for symbol in symbols:
        yahoo.serve(symbol, daily(WALK))
    desk.lake.add(symbols)
    nights(desk, 60)
    audited = []
    for day in range(61, 66):
        yahoo.requests.clear()
        nights(desk, day)
        assert (len(yahoo.charts), len(whole_reads(desk))) == (20, 4)
        audited += whole_reads(desk)
    assert sorted(audited) == sorted(symbols)


def test_the_audit_can_be_turned_off_and_never_lengthens_a_history(tmp_path, yahoo):
    desk = Desk(tmp_path, yahoo, "[refresh]\naudit_days = 0")
    desk.serve(daily(WALK))
    desk.refresh(DAYS[60], start=DAYS[10])
    assert nights(desk, 100).received == 45
    settings = tmp_path / "lake.toml"
    settings.write_text(settings.read_text().replace("audit_days = 0", ""))
    assert nights(desk, 101).received == 92
    assert closes(desk.lake) == WALK[10:102]


def test_reads_of_a_lasting_doubt_back_off(desk):
    desk.serve(daily(split_on(70, 2)))
    nights(desk, 69, 70)
    read = []
    for days in range(1, 10):
        desk.yahoo.requests.clear()
        desk.refresh(night_of(DAYS[70]) + timedelta(days=days))
        read += [days] * len(whole_reads(desk))
    assert read == [1, 2, 4, 8]


def test_an_audit_that_fails_does_not_cost_the_new_bar(desk):
    desk.serve(daily(WALK))
    nights(desk, 70)
    desk.yahoo.fail(500, when=lambda path, query: int(query.get("period1", 2**40)) < 0)
    assert (nights(desk, 100).status, closes(desk.lake)) == ("done", WALK[:101])
