"""Mirrors in a folder. elsewhere.py tries a real S3 server."""

import json

import polars as pl
import pytest

from mdlake.events import Progress
from mdlake.model.errors import StoreError, UsageError
from tests.support import daily, make_lake, mdlake


def tree(root):
    return {path.relative_to(root): path.read_bytes() for path in root.rglob("part-*.parquet")}


def test_a_mirror_follows_the_lake_and_leaves_other_files_alone(lake, tmp_path):
    target = tmp_path / "mirror [1]"
    lake.ingest(daily([10] * 300))
    ended = mdlake("--lake", lake.path, "export", "lake", "--to", target)
    assert ended.returncode == 0 and tree(target) == tree(lake.path)
    assert lake.mirror(target).sent == 0

    (mine := target / "bars" / "timeframe=1d" / "period=2024" / "part-7.parquet").write_text(
        "mine", encoding="utf-8"
    )
    (target / "scales" / "part-0.parquet").unlink()
    assert lake.mirror(target).sent == 1
    lake.remove("AAA", purge=True)
    assert lake.mirror(target).removed > 0
    assert tree(target) == tree(lake.path) | {mine.relative_to(target): b"mine"}


def test_an_interrupted_mirror_says_so_and_leaves_no_orphan(lake, tmp_path):
    target, stops = tmp_path / "mirror", [True]

    def stop(progress):
        if progress.task == "Mirroring" and progress.done == progress.total - 1 and stops and stops.pop():
            raise KeyboardInterrupt

    lake.ingest(daily([10] * 300))
    lake.events.subscribe(Progress, stop)
    with pytest.raises(KeyboardInterrupt):
        lake.mirror(target)
    assert json.loads((target / "_mdlake.json").read_text(encoding="utf-8"))["commit"] is None
    lake.remove("AAA", purge=True)
    lake.mirror(target)
    assert tree(target) == tree(lake.path)
    assert json.loads((target / "_mdlake.json").read_text(encoding="utf-8"))["commit"] > 0


def test_places_that_are_not_its_own_are_refused(lake, tmp_path):
    other = make_lake(tmp_path / "other")
    other.mirror(tmp_path / "taken")
    before = tree(other.path), tree(tmp_path / "taken")
    for target, cause in [
        (tmp_path / "taken", "mirrors another lake"),
        (other.path, "mdlake did not write it"),
        (lake.path / "inside", "inside the lake"),
        (tmp_path, "contains it"),
        (other.path / "lake.toml", "is a file"),
        ("gs://bucket/prefix", "goes to a folder"),
    ]:
        with pytest.raises(UsageError, match=cause):
            lake.mirror(target)
    assert (tree(other.path), tree(tmp_path / "taken")) == before


def test_a_damaged_file_is_not_sent(lake, tmp_path):
    lake.ingest(daily([10] * 3))
    lake.mirror(tmp_path / "mirror")
    lake.ingest(daily([10] * 4))
    [file] = (lake.path / "bars" / "timeframe=1d").rglob("*.parquet")
    file.write_bytes(file.read_bytes()[::-1])
    with pytest.raises(StoreError, match="damaged"):
        lake.mirror(tmp_path / "mirror")
    assert pl.read_parquet(tmp_path / "mirror" / file.relative_to(lake.path)).height == 3
