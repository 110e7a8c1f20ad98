"""Binance's bulk files on loopback, beside its API and made of the same candles."""

import hashlib
import io
import re
import zipfile
from datetime import UTC, datetime, timedelta

from tests.fakes.exchanges import FakeBinance

FILE = re.compile(
    r"/data/(spot|futures/um)/(monthly|daily)/klines/(\w+)/(\w+)/(\3-\4-([\d-]+)\.zip)(\.CHECKSUM)?"
)
MICROSECONDS_FROM = datetime(2025, 1, 1, tzinfo=UTC)


class FakeArchive(FakeBinance):
    """A day's file comes out a day after it ends, and a month's four days after."""

    def __init__(self):
        super().__init__()
        self.files = {}  # by name: bytes to send instead, or None for no file
        self.left_out = set()  # days that the monthly files lack

    @property
    def downloads(self):
        return [found[5] for path, _ in self.requests if (found := FILE.fullmatch(path)) and not found[7]]

    def answer(self, path, query):
        if not (found := FILE.fullmatch(path)):
            return super().answer(path, query)
        _, period, pair, timeframe, name, label, checksum = found.groups()
        packed = self.files[name] if name in self.files else self._file(period, pair, timeframe, label)
        if packed is None:
            return 404, "<Error><Code>NoSuchKey</Code></Error>", {}
        return 200, f"{hashlib.sha256(packed).hexdigest()}  {name}\n" if checksum else packed, {}

    def _file(self, period, pair, timeframe, label):
        monthly = period == "monthly"
        start = datetime.fromisoformat(f"{label}-01" if monthly else label).replace(tzinfo=UTC)
        end = (start + timedelta(days=32)).replace(day=1) if monthly else start + timedelta(days=1)
        if self.now and self.now < end + timedelta(days=4 if monthly else 1):
            return None
        rows = self._between(pair, timeframe, start.timestamp() * 1000, end.timestamp() * 1000 - 1)
        if monthly:
            rows = [
                row for row in rows if datetime.fromtimestamp(row[0] / 1000, UTC).date() not in self.left_out
            ]
        unit = 1000 if start >= MICROSECONDS_FROM else 1
        lines = [",".join(map(str, [row[0] * unit, *row[1:]])) + "\n" for row in rows]
        return zipped("".join(lines)) if rows else None


def zipped(content):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        # A fixed date, so that a file and its checksum agree whenever each is made.
        archive.writestr(zipfile.ZipInfo("candles.csv"), content, zipfile.ZIP_DEFLATED)
    return packed.getvalue()
