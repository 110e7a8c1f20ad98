"""A backup never overwrites what only it has, finds its own decay, and is as private as the lake."""

import errno
import os
import shutil
import stat
import struct
import zipfile
from datetime import date
from pathlib import Path

import pytest
from msgspec.structs import replace

from mdlake import Lake, StoreError, UsageError
from mdlake.repair import backup
from mdlake.store.manifest import UNKNOWN_WRITER, read_manifest, write_manifest
from tests.live.ticks.support import Tape
from tests.support import Clock, closes, column, daily, make_lake, night_of


def copy_of(lake, path):
    return Lake(shutil.copytree(lake.path, path), clock=Clock())


def symbols(path):
    return sorted(column(Lake(path), "select symbol from instruments"))


@pytest.mark.parametrize("commits", [1, 2, 5])
def test_a_copy_that_has_diverged_is_refused(lake, tmp_path, commits):
    lake.add("AAA")
    copy = copy_of(lake, tmp_path / "copy")
    lake.add("MINE")
    lake.add("TOO")
    lake.backup(tmp_path / "backup")
    for number in range(commits):
        copy.add(f"S{number}")
    with pytest.raises(UsageError, match="changes that this lake never had"):
        copy.backup(tmp_path / "backup")
    assert symbols(tmp_path / "backup") == ["AAA", "MINE", "TOO"]


def test_a_lake_that_was_put_back_in_its_place_and_went_on_is_refused(lake, tmp_path):
    lake.add("AAA")
    shutil.copytree(lake.path, tmp_path / "earlier")
    lake.add("MINE")
    lake.backup(tmp_path / "backup")
    shutil.rmtree(lake.path)
    shutil.copytree(tmp_path / "earlier", lake.path)
    lake.add("BBB")
    lake.add("CCC")
    with pytest.raises(UsageError, match="never had"):
        lake.backup(tmp_path / "backup")


def test_a_copy_whose_ticks_alone_have_diverged_is_refused(tmp_path):
    tape = Tape(tmp_path / "lake")
    copy = copy_of(tape.lake, tmp_path / "copy")
    tape.store.append(tape.trades((1, 0, 10)))
    tape.lake.backup(tmp_path / "backup")
    tape.lake = copy
    for number in (2, 3):
        tape.store.append(tape.trades((number, 0, 20)))
    with pytest.raises(UsageError, match="never had"):
        copy.backup(tmp_path / "backup")


def test_a_lake_that_was_moved_or_restored_goes_on_with_its_backup(lake, tmp_path):
    lake.add("AAA")
    lake.backup(tmp_path / "older")
    lake.add("BBB")
    lake.backup(tmp_path / "backup")
    moved = Lake(lake.path.rename(tmp_path / "moved"))
    moved.add("CCC")
    moved.backup(tmp_path / "backup")
    restored = copy_of(Lake(tmp_path / "backup"), tmp_path / "restored")
    restored.add("DDD")
    for name in ("older", "backup"):
        restored.backup(tmp_path / name)
        assert symbols(tmp_path / name) == ["AAA", "BBB", "CCC", "DDD"]


def test_a_repair_takes_no_rows_from_a_copy_that_has_diverged(lake, tmp_path):
    copy = copy_of(lake, tmp_path / "copy")
    lake.ingest(daily([10], "AAA"))
    copy.ingest(daily([99], "BBB"))  # which has the same id
    next((lake.path / "bars/timeframe=1d").rglob("*.parquet")).write_bytes(b"")
    with pytest.raises(UsageError, match="cannot be mixed"):
        Lake.repair(lake.path, backup=copy.path)


def test_a_lake_of_an_earlier_version_opens_unchanged_and_keeps_its_backup(tmp_path):
    with zipfile.ZipFile(Path(__file__).parents[1] / "store/old_formats/format-1.zip") as archive:
        archive.extractall(tmp_path / "old")
    root = next((tmp_path / "old").rglob("lake.toml")).parent
    manifest = (root / ".store/manifest.json").read_bytes()
    lake = Lake(root)
    lake.backup(tmp_path / "backup")
    assert Lake(tmp_path / "backup").sql("show tables").equals(lake.sql("show tables"))
    assert (root / ".store/manifest.json").read_bytes() == manifest
    lake.add("NEWER")
    lake.backup(tmp_path / "backup")
    assert "NEWER" in symbols(tmp_path / "backup")


