import pytest

from tests.files.support import read_all


@pytest.fixture
def save(tmp_path):
    def write(content, name="ACME.csv"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture
def read_text(save):
    return lambda content, name="ACME.csv", **options: read_all(save(content, name), **options)
