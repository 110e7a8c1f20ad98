"""Files of trades that nearly meet."""

import pytest

from tests.lake.machine import write_trades


@pytest.mark.parametrize("order", [list, reversed])
def test_a_trade_missing_between_two_files_leaves_its_minute_without_a_candle(lake, tmp_path, order):
    def volumes():
        return lake.sql("select minute(ts), volume from bars_1m order by ts").rows()

    for numbers in order([range(2, 10), range(11, 16)]):  # three trades a minute
        lake.import_files(write_trades(tmp_path, numbers))
    assert volumes() == [(1, 6), (2, 6), (4, 6)]
    lake.import_files(write_trades(tmp_path, range(6, 14)))
    assert volumes() == [(1, 6), (2, 6), (3, 6), (4, 6)]
