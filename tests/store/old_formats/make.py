"""Saves a small lake of today's format, and what its views hold. Run it once for each new format."""

import json
import zipfile
from datetime import UTC, date, datetime
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl

from mdlake.store.manifest import FORMAT
from tests.histories import history
from tests.support import daily, intraday, make_lake

SETTINGS = '[features]\nmean = "sma(close, 5)"\nstrength = "rsi(14)"\n[scans]\nup = "close > 0"\n'


def fill(lake, scratch):
    truth = history(1, length=60)
    days = truth.bars["date"].to_list()
    lake.ingest(truth.frame().filter(pl.col("date") != days[20]))
    lake.ingest(daily([50, 51, 52], "THYAO.IS", high=[50.0, 1.0, 52.0]), basis="splits")
    lake.ingest(intraday([10, 11], datetime(2024, 3, 4, 15, tzinfo=UTC), symbol="BTC-USDT"), "5m")
    lake.fix("AAA", days[3], volume=5)
    lake.fix("AAA", days[5], remove="bar")
    lake.add("AAA", universe="mine")
    lake.rename("AAA", "BBB", on=date(2024, 1, 10))
    trades = "".join(f"2024-03-04 10:0{minute}:01,10.5,2\n" for minute in range(4))
    (scratch / "MSFT_ticks.csv").write_text("time,price,size\n" + trades)
    lake.import_files(scratch / "MSFT_ticks.csv")


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        lake = make_lake(Path(folder) / "lake", settings=SETTINGS)
        fill(lake, Path(folder))
        views = {name: lake.sql(f"from {name} order by all") for name in lake.sql("show tables")["name"]}
        held = {name: json.loads(rows.write_json()) for name, rows in views.items() if rows.height}
        manifests = list(lake.path.rglob("manifest.json"))
        listed = "".join(path.read_text() for path in manifests)
        files = [
            lake.path / "lake.toml",
            *manifests,
            *(path for path in lake.path.rglob("data/*") if path.name in listed),
        ]
        with zipfile.ZipFile(
            Path(__file__).parent / f"format-{FORMAT}.zip", "x", zipfile.ZIP_DEFLATED
        ) as archive:
            archive.writestr("views.json", json.dumps(held))
            for path in files:
                archive.write(path, path.relative_to(folder))
