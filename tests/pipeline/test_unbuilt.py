"""Reading a timeframe that was never stored."""

import pytest

from tests.support import closes, column, daily


def test_it_is_built_for_the_reader_and_nothing_is_written(lake):
    lake.ingest(daily(range(10, 20)))
    assert closes(lake, timeframe="1w") == [14, 19]
    assert lake.scan("returns(1) > 0", timeframe="1w")["close"].to_list() == [19]
    assert lake.explain("returns(1) > 0", "AAA", timeframe="1w").hit
    assert lake.show("AAA", "1w").bars["close"].to_list() == [14, 19]
    assert column(lake, "select timeframe from series") == ["1d"]


def test_sql_has_only_what_is_stored_and_says_how_to_store_it(lake):
    lake.ingest(daily(range(10, 20)))
    with pytest.warns(UserWarning, match="mdlake build 1w"):
        assert lake.sql("from bars_1w").is_empty()
    lake.build("1w")
    assert column(lake, "select close from adjusted_1w order by date") == [14, 19]
