"""A provider that answers at once with the lake's last few days, so that a refresh times mdlake alone."""

import os
import sys
from pathlib import Path

import polars as pl

from mdlake.providers import AssetClass, Page, Provider, Timeframe, bar_schema

SOURCE = "MDLAKE_BENCHMARK_TONIGHT"


class Replay(Provider):
    name = "replay"
    asset_classes = frozenset(AssetClass)
    depth = dict.fromkeys([Timeframe.D1, Timeframe.M1])
    requests_per_second = 1e9
    concurrency = 2

    def __init__(self, settings):
        super().__init__(settings)
        self.rows = pl.read_parquet(os.environ[SOURCE]).sort("symbol", maintain_order=True)
        counts = self.rows["symbol"].rle().struct.unnest().with_columns(end=pl.col("len").cum_sum())
        self.places = {symbol: (end - length, length) for length, symbol, end in counts.iter_rows()}
        self.timeframe = Timeframe.M1 if "ts" in self.rows else Timeframe.D1
        self.rows = self.rows.select(*bar_schema(self.timeframe)).cast(bar_schema(self.timeframe))

    @classmethod
    def spell(cls, listing):
        return listing.symbol

    def fetch(self, request):
        if request.timeframe is not self.timeframe:
            return Page(pl.DataFrame(schema=bar_schema(request.timeframe)))
        return Page(self.rows.slice(*self.places.get(request.provider_symbol, (0, 0))))


def install(folder: Path, tonight: Path) -> None:
    register(folder, "replay", f"{__name__}:Replay")
    os.environ[SOURCE] = str(tonight)


def register(folder: Path, name: str, target: str) -> None:
    """Make a provider a plugin of this process, and of those that it starts."""
    record = folder / f"{name}-1.dist-info"
    record.mkdir()
    (record / "METADATA").write_text(f"Name: {name}\nVersion: 1\n", encoding="utf-8")
    (record / "entry_points.txt").write_text(f"[mdlake.providers]\n{name} = {target}\n", encoding="utf-8")
    os.environ["PYTHONPATH"] = os.pathsep.join(map(str, [folder, Path(__file__).parents[2]]))
    sys.path.insert(0, str(folder))
