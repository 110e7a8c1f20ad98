"""A lake of every format opens whole, and can be written to."""

import json
import shutil
from datetime import date
from pathlib import Path

import pytest

from mdlake import Lake
from mdlake.store.manifest import FORMAT
from tests.support import Clock, closes, daily


@pytest.mark.parametrize("number", range(1, FORMAT + 1))
def test_a_stored_lake_opens_whole(tmp_path, number):
    shutil.unpack_archive(Path(__file__).parent / f"format-{number}.zip", tmp_path)
    lake = Lake(tmp_path / "lake", clock=Clock())
    views = json.loads((tmp_path / "views.json").read_text())
    assert {"adjusted_1d", "actions", "revisions", "quarantine", "ticks", "gaps", "members"} <= views.keys()
    for view, rows in views.items():
        columns = ", ".join(f'"{name}"' for name in rows[0])
        assert json.loads(lake.sql(f"select {columns} from {view} order by all").write_json()) == rows, view
    assert lake.verify().is_empty()
    assert lake.ingest(daily([53], "THYAO.IS", date(2024, 3, 7)), basis="splits").inserted == 1
    # One history now lies in files of the old writer and of today's.
    before = lake.bars("BBB", adjusted=False).collect()["close"].to_list()
    lake.ingest(daily([before[-1]], "BBB", date(2026, 3, 2)))
    assert closes(lake, "BBB") == [*before, before[-1]]
