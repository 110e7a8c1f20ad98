import pytest

from tests.fakes.databento import KEY


@pytest.fixture(scope="package", autouse=True)
def databento_key():
    """Also keeps a developer's own key out of the tests."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DATABENTO_API_KEY", KEY)
        yield
