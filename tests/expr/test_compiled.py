"""Kernels are kept on disk where that is possible, and work where it is not."""

import os
import subprocess
import sys

SCRIPT = """
import sys
from mdlake.expr.kernels.compiled import kernel

sys.stderr.isatty = lambda: True

def double(x):
    return 2 * x

double.__module__ = "mdlake.example"
sys.modules["mdlake.example"] = sys.modules[__name__]
doubled = kernel(double)
assert "numba" not in sys.modules
print(doubled(21))
"""


def test_an_install_that_cannot_be_written_to_compiles_once_for_the_user(tmp_path):
    (tmp_path / "example.py").write_text(SCRIPT)
    (tmp_path / "__pycache__").touch()  # a file, so that not even root can write inside it

    def compiles(home):
        settings = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
        settings |= {"HOME": str(home), "XDG_CACHE_HOME": str(home)}
        command = [sys.executable, tmp_path / "example.py"]
        done = subprocess.run(command, env=settings, capture_output=True, text=True, timeout=120)
        assert done.stdout == "42\n", done.stderr
        return "Compiling" in done.stderr

    assert [compiles(tmp_path / "home") for _ in range(2)] == [True, False]
    assert compiles(tmp_path / "__pycache__")
