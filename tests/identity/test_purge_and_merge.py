"""A purge or a merge reaches every table and the ticks, whenever the disk fills up."""

import errno
import os
import shutil
from itertools import count

import polars as pl
import pytest

from mdlake import Lake, StoreError
from mdlake.model.schemas import ID
from mdlake.store import tables
from mdlake.store.tables.catalog import RETIRED
from mdlake.store.tables.lists import LIST_ENTRIES
from tests.live.ticks.support import Tape
from tests.support import closes, column, daily, sessions

BEFORE = [("NEW-USDT", 11), ("NEW-USDT", 12), ("OLD-USDT", 10), ("OLD-USDT", 11)]


@pytest.fixture
def tape(tmp_path):
    tape = Tape(tmp_path / "lake", "OLD-USDT")
    [new] = tape.lake.add("NEW-USDT")[ID]
    tape.store.append(tape.trades((1, 0, 10), (2, 1, 11)))
    tape.store.append(tape.trades((2, 1, 11), (3, 2, 12), instrument_id=new))
    return tape


def ticks(lake):
    return lake.sql("select symbol, price from ticks order by all").rows()


def stored_ticks(lake):
    return pl.read_parquet(lake.path / "ticks/ticks/*/*.parquet").height


@pytest.mark.parametrize(
    ("change", "after"),
    [
        (lambda lake: lake.remove("OLD-USDT", purge=True), BEFORE[:2]),
        (lambda lake: lake.merge("OLD-USDT", "NEW-USDT"), [("NEW-USDT", 10), *BEFORE[:2]]),
    ],
)
def test_a_full_disk_leaves_all_or_nothing_and_the_error_says_which(
    tape, tmp_path, monkeypatch, change, after
):
    outcomes, replace = set(), os.replace
    for room in count():
        lake = Lake(shutil.copytree(tape.lake.path, tmp_path / str(room)), clock=tape.clock)
        commits = count()

        def replace_until_full(source, target, room=room, commits=commits):
            if os.fspath(target).endswith("manifest.json") and next(commits) >= room:
                raise OSError(errno.ENOSPC, "No space left on device")
            replace(source, target)

        with monkeypatch.context() as patch:
            patch.setattr(os, "replace", replace_until_full)
            try:
                change(lake)
                break
            except StoreError as error:
                committed = "is committed, but its ticks" in str(error)
            assert Lake(lake.path).instruments().height == (1 if committed else 2)  # it opens meanwhile
        outcomes.add(committed)
        assert ticks(lake) == (after if committed else BEFORE)
        assert stored_ticks(lake) == len(ticks(lake))
    assert (outcomes, ticks(lake), stored_ticks(lake)) == ({False, True}, after, len(after))


def test_ticks_that_a_running_stream_stores_afterwards_follow_too(tape):
    tape.lake.merge("OLD-USDT", "NEW-USDT")
    tape.lake.add("LAST-USDT")
    tape.lake.merge("NEW-USDT", "LAST-USDT")
    tape.store.append(tape.trades((4, 3, 13)))
    tape.lake.compact()
    assert ticks(tape.lake) == [("LAST-USDT", price) for price in (10, 11, 12, 13)]


def test_each_tables_policies_fit_its_columns():
    for table in tables.ALL:
        assert (table.on_merge == "keep") == (ID not in table.columns or table is RETIRED), table.name
        # A list must remember a purged member, or it would add it again.
        assert (table.on_purge == "delete") == (table.key[0] == ID and table is not LIST_ENTRIES), table.name


@pytest.mark.parametrize("built", ["OLD", "NEW", None])
def test_built_weeks_go_on_after_a_merge(lake, built):
    days = sessions(20)
    lake.ingest(pl.concat([daily(range(100, 107), "OLD"), daily(range(107, 115), "NEW", days[7])]))
    lake.build("1w", built)
    lake.merge("OLD", "NEW")
    lake.ingest(daily(range(115, 119), "NEW", days[15]))
    weeks = lake.sql("select open, close, volume from bars_1w order by date").rows()
    assert weeks == [(100, 104, 5000), (105, 109, 5000), (110, 114, 5000), (115, 118, 4000)]
    assert lake.quarantine(settled=True).is_empty()


def test_built_weeks_go_on_for_the_company_that_took_a_ticker(lake):
    days = sessions(15)
    lake.ingest(daily(range(100, 110)))
    lake.build("1w", "AAA")
    lake.delist("AAA", days[5], split=True)
    lake.ingest(daily(range(110, 115), start=days[10]))
    assert column(lake, "select close from bars_1w where symbol = 'AAA' order by date") == [109, 114]


def test_a_reused_ticker_with_dates_means_the_same_instrument_everywhere(lake, tmp_path):
    days = sessions(60)
    prices = [100 + day % 7 for day in range(60)]
    lake.ingest(pl.concat([daily(prices), daily([200 + day % 5 for day in range(60)], "BBB")]))
    lake.delist("AAA", days[40], split=True)
    dates = {"start": days[0], "end": days[39]}
    lake.export("bars", tmp_path / "bars.parquet", symbols="AAA", **dates)
    for rows in (
        lake.bars("AAA", **dates).collect(),
        lake.features({"x": "close"}, "AAA", **dates).collect(),
        pl.read_parquet(tmp_path / "bars.parquet"),
    ):
        assert rows["symbol"].to_list() == ["AAA.1"] * 40
    assert set(lake.correlations(["AAA", "BBB"], on=days[39], bars=40).matrix["symbol"]) == {"AAA.1", "BBB"}
    assert closes(lake) == prices[40:]
