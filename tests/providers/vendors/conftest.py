from contextlib import ExitStack, closing

import pytest

from tests.providers.asking import connect
from tests.providers.vendors.support import FAKES, NOW


@pytest.fixture
def start():
    """Start a vendor's fake, and return it with a provider that can reach only it."""

    def start(name, now=NOW, **settings):
        server = stack.enter_context(FAKES[name](now))
        return server, stack.enter_context(closing(connect(name, server, **settings)))

    with ExitStack() as stack:
        yield start
