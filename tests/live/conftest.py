import pytest

from tests.fakes.sockets import LiveBinance


@pytest.fixture
def binance(wire):
    with LiveBinance(wire) as fake:
        yield fake
