import pytest

from tests.support import daily


def test_reading_a_timeframe_that_could_be_built_says_how(lake):
    lake.ingest(daily([10] * 5))
    for read in (lambda: lake.bars("AAA", "1w").collect(), lambda: lake.sql("from bars_1w")):
        with pytest.warns(UserWarning, match="mdlake build 1w"):
            assert read().is_empty()
