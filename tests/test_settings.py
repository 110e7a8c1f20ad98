"""Settings can change at any time: an edited lake equals one that always had the new settings."""

import pytest

from tests.support import daily, make_lake


@pytest.mark.parametrize("scans", ['mine = "close > 0"', ""])
def test_replacing_the_default_scans_leaves_the_lake_working(tmp_path, scans):
    lake, bars = make_lake(tmp_path / "lake"), daily([10, 20, 40, 30, 50] * 6)
    lake.ingest(bars[:28])
    (lake.path / "lake.toml").write_text(f"[scans]\n{scans}\n")
    for count in (29, 30):
        assert lake.ingest(bars[:count]).inserted == 1
    expected = 30.0  # the mean of the first 20 closes
    for close in bars["close"][20:]:
        expected += (close - expected) * 2 / 21
    assert lake.sql("select ema_20 from latest_1d").item() == pytest.approx(expected)
    assert lake.verify().is_empty()
