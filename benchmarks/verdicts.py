"""How often a study rates a random signal favourable or unfavourable, on the 505 real stocks."""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.timing import report
from mdlake import Lake
from tests.studies.signals import FAMILIES, EveryTrade

SIGNALS = 1_000
STOCKS = Path(__file__).resolve().parents[2] / "shared/data/universe/sp500_2013_2018"


def main() -> None:
    folder = Path(sys.argv[1]) if sys.argv[1:] else STOCKS
    if not folder.is_dir():
        print(f"Skipped: there is no folder {folder}.")
        return
    with TemporaryDirectory() as scratch:
        lake = Lake.init(scratch, empty=True)
        lake.import_files(folder)
        for horizons in ((1, 5, 10, 20), (5,)):
            every = EveryTrade(lake, horizons)
            for family in FAMILIES:
                ratings = [every.rating(family, seed) for seed in range(SIGNALS)]
                share = sum(each in ("favourable", "unfavourable", "mixed") for each in ratings) / SIGNALS
                report(f"False verdicts, {family.__name__}, horizons {horizons}", 100 * share, "%", 7)


if __name__ == "__main__":
    main()