def test_copies_that_diverged_under_an_earlier_version_are_told_apart_by_their_runs(lake, tmp_path):
    copy = Lake(shutil.copytree(lake.path, tmp_path / "copy"), clock=Clock(night_of(date(2026, 12, 2))))
    lake.ingest(daily([10], "MINE"))
    for symbol in ("BBB", "CCC"):
        copy.ingest(daily([20], symbol))
    for root in (lake.path, copy.path):
        write_manifest(root, replace(read_manifest(root), writer=UNKNOWN_WRITER))
    lake.backup(tmp_path / "backup")
    with pytest.raises(UsageError, match="never had"):
        copy.backup(tmp_path / "backup")


def test_decay_in_a_backup_is_never_read_and_is_copied_again(lake, tmp_path):
    lake.ingest(daily([88, 89.33]))
    lake.backup(tmp_path / "backup")
    [path] = (tmp_path / "backup/bars/timeframe=1d").rglob("*.parquet")
    seen = path.stat()
    path.write_bytes(path.read_bytes().replace(struct.pack("<d", 89.33), struct.pack("<d", 44.665)))
    os.utime(path, ns=(seen.st_atime_ns, seen.st_mtime_ns))
    with pytest.raises(StoreError, match="damaged"):
        closes(Lake(tmp_path / "backup"))
    assert lake.backup(tmp_path / "backup") == (1, seen.st_size)
    assert closes(Lake(tmp_path / "backup")) == [88, 89.33]
    assert Lake(tmp_path / "backup").verify().is_empty()


def test_decay_that_a_backup_finds_in_the_lake_is_not_read_afterwards(lake, tmp_path):
    lake.ingest(daily([88, 89.33]))
    [path] = (lake.path / "bars/timeframe=1d").rglob("*.parquet")
    seen = path.stat()
    path.write_bytes(path.read_bytes().replace(struct.pack("<d", 89.33), struct.pack("<d", 44.665)))
    os.utime(path, ns=(seen.st_atime_ns, seen.st_mtime_ns))
    with pytest.raises(StoreError, match="damaged"):
        lake.backup(tmp_path / "backup")
    with pytest.raises(StoreError, match="damaged"):
        closes(Lake(lake.path))


def test_a_damaged_manifest_in_a_backup_is_written_again(lake, tmp_path):
    lake.add("AAA")
    lake.backup(tmp_path / "backup")
    (tmp_path / "backup/.store/manifest.json").write_bytes(b"{")
    lake.backup(tmp_path / "backup")
    assert symbols(tmp_path / "backup") == ["AAA"]


@pytest.mark.skipif(os.name != "posix", reason="needs file modes")
@pytest.mark.parametrize("backed_up_before", [False, True])
def test_modes_are_kept(lake, tmp_path, backed_up_before):
    if backed_up_before:
        lake.backup(tmp_path / "backup")
    lake.path.chmod(0o700)
    (lake.path / "lake.toml").chmod(0o600)
    lake.backup(tmp_path / "backup")
    modes = [stat.S_IMODE((tmp_path / "backup" / name).stat().st_mode) for name in (".", "lake.toml")]
    assert modes == [0o700, 0o600]


def test_settings_that_wait_for_a_lake_are_not_overwritten(lake, tmp_path):
    (tmp_path / "other").mkdir()
    (tmp_path / "other/lake.toml").write_text("# mine", encoding="utf-8")
    with pytest.raises(UsageError, match="not empty"):
        lake.backup(tmp_path / "other")


def test_a_backup_on_a_full_disk_says_that_it_is_unfinished_and_resumes(lake, tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    lake.add("AAA")
    with monkeypatch.context() as patch:
        patch.setattr(backup, "write_manifest", full)
        with pytest.raises(StoreError, match="was not finished: No space"):
            lake.backup(tmp_path / "backup")
    assert lake.backup(tmp_path / "backup") == (0, 0)
    assert symbols(tmp_path / "backup") == ["AAA"]


def test_repair_on_a_lake_repairs_that_lake(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    default, mine = make_lake(tmp_path / "lake"), make_lake(tmp_path / "mine")
    mine.repair()
    assert (default.runs().height, mine.runs()["started"].to_list()) == (0, [Clock()()])
