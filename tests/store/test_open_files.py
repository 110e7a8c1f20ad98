"""Windows refuses some uses of a file that is open elsewhere. These tests imitate its refusals."""

from pathlib import Path

import pytest

from mdlake import Lake, StoreError
from tests.support import closes, daily


@pytest.fixture
def refuse(monkeypatch):
    def patch(method, name, times):
        real, refusals = getattr(Path, method), iter(range(times))

        def refusing(path, *arguments, **options):
            if name in path.name and path.exists() and next(refusals, None) is not None:
                raise PermissionError(13, "Access is denied")
            return real(path, *arguments, **options)

        monkeypatch.setattr(Path, method, refusing)
        return refusals

    return patch


@pytest.mark.parametrize("method", ["replace", "read_bytes"])
def test_a_busy_manifest_is_waited_for(lake, refuse, method):
    refusals = refuse(method, "manifest.json", 4)
    lake.ingest(daily([10, 11]))
    assert (closes(lake), list(refusals)) == ([10, 11], [])


def test_a_manifest_that_stays_busy_gives_an_error_and_the_last_commit(lake, refuse):
    lake.ingest(daily([10]))
    refuse("replace", "manifest.json", 10**6)
    with pytest.raises(StoreError, match="Access is denied"):
        lake.ingest(daily([10, 11]))
    assert closes(lake) == [10]


def test_a_file_that_cannot_be_deleted_stops_no_commit_or_backup(lake, refuse, tmp_path):
    lake.backup(tmp_path / "backup")
    refuse("unlink", ".parquet", 10**6)
    lake.ingest(daily([10, 11]))
    lake.backup(tmp_path / "backup")
    assert closes(Lake(tmp_path / "backup")) == [10, 11]
