import compileall
import pkgutil
import subprocess
import sys
from pathlib import Path

SUPPORT = {"__main__", "market", "timing"}
NAMES = [
    module.name for module in pkgutil.iter_modules([str(Path(__file__).parent)]) if module.name not in SUPPORT
]

if sys.argv[1:] and sys.argv[1] not in NAMES:
    sys.exit(f"There is no benchmark {sys.argv[1]!r}. They are {', '.join(NAMES)}.")
# An installed package has its bytecode. A checkout has none where Python is told not to write it.
compileall.compile_dir(Path(__file__).parents[1] / "mdlake", quiet=1)
failed = False
for name in sys.argv[1:2] or NAMES:
    print(f"\n== {name}", flush=True)
    failed |= bool(subprocess.call([sys.executable, "-m", f"benchmarks.{name}", *sys.argv[2:]]))
sys.exit(failed)
