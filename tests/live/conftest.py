import pytest

from tests.fakes.sockets import LiveBinance


@pytest.fixture
def binance():
    with LiveBinance() as fake:
        yield fake
