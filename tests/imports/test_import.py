"""Files into a real lake."""

import subprocess
import sys
from datetime import UTC, date, datetime

import polars as pl
import pytest

from mdlake.formats import sources
from tests.formats.test_as_saved import PLAIN

ALPHA_VANTAGE = "as_traded/alpha_vantage/daily_adjusted_AAPL.csv"


def closes(lake, adjusted=False):
    return lake.bars("AAPL", adjusted=adjusted).select("date", "close").collect()


def typical_difference(ours, theirs):
    both = ours.join(theirs, "date")
    assert both.height > 600
    return (both["close"] / both["close_right"] - 1).abs().quantile(0.9)


@pytest.mark.parametrize(
    "name, tolerance",
    [
        ("as_traded/quandl_wiki/WIKI-AAPL.csv", 1e-3),
        ("as_traded/tiingo/AAPL_2017_2022.csv", 1e-4),
        ("as_traded/lean/daily/aapl.zip", 5e-3),
        ("yahoo/classic/yahoofinance-AAPL-20040819-20180120.csv", 1e-4),
        ("exports/nasdaq_com/AAPL_HistoricalQuotes.csv", 1e-4),
    ],
)
def test_vendors_agree_on_aapl_once_their_basis_is_undone(lake, data, tmp_path, name, tolerance):
    """The oracle is Alpha Vantage's as-traded closes, read without the product."""
    oracle = pl.read_csv(data / ALPHA_VANTAGE, infer_schema_length=None)
    oracle = oracle.with_columns(date=pl.col("timestamp").str.to_date("%m/%d/%y"))
    oracle.select("date", dividend="dividend_amount", split="split_coefficient").write_csv(
        tmp_path / "AAPL.csv"
    )
    assert lake.import_files([data / name, tmp_path / "AAPL.csv"]).exit_code == 0
    assert typical_difference(closes(lake), oracle.select("date", "close")) < tolerance
    on_the_eve = closes(lake).filter(date=date(2014, 6, 6))["close"].to_list()
    assert on_the_eve in ([], [pytest.approx(645.57, abs=0.1)])


def test_a_fully_adjusted_file_is_not_adjusted_twice(lake, data, tmp_path):
    stooq = pl.read_csv(data / "exports/stooq/aapl_us_d.csv", try_parse_dates=True, infer_schema_length=None)
    stooq = stooq.filter(pl.col("Date").is_between(date(2000, 1, 1), date(2021, 12, 9)))
    stooq.write_csv(tmp_path / "aapl_us_d.csv")
    lake.import_files(tmp_path / "aapl_us_d.csv")
    pl.read_csv(data / ALPHA_VANTAGE, infer_schema=False).select(
        "timestamp", "dividend_amount", "split_coefficient"
    ).write_csv(tmp_path / "AAPL.csv")
    assert lake.import_files(tmp_path / "AAPL.csv").report.new_actions == 42
    assert typical_difference(closes(lake, adjusted=True), stooq.select(date="Date", close="Close")) < 1e-9


@pytest.mark.parametrize(
    "name",
    [ALPHA_VANTAGE, "yahoo/non_us/AKBNK.IS.csv", "yahoo/clean/CALM*", "exports/cryptodatadownload/*_d.csv"],
)
def test_importing_twice_changes_nothing(lake, data, name):
    first = lake.import_files(data / name).report
    before = lake.sql("from bars_1d order by date")
    again = lake.import_files(data / name).report
    assert (again.inserted, again.updated, again.new_actions, again.unchanged) == (0, 0, 0, first.inserted)
    assert lake.sql("from bars_1d order by date").equals(before)


def test_the_gate_catches_the_broken_file(lake, data):
    report = lake.import_files(data / "exports/broken", symbol="GOOG").report
    assert report.received == 1258
    assert report.quarantined >= 560
    assert report.alerts["kind"].to_list() == ["DATA_QUALITY_ALERT"]


