"""Each kind of run takes its own steps at the end, and no others."""

import json
import sys

import pytest

from mdlake import UsageError
from tests.support import closes, daily, make_lake


def test_only_a_refresh_calls_on_finish(tmp_path):
    calls = tmp_path / "calls"
    script = "import sys; open(sys.argv[1], 'a').write(sys.stdin.read() + chr(10))"
    command = json.dumps([sys.executable, "-c", script, str(calls)])
    lake = make_lake(tmp_path / "lake", settings=f"on_finish = {command}")
    lake.ingest(daily([10, 11, 12]))
    lake.undo(lake.fix("AAA", "2024-03-05", volume=5).run)
    lake.build("1w")
    lake.fill_gaps()
    refresh = lake.refresh()
    assert [json.loads(line)["run"] for line in calls.read_text().splitlines()] == [refresh.run]
    assert lake.runs().select("command", "status").rows() == [
        (command, "done") for command in ("ingest", "fix", "undo", "build", "gaps --fill", "refresh")
    ]


def test_every_change_to_bars_ends_with_the_saved_scans(tmp_path):
    lake = make_lake(tmp_path / "lake", settings='[scans]\nbusy = "volume > 2000"')
    assert lake.ingest(daily([10, 11, 12])).scans["busy"] == 0
    fix = lake.fix("AAA", "2024-03-06", volume=3000)
    assert fix.scans["busy"] == 1
    assert lake.undo(fix.run).scans["busy"] == 0


def test_a_refused_edit_leaves_no_run(lake):
    lake.ingest(daily([10, 11, 12]))
    with pytest.raises(UsageError, match="would not pass the gate"):
        lake.fix("AAA", "2024-03-05", high=1)
    with pytest.raises(UsageError, match="no bars finer"):
        lake.build("1h")
    assert (lake.runs()["command"].to_list(), closes(lake)) == (["ingest"], [10, 11, 12])
