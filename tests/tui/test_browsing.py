"""The part of the API that the screens needed."""

import pytest

from mdlake import ExpressionError, UsageError
from tests.support import mdlake
from tests.tui.conftest import DAYS, SETTINGS


def test_saving_a_first_scan_keeps_the_default_ones_and_every_comment(tmp_path, lake):
    lake = type(lake).init(tmp_path / "new", empty=True)
    path, defaults = lake.path / "lake.toml", lake.saved_scans()["scan"].to_list()
    written = path.read_text(encoding="utf-8")
    lake.save_scan("mine", 'oversold and sector == "Energy"')
    assert lake.saved_scans()["scan"].to_list() == [*defaults, "mine"]
    assert path.read_text(encoding="utf-8").startswith(written)


def test_a_replaced_scan_keeps_its_comment_and_the_line_endings(lake):
    path = lake.path / "lake.toml"
    path.write_bytes(SETTINGS.replace("\n", "\r\n").encode())
    lake.save_scan("dear", "close > 200", replace=True)
    assert path.read_bytes().decode() == SETTINGS.replace("100", "200").replace("\n", "\r\n")


@pytest.mark.parametrize(
    ("name", "expression"),
    [("dear", "close > 1"), ("a b", "close > 1"), ("x", "close >"), ("x", "x and dear")],
)
def test_a_faulty_scan_is_not_saved(lake, name, expression):
    with pytest.raises((UsageError, ExpressionError)):
        lake.save_scan(name, expression)
    assert (lake.path / "lake.toml").read_text() == SETTINGS


@pytest.mark.parametrize(
    "query",
    [
        "from adjusted_1d order by all",
        "select 1 as a, 2 as a, interval 1 month as b, [1.5] as c, now() is null as d",
        "select sum(volume::int) as total from bars_1d",
        "from runs where false",
        "show tables",
    ],
)
def test_a_cursor_gives_what_sql_gives(lake, query):
    cursor = lake.cursor(query)
    cursor.fetch()
    found, expected = cursor.rows().collect(), lake.sql(query)
    cursor.close()
    assert (found.columns, found.rows()) == (expected.columns, expected.rows())


def test_a_result_that_breaks_off_never_passes_for_complete(lake):
    cursor = lake.cursor("select if(range < 900000, range, error('late')) from range(1000000)")
    for _ in range(2):
        with pytest.raises(UsageError, match="late"):
            cursor.fetch()
    assert not cursor.complete
    cursor.close()


def test_a_number_too_long_for_a_frame_is_an_error(lake):
    cursor = lake.cursor(f"select {2**127 - 1}::hugeint")
    with pytest.raises(UsageError, match="precision"):
        cursor.fetch()
    cursor.close()


def test_days_step_over_weekends_and_stop_at_the_ends(lake):
    assert lake.step_day(None, -7) == DAYS[-8]
    assert lake.step_day(DAYS[4], 1) == DAYS[5]
    assert (lake.step_day(DAYS[1], -5), lake.step_day(DAYS[-2], 5)) == (DAYS[0], None)


def test_search_puts_symbols_before_names_and_takes_text_as_text(lake):
    assert lake.search("a")["symbol"].to_list() == ["AAA", "BBB"]
    assert lake.search("[/]")["symbol"].to_list() == ["BBB"]
    assert lake.search(".*").is_empty()


def test_saved_hits_tell_the_new_ones(lake):
    assert lake.saved_hits().select("scan", "symbol", "new").rows() == [
        ("dear", "AAA", False),
        ("dear", "BBB", True),
        ("cheap", "DDD", False),
    ]


@pytest.mark.parametrize(
    ("words", "told"),
    [
        ([], "needs a terminal"),
        (["--theme", "ligt"], "Did you mean 'light'?"),
        (["--key", "refrsh=R"], "'refresh'"),
    ],
)
def test_the_command_refuses_what_it_cannot_do(lake, words, told):
    ended = mdlake("--lake", lake.path, "tui", *words)
    assert ended.returncode == 2 and told in ended.stderr
