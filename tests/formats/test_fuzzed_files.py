"""Any file is read or refused."""

import gzip
import io
import json
import zipfile
from datetime import UTC, datetime

import polars as pl
import pytest

from mdlake import MdlakeError
from mdlake.formats.reader import Options, Refusal, read
from tests.formats.support import read_all
from tests.fuzzing import fuzz, mutated
from tests.histories import history
from tests.support import intraday

BARS = history(1, length=6).frame()
MINUTES = intraday([10, 11, 12, 11], datetime(2024, 3, 4, 15, tzinfo=UTC))
CSV = BARS.write_csv().encode()
MS = 1709564400123


def written(write):
    write(buffer := io.BytesIO())
    return buffer.getvalue()


def zipped(buffer):
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr(zipfile.ZipInfo("AAA.csv"), CSV, zipfile.ZIP_DEFLATED)


def sheetless(buffer):
    with zipfile.ZipFile(io.BytesIO(SAMPLES["daily.xlsx"])) as book, zipfile.ZipFile(buffer, "w") as archive:
        for name in book.namelist():
            archive.writestr(name, b"<workbook></workbook>" if name == "xl/workbook.xml" else book.read(name))


SAMPLES = {
    "daily.csv": CSV,
    "european.csv": BARS.write_csv(separator=";", decimal_comma=True, date_format="%d %b %Y").encode(),
    "minutes.csv": MINUTES.write_csv().encode(),
    "rows.json": BARS.write_json().encode(),
    "lines.jsonl": MINUTES.write_ndjson().encode(),
    "BTC_USDT-1m.json": json.dumps([[MS - 123 + 60_000 * n, 10, 12, 9, 11, 5] for n in range(4)]).encode(),
    "BTCUSDT-trades-2024-03-04.csv": "".join(
        f"{n},10.5,2,21,{MS + n},True,True\n" for n in range(4)
    ).encode(),
    "XRP_ETH-trades.json": json.dumps(
        [[MS + n, str(n), None, "sell", 10.5, 2, 21] for n in range(3)]
    ).encode(),
    "daily.parquet": written(BARS.write_parquet),
    "daily.feather": written(BARS.write_ipc),
    "daily.xlsx": written(BARS.write_excel),
    "daily.csv.gz": gzip.compress(CSV, mtime=0),
    "daily.zip": written(zipped),
}


@pytest.mark.parametrize("name", SAMPLES)
def test_any_damage_to_a_sound_file(tmp_path, name):
    def attempt(content):
        (tmp_path / name).write_bytes(content)
        try:
            found = list(read([tmp_path / name], Options()))
        except MdlakeError:
            return "refused"
        assert found, "The file was passed over in silence."
        return "refused" if any(isinstance(each, Refusal) for each in found) else "read"

    assert attempt(SAMPLES[name]) == "read"
    assert fuzz(name, 20, lambda chance: mutated(chance, SAMPLES[name]), attempt)["refused"]


@pytest.mark.parametrize(
    ("name", "content", "reason"),
    [
        ("half.json", SAMPLES["rows.json"].replace(b"open", b"\\ud800"), "half of a character"),
        ("shifted.zip", SAMPLES["daily.zip"][:50] + SAMPLES["daily.zip"][52:], "cannot be unpacked"),
        ("far.feather", written(BARS.with_columns(date=pl.lit(2**30).cast(pl.Date)).write_ipc), "damaged"),
        (
            "count.parquet",
            SAMPLES["daily.parquet"].replace(b",\x15\x0c\x15\x00", b",\x15K\x15\x00"),
            "damaged",
        ),
        ("bare.xlsx", written(sheetless), "no sheet"),
        ("late.feather", written(BARS.with_columns(date=pl.lit(2**23).cast(pl.Date)).write_ipc), "damaged"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_damage_that_libraries_raise_odd_errors_for(tmp_path, name, content, reason):
    (tmp_path / name).write_bytes(content)
    assert reason in read_all(tmp_path / name).refusal
