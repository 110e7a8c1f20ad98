"""Whole refreshes of the large lake through a provider, with the audit of whole histories."""

import statistics
import tempfile
from datetime import date
from pathlib import Path

import polars as pl

from benchmarks.market import (
    DAYS,
    INSTRUMENTS,
    LAST_STORED,
    SPARE_DAYS,
    cached,
    market,
    night_of,
    scratch_copy,
    stock,
)
from benchmarks.timing import in_fresh_process, peak_gigabytes, report, seconds
from benchmarks.wide.replay import register
from mdlake import Lake
from mdlake.providers import AssetClass, HistoryCost, Page, Provider, Timeframe, bar_schema

SETTINGS = '[routes]\nequity = "generated"\n[refresh]\nfundamentals_days = 0\n'
SYMBOLS = ["SPY", *(f"S{number:04}" for number in range(1, INSTRUMENTS))]
NUMBERS = {symbol: number for number, symbol in enumerate(SYMBOLS)}


def page(rows: pl.DataFrame, actions: pl.DataFrame, first: date, today: date) -> Page:
    return Page(
        rows.select(*bar_schema(Timeframe.D1)), actions.select("date", "kind", "value"), (first, today)
    )


def actions_in(rows: pl.DataFrame) -> pl.DataFrame:
    events = rows.unpivot(["dividend", "split"], index=["symbol", "date"], variable_name="kind")
    return events.filter(pl.col("value") != pl.when(kind="split").then(1).otherwise(0))


class Generated(Provider):
    """It answers from memory, so that a refresh times mdlake alone. A whole history takes it about 2 ms."""

    name = "generated"
    asset_classes = frozenset(AssetClass)
    depth = dict.fromkeys([Timeframe.D1])
    requests_per_second = 1e9
    concurrency = 2
    history_cost = HistoryCost.FREE
    tonight: dict[str, Page]

    @classmethod
    def spell(cls, listing):
        return listing.symbol

    def fetch(self, request):
        if request.start:
            return self.tonight[request.provider_symbol]
        rows = stock(NUMBERS[request.provider_symbol]).filter(pl.col("date") <= request.now.date())
        return page(rows, actions_in(rows), DAYS[0], request.now.date())


def first_load(path: Path) -> None:
    path.mkdir()
    (path / "lake.toml").write_text(SETTINGS, encoding="utf-8")
    lake = Lake.init(path, empty=True, clock=lambda: night_of(LAST_STORED))
    lake.add(SYMBOLS)
    lake.refresh()


def night(path: Path, rows: pl.DataFrame, day: date) -> tuple[float, float, int]:
    from benchmarks.audit import Generated  # the class that the plugin names, also when this is __main__

    events = actions_in(rows)
    by_symbol, first = events.partition_by("symbol", as_dict=True), rows["date"].min()
    Generated.tonight = {
        symbol: page(own.tail(6), by_symbol.get((symbol,), events.clear()), first, day)
        for (symbol,), own in rows.partition_by("symbol", as_dict=True).items()
    }
    lake = Lake(path, clock=lambda: night_of(day))
    took = seconds(lake.refresh)
    assert lake.runs().select("status", "inserted", "updated").row(-1) == ("done", INSTRUMENTS, 0)
    return took, peak_gigabytes(), lake.sql(f"from audits where audited::date = '{day}'").height


def main() -> None:
    recent = market(DAYS[-SPARE_DAYS - 31], DAYS[-1])
    with tempfile.TemporaryDirectory() as folder:
        register(Path(folder), "generated", "benchmarks.audit:Generated")
        with scratch_copy(cached("fetched", first_load)) as path:
            nights = [
                in_fresh_process(
                    night, path, recent.filter(pl.col("date").is_between(DAYS[at - 31], DAYS[at])), DAYS[at]
                )
                for at in range(-SPARE_DAYS, -SPARE_DAYS + 22)
            ]
    times, peaks, audited = zip(*nights, strict=True)
    report("A refresh of 5,000 instruments with the audit, median of 22", statistics.median(times), "s", 5)
    report("  the slowest of them", max(times), "s", 5)
    report("  peak memory", max(peaks), "GB", 2)
    print(f"  whole histories a night: {min(audited)} to {max(audited)}")


if __name__ == "__main__":
    main()
