"""Each peer's own virtual environment, kept in the temporary folder between runs."""

import os
import subprocess
import tempfile
import venv
from functools import cache
from pathlib import Path

REQUIREMENTS = {
    "alphalens": ["alphalens-reloaded==0.5.*", "pyarrow"],
    "arcticdb": ["arcticdb==6.28.2", "TA-Lib==0.8.2", "pyarrow"],
    "edgartools": ["edgartools==5.62.1"],
    "qlib": ["pyqlib==0.9.7", "pyarrow"],
    "vectorbt": ["vectorbt==1.2.*", "TA-Lib==0.8.2", "pyarrow"],
    "yfinance": ["yfinance==1.9.*", "pyarrow"],
}


@cache
def python_of(peer: str) -> Path | None:
    """Installs the peer if need be. None if that fails."""
    home = Path(tempfile.gettempdir()) / "mdlake-benchmarks" / "peers" / peer
    python, record = home / ("Scripts" if os.name == "nt" else "bin") / "python", home / "installed.txt"
    wanted = " ".join(REQUIREMENTS[peer])
    if not record.exists() or record.read_text() != wanted:
        print(f"Installing {wanted} into {home}", flush=True)
        venv.create(home, with_pip=True, symlinks=os.name != "nt")
        pip = [python, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", *REQUIREMENTS[peer]]
        if (ended := subprocess.run(pip, capture_output=True, text=True, check=False)).returncode:
            print(ended.stderr[-1_000:], flush=True)
            return None
        record.write_text(wanted)
    return python
