"""What `mdlake` exports, what the front ends may import, and what a command loads."""

import inspect
import pkgutil
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import mdlake
from mdlake import Lake
from tests.support import daily, make_lake


def loaded_by(code, *arguments):
    script = f"import atexit, sys; atexit.register(lambda: print(*sys.modules)); {code}"
    done = subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, text=True)
    assert "Traceback" not in done.stderr and "Error" not in done.stderr, done.stderr
    return set(done.stdout.splitlines()[-1].split())


def test_every_type_that_a_lake_method_returns_is_exported():
    methods = [each for name, each in inspect.getmembers(Lake, callable) if name[0] != "_"]
    returned = " ".join(str(inspect.signature(each).return_annotation) for each in methods)
    ours = set(re.findall(r"(?<![\w.])[A-Z]\w+", returned)) - {"None", "Path", "Counter"}
    assert {"Report", "Status", "ScanResult", "Study", "Explanation"} < ours <= set(mdlake.__all__)
    assert all(getattr(mdlake, name).__name__ == name for name in mdlake.__all__)
    assert set(mdlake.__all__) <= set(dir(mdlake))


def test_results_are_instances_of_the_exported_types(lake):
    assert isinstance(lake.ingest(daily([10, 11, 12])), mdlake.Report)
    assert isinstance(lake.status(), mdlake.Status)
    assert isinstance(lake.scan_result("close > 0"), mdlake.ScanResult)
    assert isinstance(lake.explain("close > 0", "AAA"), mdlake.Explanation)


def test_the_exported_types_load_on_first_use():
    assert "polars" not in loaded_by("import mdlake")


@pytest.mark.parametrize(
    ("command", "unwanted"),
    [
        (["status"], "numpy duckdb mdlake.research"),
        (["scan", "close > 0"], "duckdb mdlake.ingest mdlake.studies"),
        (["sql", "select 1"], "mdlake.ingest mdlake.research"),
    ],
)
def test_a_command_loads_only_what_it_needs(tmp_path, command, unwanted):
    lake = make_lake(tmp_path / "lake")
    lake.ingest(daily([10, 11, 12]))
    loaded = loaded_by("from mdlake.cli import main; main()", "--lake", lake.path, *command)
    never = "rich httpx pandas textual mdlake.pipeline mdlake.repair mdlake.imports mdlake.sync"
    assert loaded & {*unwanted.split(), *never.split()} == set()


def test_the_front_ends_contract_names_every_private_package():
    project = tomllib.loads((Path(mdlake.__file__).parents[1] / "pyproject.toml").read_text())
    contracts = project["tool"]["importlinter"]["contracts"]
    [contract] = [each for each in contracts if "mdlake.cli" in each.get("source_modules", [])]
    packages = {each.name for each in pkgutil.iter_modules(mdlake.__path__)}
    private = packages - {"__main__", "cli", "tui", "lake", "render", "events", "model"}
    assert set(contract["forbidden_modules"]) == {f"mdlake.{name}" for name in private}
