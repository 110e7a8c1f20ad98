"""Decay that leaves a tick file's size and time alone is found, and never gets a fresh checksum."""

import os
from datetime import date

import pytest

from mdlake import StoreError
from mdlake.events import Notice
from mdlake.store.tables.ticks import TICKS
from tests.support import night_of


@pytest.fixture
def decayed(tape):
    for number in (1, 2):
        tape.store.append(tape.trades((number, number, 10)))
    snapshot = tape.store.snapshot()
    part = next(part for part in snapshot.parts(TICKS) if part.rows)
    path = snapshot.path(part)
    content = bytearray(path.read_bytes())
    content[len(content) // 10] ^= 1
    path.write_bytes(content)
    os.utime(path, ns=(part.written, part.written))
    return part


def test_a_compaction_does_not_rewrite_it(tape, decayed):
    with pytest.raises(StoreError, match=decayed.file):
        tape.lake.compact()


def test_a_refresh_names_it_and_goes_on(tape, decayed, yahoo):
    sections = (f'[providers.{name}]\nurl = "{yahoo.url}"\n' for name in ("yahoo", "binance"))
    (tape.lake.path / "lake.toml").write_text("".join(sections), encoding="utf-8")
    days = (date(2026, 11, day) for day in range(1, 31))
    [its_night] = (day for day in days if (day.toordinal() - decayed.checksum) % 30 == 0)
    tape.clock.now, notices = night_of(its_night), []
    tape.lake.events.subscribe(Notice, lambda notice: notices.append(notice.message))
    tape.lake.remove(tape.symbol)  # so that there is nothing to fetch
    assert tape.lake.refresh().status == "done"
    assert any(decayed.file in each for each in notices)
    with pytest.raises(StoreError, match=decayed.file):
        tape.lake.ticks()
