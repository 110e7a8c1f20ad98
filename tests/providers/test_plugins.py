"""The manual's provider, laid out as an installer leaves a package."""

import re
import sys
import tomllib
from pathlib import Path

import pytest

from mdlake import UsageError
from mdlake.providers import registry
from tests.fakes.server import Loopback
from tests.support import Clock, closes, column, daily, make_lake, night_of, sessions

MANUAL = (Path(__file__).parents[2] / "docs/providers.md").read_text(encoding="utf-8")
BLOCKS = dict(
    re.findall(r"```(python|toml)\n(.*?)```", MANUAL.partition("## Write your own provider")[2], re.S)
)


class Acme(Loopback):
    def answer(self, path, query):
        if (path, query["symbol"]) != ("/daily.csv", "AAA"):
            return super().answer(path, query)
        return 200, daily([10, 11, 12]).write_csv(), {}


@pytest.fixture
def install(tmp_path, monkeypatch):
    def install(code):
        project = tomllib.loads(BLOCKS["toml"])["project"]
        info = tmp_path / "site" / "acme_provider-1.0.dist-info"
        info.mkdir(parents=True)
        (info / "METADATA").write_text(f"Name: {project['name']}\nVersion: {project['version']}\n")
        [(group, entries)] = project["entry-points"].items()
        (info / "entry_points.txt").write_text(f"[{group}]\nacme = {entries['acme']}\n")
        (info.parent / "acme_provider.py").write_text(code)
        monkeypatch.syspath_prepend(info.parent)

    yield install
    sys.modules.pop("acme_provider", None)
    registry.load.cache_clear()


def test_the_manuals_provider_feeds_a_lake(tmp_path, install):
    install(BLOCKS["python"])
    with Acme() as server:
        lake = make_lake(tmp_path / "lake", Clock(night_of(sessions(3)[-1])), acme=server)
        lake.add(["AAA", "BBB"], provider="acme")
        assert lake.refresh().failures.select("symbol", "cause").rows() == [("BBB", "unknown symbol")]
        assert lake.refresh("AAA").unchanged == 3
    assert closes(lake) == [10, 11, 12]
    with pytest.raises(UsageError, match="Did you mean 'acme'"):
        lake.add("CCC", provider="acne")


@pytest.mark.parametrize(("declared", "symbols"), [(False, ["AAA", "BBB"]), (True, ["BBB"])])
def test_a_provider_says_whether_old_days_keep_their_ticker(lake, install, declared, symbols):
    install(BLOCKS["python"].replace("concurrency = 2", f"concurrency = 2; newest_ticker_only = {declared}"))
    lake.add("AAA", provider="acme")
    lake.rename("AAA", "BBB", on="2024-01-10")
    assert column(lake, "select provider_symbol from provider_symbols order by all") == symbols


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("import polars", "import solars", "cannot be loaded: ModuleNotFoundError"),
        ("Acme(Provider)", "Acme", "is not a subclass"),
        ("def fetch", "def get", "does not define fetch"),
        ("concurrency", "threads", "does not define concurrency"),
        ('name = "acme"', 'name = "yahoo"', "calls itself 'yahoo'"),
    ],
)
def test_a_broken_provider_is_named_and_harms_no_other(lake, install, old, new, said):
    install(BLOCKS["python"].replace(old, new))
    with pytest.raises(UsageError, match=f"{said}.*acme-provider"):
        lake.add("AAA", provider="acme")
    assert lake.add("AAA", provider="simulated").height == 1
