from tests.formats.conftest import lake, new_lake, read_text, save  # noqa: F401
