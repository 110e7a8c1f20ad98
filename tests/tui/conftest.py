import shutil
import webbrowser
from types import SimpleNamespace

import polars as pl
import pytest

from mdlake import Lake
from tests.support import Clock, daily, make_lake, night_of, sessions

DAYS = sessions(120)
SETTINGS = """# My own notes.
[scans]
dear = "close > 100"  # keep an eye on these
cheap = "close < 30"
"""


def candles(closes, symbol, **columns):
    # A bar that repeats all five numbers of the one before would be in doubt.
    rows = daily(closes, symbol, volume=[1000.0 - at % 7 for at in range(len(closes))], **columns)
    return rows.with_columns(open=pl.col("close") - 1, high=pl.col("close") + 1, low=pl.col("close") - 2)


def market():
    """On the last day AAA stays above 100, BBB rises above it and CCC falls below it."""
    split = [2.0 if at == 100 else 1.0 for at in range(120)]
    spoiled = pl.when(date=DAYS[110]).then(None).otherwise("close").alias("close")
    return [
        candles([(110 + at % 10) * (1 + (at < 100)) for at in range(120)], "AAA", split=split),
        candles([99] * 119 + [101], "BBB"),
        candles([103] * 119 + [98], "CCC").filter(~pl.col("date").is_in(DAYS[50:53])),
        candles([20 + at % 3 for at in range(120)], "DDD").with_columns(spoiled),
    ]


@pytest.fixture(scope="session")
def template(tmp_path_factory):
    folder = tmp_path_factory.mktemp("template")
    lake = make_lake(folder / "lake", Clock(night_of(DAYS[-1])), SETTINGS)
    lake.ingest(pl.concat(market(), how="diagonal"), source="mine")
    (folder / "names.csv").write_text("symbol,name\nAAA,Acme Anvils\nBBB,[bold]Big[/] Bakery[/]\n")
    lake.import_fundamentals(folder / "names.csv")
    return lake.path


@pytest.fixture
def lake(template, tmp_path, monkeypatch):
    """No instrument in it has a provider, so that no key can reach one."""
    monkeypatch.chdir(tmp_path)
    return Lake(shutil.copytree(template, tmp_path / "lake"), clock=Clock(night_of(DAYS[-1])))


@pytest.fixture(autouse=True)
def opened(monkeypatch):
    """The addresses that a browser was asked for. No key can start a real one."""
    addresses = []
    browser = SimpleNamespace(open=lambda address: addresses.append(address) or True)
    monkeypatch.setattr(webbrowser, "get", lambda: browser)
    return addresses
