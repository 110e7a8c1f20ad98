"""The justfile and run.py, in a copy whose `.venv` holds only programs that print their arguments."""

import hashlib
import json
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
AWKWARD = 'close > 5 and "it\'s" $HOME %PATH%'


@pytest.mark.skipif(sys.platform == "win32", reason="the stand-ins are scripts")
@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["sql", AWKWARD], ["mdlake", "sql", AWKWARD]),
        (["mdlake", "scan", AWKWARD], ["mdlake", "scan", AWKWARD]),
        (
            ["test", "-k", "a or b"],
            ["pytest", "--numprocesses", "auto", "--dist", "worksteal", "-k", "a or b"],
        ),
    ],
)
def test_just_passes_on_arguments_and_the_exit_code(tmp_path, words, expected):
    for name in ("justfile", "run.py"):
        shutil.copy(ROOT / name, tmp_path)
    for name in ("pyproject.toml", "constraints.txt"):
        (tmp_path / name).touch()
    program = tmp_path / ".venv/bin" / expected[0]
    program.parent.mkdir(parents=True)
    program.write_text(f"#!{sys.executable}\nimport json, sys; print(json.dumps(sys.argv[1:])); sys.exit(3)")
    program.chmod(0o755)
    (tmp_path / ".venv/installed.txt").write_text(hashlib.sha256(bytes(tmp_path)).hexdigest() + "[dev]")

    just = shutil.which("just", path=sysconfig.get_path("scripts"))
    ended = subprocess.run([just, *words], cwd=tmp_path, capture_output=True, text=True)
    assert (json.loads(ended.stdout), ended.returncode) == (expected[1:], 3)
