"""`liquid()` converts turnover at the rate of its time, and never at a later one."""

import zipfile
from datetime import date

import polars as pl
import pytest

from tests.conftest import shared_folder
from tests.support import daily

JUNE = date(2010, 6, 1)


def liquid(lake, symbol, dollars):
    return lake.features({"x": f"liquid({dollars})"}, symbol).collect()["x"].to_list()


@pytest.mark.parametrize(
    ("symbol", "currency", "parts", "year"),
    [("THYAO.XIST", "TRY", 1, 2010), ("THYAO.XIST", "TRY", 1, 2024), ("VOD.XLON", "GBP", 100, 2007)],
)
def test_the_rate_is_the_central_banks_last_of_the_year_before(lake, symbol, currency, parts, year):
    with zipfile.ZipFile(shared_folder("sources") / "ecb/eurofxref-hist.zip") as archive:
        rates = pl.read_csv(archive.read("eurofxref-hist.csv"), infer_schema=False)
    last = rates.filter(pl.col("Date") < str(year)).sort("Date").row(-1, named=True)
    dollars = 200 * 1000 / parts / float(last[currency]) * float(last["USD"])
    lake.ingest(daily([200] * 25, symbol, date(year, 6, 1)))
    assert liquid(lake, symbol, dollars * 0.99)[-1] and not liquid(lake, symbol, dollars * 1.01)[-1]


@pytest.mark.parametrize(("pair", "before", "after"), [("USD-TRY", 2, 2.1), ("TRY-USD", 1 / 2, 1 / 2.1)])
def test_the_lakes_own_pair_counts_from_the_next_day_and_until_it_goes_stale(lake, pair, before, after):
    lake.ingest(pl.concat([daily([200] * 60, "THYAO.XIST", JUNE), daily([200] * 60, "AAA", JUNE)]))
    lake.ingest(daily([before] * 22 + [after] * 3, pair, JUNE))
    # 200,000 lira are $100,000 at first, then $95,238, and $133,333 at the yearly rate of 1.5.
    assert lake.features("liquid(99000)", "AAA").collect()["liquid(99000)"][19:].all()
    found = liquid(lake, "THYAO.XIST", 99_000)
    assert (found[21:25], found[-1]) == ([True, True, False, False], True)


def test_a_fixed_rate_is_owned_up_to_until_the_pair_is_loaded(lake):
    lake.ingest(daily([0.05] * 25, "ETH-BTC"))
    result = lake.scan_result("liquid()")
    assert result.matched == 1 and "`mdlake add BTC-USDT`" in result.notes[0]
    lake.ingest(daily([1000] * 25, "BTC-USDT", volume=1.0))
    result = lake.scan_result("liquid()")
    assert (result.matched, result.notes) == (0, ())