def test_years_of_one_symbol_claim_nothing_about_the_year_between(lake, data):
    lake.import_files(data / "as_traded/quandl_wiki/WIKI-AIG*")
    assert lake.sql("from action_coverage where date '2010-06-01' between first and last").is_empty()
    assert lake.sql("select kind, value from actions where date = '2009-07-01'").rows() == [("split", 0.05)]


def test_a_bad_file_or_symbol_costs_no_other(lake, save, tmp_path):
    save(PLAIN, "in/GOOD.csv")
    save(PLAIN.replace("1240", "?"), "in/BAD.csv")
    row = ",2024-01-12,1,1,1,1\n"
    save(f"symbol,date,open,high,low,close\nFINE{row}<b>{row}", "in/long.csv")
    imported = lake.import_files(tmp_path / "in")
    assert imported.exit_code == 3
    assert set(imported.report.failures["symbol"]) == {str(tmp_path / "in" / "BAD.csv"), "<B>"}
    assert set(lake.bars().collect()["symbol"]) == {"GOOD", "FINE"}


def test_wall_clock_times_are_the_exchanges(lake, save):
    times = ["03-11 09:30", "03-11 09:35", "03-14 09:30", "03-14 09:35"]
    lake.import_files(save("time,open,high,low,close\n" + "".join(f"2022-{t},1,1,1,1\n" for t in times)))
    opens = lake.bars("ACME", "5m").collect()["ts"].gather([0, 2]).to_list()
    assert opens == [datetime(2022, 3, 11, 14, 30, tzinfo=UTC), datetime(2022, 3, 14, 13, 30, tzinfo=UTC)]


@pytest.mark.parametrize(
    "name, basis", [(ALPHA_VANTAGE, None), ("yahoo/clean/CALM-1d-no-bad-divs.csv", "total")]
)
def test_chunks_give_what_the_whole_file_gives(new_lake, data, monkeypatch, name, basis):
    whole, chunked = new_lake("whole"), new_lake("chunked")
    whole.import_files(data / name, basis=basis)
    monkeypatch.setattr(sources, "CHUNK_BYTES", (data / name).stat().st_size // 3)
    monkeypatch.setattr(sources, "CHUNK_ROWS", 100)
    chunked.import_files(data / name, basis=basis)
    for query in [
        "select close from adjusted_1d order by date",
        "select value from actions order by date, kind",
    ]:
        assert chunked.sql(query).to_series().to_list() == pytest.approx(
            whole.sql(query).to_series().to_list()
        )


def test_identifiers_reach_no_path(lake, save):
    symbols = ["CON", "PRN", "BTC/USDT", "BTC/USDT:USDT", "^VIX", "EURUSD=X", "BRK.B"]
    rows = "".join(f"{symbol},2024-01-12,{n},{n},{n},{n}\n" for n, symbol in enumerate(symbols, 1))
    assert lake.import_files(save("symbol,date,open,high,low,close\n" + rows)).exit_code == 0
    stored = lake.sql("select symbol from bars_1d order by close")["symbol"].to_list()
    assert stored == ["CON", "PRN", "BTC-USDT", "BTC-USDT.PERP", "VIX", "EUR-USD", "BRK.B"]


def test_a_dry_run_writes_nothing(lake, save):
    imported = lake.import_files(save(PLAIN), dry_run=True)
    assert imported.readings[0].preview["close"].to_list() == [1234.5, 1210]
    assert lake.runs().is_empty()


def test_ingesting_a_frame_loads_no_file_reader(lake):
    script = (
        "import sys, mdlake, polars as pl\n"
        "bar = pl.DataFrame({'symbol': 'BTC-USD', 'date': '2024-01-12', 'close': 4.5})\n"
        "print(mdlake.Lake(sys.argv[1]).ingest(bar).inserted, *sys.modules)"
    )
    inserted, *loaded = subprocess.check_output([sys.executable, "-c", script, lake.path], text=True).split()
    assert inserted == "1"
    readers = {f"mdlake.formats.{name}" for name in ("sources", "tables", "notation", "numbers", "dates")}
    assert not readers & set(loaded)
