from itertools import count

import pytest

from tests.research.bench import Bench


@pytest.fixture
def bench(tmp_path):
    """Makes a store that holds the given bars."""
    numbers = count()

    def make(rows, timeframe="1d", update=True, **settings):
        made = Bench(tmp_path / str(next(numbers)), timeframe, **settings)
        made.hold(rows, update)
        return made

    return make
