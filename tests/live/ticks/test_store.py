import os
import random
import shutil
import uuid

import duckdb
import polars as pl
import pytest

from mdlake import Lake
from mdlake.model.errors import UsageError
from tests.live.ticks.support import at
from tests.support import column


def ids(lake):
    return lake.ticks()["trade_id"].to_list()


@pytest.mark.parametrize("spell", [int, lambda number: uuid.uuid5(uuid.NAMESPACE_OID, str(number))])
def test_each_trade_is_stored_once_however_it_is_repeated_and_reordered(tape, spell):
    chance = random.Random(7)
    trades = [(spell(number), number * 200, 10) for number in range(1, 1200)]  # three days
    sent = trades + chance.choices(trades, k=1500)
    chance.shuffle(sent)
    new = 0
    for start in range(0, len(sent), 300):
        new += tape.store.append(tape.trades(*sent[start : start + 300]))
        if start == 900:
            tape.store.merge()
    assert new == len(trades)
    assert ids(tape.lake) == [str(row[0]) for row in trades]


def test_an_id_names_a_trade_at_one_venue_and_around_one_time(tape):
    tape.store.append(tape.trades((1, 0, 10)))
    assert tape.store.append(tape.trades((1, 0.004, 10))) == 0  # a second feed's clock
    assert tape.store.append(tape.trades((1, 0, 10), venue="kraken")) == 1
    assert tape.store.append(tape.trades((1, 86_400, 11))) == 1


def test_look_alikes_all_count_but_a_whole_batch_is_taken_once(tape):
    twins = tape.trades((None, 0, 10), (None, 0, 10))
    assert [tape.store.append(twins, whole=True) for _ in range(2)] == [2, 0]
    assert tape.store.append(pl.concat([twins, twins[:1]]), whole=True) == 1
    assert tape.store.append(twins) == 2


def test_a_batch_commits_with_its_position_and_holes_or_not_at_all(tape):
    hole = tape.span(0, 5, state="open", after_id="9")
    tape.store.append(tape.trades((10, 5, 1), (9, 5, 1)), offset=("writer", "1-0"), holes=hole)
    with pytest.raises(pl.exceptions.PolarsError):
        tape.store.append(
            tape.trades((11, 6, 1)), offset=("writer", "2-0"), holes=hole.with_columns(last=pl.lit("x"))
        )
    tape.store.append(tape.trades((None, 9, 1), snapshot=True), holes=tape.span(0, 5, state="lost"))
    assert (tape.store.offset("writer"), tape.store.offset("other")) == ("1-0", None)
    assert tape.store.checkpoints().rows() == [(tape.id, "binance", "10", at(5))]
    assert ids(tape.lake) == ["9", "10", None]
    assert tape.lake.sql("select timeframe, state from tick_gaps").rows() == [("tick", "lost")]


def test_a_tick_with_no_price_is_refused(tape):
    with pytest.raises(UsageError, match="no price"):
        tape.store.append(tape.trades((1, 0, 1)).drop("price"))


def test_a_new_batch_opens_no_old_file(tape):
    tape.store.append(tape.trades((5, 0, 10)))
    snapshot = tape.store.snapshot()
    snapshot.path(next(part for part in snapshot.manifest.tables["ticks"].parts if part.rows)).unlink()
    assert tape.store.append(tape.trades((6, 1, 10), (4, 3600, 10))) == 2


def test_small_files_are_merged_and_swept_within_minutes(tape):
    store = tape.store
    for second in range(20):
        store.append(tape.trades((None, 0, second + 1)))
    assert store.merge() == 19
    files = list((tape.lake.path / "ticks/.store/data").iterdir())
    for file in files:
        os.utime(file, (0, file.stat().st_mtime - 600))
    store.merge()
    assert {file.name for file in files if file.exists()} == store.snapshot().manifest.files()
    assert tape.lake.ticks()["price"].to_list() == list(range(1, 21))


def test_a_shell_opened_before_the_first_tick_sees_them_all(tape):
    with duckdb.connect() as shell:
        shell.execute((tape.lake.path / "views.sql").read_text())
        assert (
            shell.sql("from ticks").columns[:8]
            == "symbol ts received price quantity side trade_id venue".split()
        )
        for number in (1, 2):
            tape.store.append(tape.trades((number, number, 10)))
        tape.store.merge()
        assert shell.sql("select symbol, trade_id from ticks order by ts").fetchall() == [
            ("BTC-USDT", "1"),
            ("BTC-USDT", "2"),
        ]


def test_a_range_includes_its_last_day_or_instant(tape):
    tape.store.append(tape.trades((1, 0, 1), (2, 60, 1), (3, 86_400, 1)))
    assert tape.lake.ticks("BTC-USDT", end="2024-03-04").height == 2
    assert tape.lake.ticks(start="2024-03-04 15:01", end=at(60))["trade_id"].to_list() == ["2"]


def test_purging_deletes_one_instruments_ticks(tape):
    tape.lake.add("ETH-USDT")
    tape.store.append(tape.trades((1, 0, 1), (2, 0, 1), instrument_id=[tape.id, tape.id + 1]))
    tape.lake.remove("BTC-USDT", purge=True)
    assert tape.store.snapshot().ticks().collect()["trade_id"].to_list() == ["2"]
    assert tape.store.checkpoints().height == 1


def test_merging_instruments_keeps_the_ticks_of_both(tape):
    tape.lake.add("XBT-USDT")
    tape.store.append(tape.trades((1, 0, 1), (2, 9, 1), instrument_id=[tape.id + 1, tape.id]))
    tape.lake.merge("XBT-USDT", "BTC-USDT")
    assert tape.lake.ticks("BTC-USDT").height == 2


def damage(lake, table):
    for file in (lake.path / "ticks" / table).rglob("*.parquet"):
        if "recent" not in str(file.relative_to(lake.path)):
            file.write_bytes(b"x" * file.stat().st_size)


def test_a_backup_has_the_ticks_and_mends_them(tape, tmp_path):
    tape.store.append(tape.trades((1, 0, 1)))
    tape.store.append(tape.trades((2, 1, 1)))
    tape.lake.backup(tmp_path / "copy")
    assert tape.lake.backup(tmp_path / "copy") == (0, 0)
    assert ids(Lake(shutil.copytree(tmp_path / "copy", tmp_path / "moved"))) == ["1", "2"]
    tape.store.merge()
    damage(tape.lake, "ticks")
    assert tape.lake.verify()["problem"].to_list() == ["damaged: 2 rows of ticks"]
    Lake.repair(tape.lake.path, backup=tmp_path / "copy")
    assert (ids(tape.lake), tape.lake.verify().height, tape.store.holes().height) == (["1", "2"], 0, 0)


def test_ticks_lost_for_good_become_a_hole(tape):
    tape.store.append(tape.trades((1, 0, 1)))
    damage(tape.lake, "ticks")
    assert "Lost 1 rows of ticks." in Lake.repair(tape.lake.path)
    assert column(tape.lake, "select state from tick_gaps") == ["lost"]


def test_lost_checkpoints_are_worked_out_again(tape):
    tape.store.append(tape.trades((1, 0, 1)))
    damage(tape.lake, "tapes")
    Lake.repair(tape.lake.path)
    assert tape.store.append(tape.trades((1, 0, 1))) == 0
