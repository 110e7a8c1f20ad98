"""A file that was saved while its last bar was still open."""

from datetime import date

import pytest

from tests.support import closes, daily, night_of

CLOSED = [100, 101, 102, 103, 104.5]
AT_NOON = [100, 101, 102, 103, 103.2]
LAST_DAY = date(2024, 3, 8)


def import_as_traded(lake, path, prices):
    daily(prices).write_csv(path / "AAA.csv")
    return lake.import_files(path / "AAA.csv", basis="traded").report


@pytest.mark.parametrize("file_first", [True, False])
def test_the_providers_closed_bar_wins(desk, tmp_path, file_first):
    desk.clock.now = night_of(LAST_DAY)
    if file_first:
        import_as_traded(desk.lake, tmp_path, AT_NOON)
    desk.serve(daily(CLOSED))
    desk.refresh(LAST_DAY)
    import_as_traded(desk.lake, tmp_path, AT_NOON)
    assert closes(desk.lake) == CLOSED


def test_the_files_other_bars_still_beat_the_providers(desk, tmp_path):
    desk.serve(daily(CLOSED))
    desk.refresh(LAST_DAY)
    import_as_traded(desk.lake, tmp_path, [100, 101.5, 102, 103, 103.2])
    assert closes(desk.lake) == [100, 101.5, 102, 103, 104.5]


def test_a_file_of_one_bar_is_a_correction(desk, tmp_path):
    desk.serve(daily(CLOSED))
    desk.refresh(LAST_DAY)
    import_as_traded(desk.lake, tmp_path, [100.25])
    assert closes(desk.lake)[0] == 100.25


def test_an_old_noon_file_does_not_replace_a_later_files_bar(lake, tmp_path):
    import_as_traded(lake, tmp_path, [*CLOSED, 105])
    import_as_traded(lake, tmp_path, AT_NOON)
    assert closes(lake) == [*CLOSED, 105]


def test_a_longer_file_may_still_replace_a_whole_history(lake, tmp_path):
    import_as_traded(lake, tmp_path, CLOSED)
    longer = [price * 2 for price in [*CLOSED, 105]]
    import_as_traded(lake, tmp_path, longer)
    assert closes(lake) == longer
