"""The stocks of `left-wrong-by-0.2.zip`, and how version 0.2 came to store them.

To make that lake again, run this module with version 0.2 of the `mdlake` package first on the path.
"""

import zipfile
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.fakes.yahoo import FakeYahoo
from tests.support import Desk, actions, daily, sessions

ARCHIVE = Path(__file__).parent / "left-wrong-by-0.2.zip"
DAYS = sessions(130)
WALK = [100.0 + (day * 7) % 11 for day in range(130)]
NIGHTS = [59, 60, 70, 80, 100, 101]


def stock(closes=WALK, split=None, dividend=None, **options):
    """Describe a reply. `split` and `dividend` are each a day's number and a value."""
    events = [
        (DAYS[event[0]], kind, event[1])
        for kind, event in (("dividend", dividend), ("split", split))
        if event
    ]
    return closes, actions(*events), options


def stepping(day, ratio):
    return [close / (ratio if at >= day else 1) for at, close in enumerate(WALK)]


QUARTERED = [close / 4 for close in WALK]
# For each symbol: the truth, the wrong reply, and the nights on which Yahoo gave that.
STOCKS = {
    "UNLISTED": (stock(stepping(60, 2), (60, 2)), stock(stepping(60, 2)), range(101)),
    "SCALED": (stock(stepping(40, 4), (40, 4), (20, 2)), stock(QUARTERED, dividend=(20, 0.5)), range(101)),
    "FIXED": (stock(stepping(40, 4), (40, 4), (20, 2)), stock(QUARTERED, dividend=(20, 0.5)), range(101)),
    "EARLY": (
        stock(stepping(59, 2), (59, 2), (20, 1)),
        stock(stepping(59, 2), (59, 2), (20, 1), scaled=True),
        [59],
    ),
    "PHANTOM": (stock(), stock(split=(20, 2), scaled=True), [59]),
    "SMALL": (stock(dividend=(20, 1)), stock(dividend=(20, 0.01)), [59]),
    "LOST": (stock(dividend=(50, 1)), stock(), [80]),
    "BAR": (stock(), stock([*WALK[:10], 111, *WALK[11:]]), [59]),
    # Yahoo has yet to list this one's split.
    "STILL": (stock(stepping(82, 2)), None, []),
}


def serve(desk, night):
    for symbol, (truth, wrong, nights) in STOCKS.items():
        closes, events, options = wrong if night in nights else truth
        desk.yahoo.serve(symbol, daily(closes, symbol), events, **options)


if __name__ == "__main__":
    with TemporaryDirectory() as folder, FakeYahoo() as yahoo:
        desk = Desk(Path(folder), yahoo, "[features]\n[scans]\n[refresh]\nfundamentals_days = 0")
        desk.lake.add(list(STOCKS))
        for night in NIGHTS:
            serve(desk, night)
            desk.refresh(DAYS[night])
            if night == NIGHTS[0]:
                desk.lake.fix("FIXED", DAYS[40], split=4)
        manifests = list(Path(folder).rglob("manifest.json"))
        listed = "".join(path.read_text() for path in manifests)
        with zipfile.ZipFile(ARCHIVE, "w", zipfile.ZIP_DEFLATED) as archive:
            for path in (*manifests, *(each for each in Path(folder).rglob("data/*") if each.name in listed)):
                archive.write(path, path.relative_to(folder))
