"""A lake that version 0.2 left wrong is corrected by the audit."""

import shutil

import pytest
from pytest import approx

from mdlake import Lake
from tests.pipeline.convergence.old_lake import ARCHIVE, DAYS, STOCKS, serve
from tests.support import Desk, closes

pytestmark = pytest.mark.filterwarnings("ignore::mdlake.DoubtWarning")


def wrong_stocks(lake, night):
    def is_right(symbol, traded, events, _):
        listed = lake.sql(f"select date, kind, value from actions where symbol = '{symbol}' order by all")
        return closes(lake, symbol) == approx(traded[: night + 1]) and listed.rows() == events.rows()

    return {symbol for symbol, (truth, *_) in STOCKS.items() if not is_right(symbol, *truth)}


def test_two_nights_correct_what_the_old_version_left_wrong(tmp_path, yahoo):
    desk = Desk(tmp_path / "new", yahoo, "[refresh]\nfundamentals_days = 0")
    shutil.unpack_archive(ARCHIVE, tmp_path / "old")
    shutil.copy(tmp_path / "new" / "lake.toml", tmp_path / "old")
    desk.lake = Lake(tmp_path / "old", clock=desk.clock)
    assert wrong_stocks(desk.lake, 101) == STOCKS.keys() - {"STILL"}
    serve(desk, 102)
    desk.refresh(DAYS[102])
    desk.refresh(DAYS[103])
    assert wrong_stocks(desk.lake, 103) == set()
    assert desk.lake.sql("select symbol, cause from doubts").rows() == [("STILL", "unlisted split")]
    assert desk.lake.quarantine().is_empty()
    assert desk.lake.verify().is_empty()
