"""Random work on a lake, with mishaps and a reader, against a model.

MDLAKE_TEST_STEPS sets the number of steps, and MDLAKE_TEST_SEED takes seeds with commas between them.
"""

import os
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from mdlake import Lake
from mdlake.providers.registry import NAMES
from tests.fakes.server import Loopback
from tests.lake.edits import mirror  # noqa: F401
from tests.lake.machine import Machine
from tests.lake.mishaps import Disk
from tests.lake.model import read
from tests.support import Clock, make_lake
from tests.sync.conftest import copy, timescale  # noqa: F401
from tests.sync.server import is_installed

STEPS = int(os.environ.get("MDLAKE_TEST_STEPS", "30"))
SEEDS = os.environ.get("MDLAKE_TEST_SEED", "0").split(",")
DECK = """
    refresh refresh refresh import_ fix undo undo edit edit two_writers rename fill compact backup sync
""".split()
OTHER_PROVIDERS = [name for name in NAMES if name not in ("yahoo", "simulated")]


def keep_reading(path, stop):
    reads = 0
    while not stop.wait(0.5):
        reads += bool(read(Lake(path)))
    return reads


@pytest.mark.usefixtures("mirror")
@pytest.mark.parametrize("seed", SEEDS)
def test_the_lake_follows_the_model(seed, tmp_path, yahoo, request):
    chance, clock, stop = random.Random(seed), Clock(), threading.Event()
    database = request.getfixturevalue("copy") if is_installed() else None
    settings = '[feature_history]\ndaily = "all"\n' + (database.settings if database else "")
    steps = [step for _ in range(0, STEPS, len(DECK)) for step in chance.sample(DECK, len(DECK))][:STEPS]
    with Disk(tmp_path / "disk") as disk, Loopback() as nobody, ThreadPoolExecutor(1) as pool:
        servers = dict.fromkeys(OTHER_PROVIDERS, nobody) | {"yahoo": yahoo, "mirror": yahoo}
        lake = make_lake(disk.path / "lake", clock, settings, **servers)
        machine = Machine(chance, lake, clock, yahoo, disk, tmp_path, database, STEPS)
        reader = pool.submit(keep_reading, lake.path, stop)
        try:
            for number, step in enumerate([*steps, "refresh"]):
                machine.mishap = chance.choice([None] * 4 + ["kill", "full disk" if disk.mounted else None])
                print(number, step, machine.mishap or "")
                getattr(machine, step)()
                machine.model.check(read(lake))
                assert not reader.done(), reader.result()
        finally:
            stop.set()
        print(f"{len(steps)} steps, {dict(machine.tally)}, {reader.result()} concurrent reads")
        assert lake.verify().is_empty()
        assert nobody.requests == []
