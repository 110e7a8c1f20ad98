import csv
import json
import zipfile
from datetime import date

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from mdlake.formats.lists import read_symbols
from mdlake.model.errors import MdlakeError, UsageError
from tests.imports.test_import import ALPHA_VANTAGE

FORMATS = ["csv", "tsv", "parquet", "json", "jsonl", "xlsx"]
IDENTIFIERS = ["NA", "NULL", "NAN", "TRUE", "ON", "0700", "000001", "1E3"]
FORMULAS = ["=1+1", "+SUM(A1)", "-2+3", "@A1", "\t=1", "{=A1}", "https://example.com"]
# Adjusted for the 21-for-20 split, which is too small to see, and for the dividend.
ADJUSTED = """Date,Open,High,Low,Close,Volume,Dividends,Stock Splits
2024-01-08,50,51,49,50,1050,0,0
2024-01-09,50,51,49,50.5,1000,0,1.05
2024-01-10,50,51,49,49.5,1000,0.5,0
2024-01-11,50,51,49,50,1000,0,2
2024-01-12,50,51,49,50,1000,0,0
"""


def contents(lake, timeframe="1d"):
    bars = lake.sql(f"select * exclude (instrument_id, run) from bars_{timeframe} order by all")
    return bars, lake.sql("select symbol, date, kind, value from actions order by all")


def assert_same(ours, theirs):
    for one, other in zip(ours, theirs, strict=True):
        assert_frame_equal(one, other, rel_tol=1e-12)


@pytest.fixture
def mixed(lake, data, save):
    """Every basis, one symbol with two of them, and actions on a day with no bar."""
    save(ADJUSTED, "in/TOTAL.csv")
    save("date,open,high,low,close,volume\n2024-01-16,50,51,49,50,\n", "in/TOTAL_more.csv")
    save("symbol,date,kind,value\nTOTAL,2024-01-15,dividend,0.25\nTOTAL,2024-01-13,factor,0.98\n", "in/x.csv")
    save("date,open,high,low,close,split\n2024-01-08,8,8,8,8,1\n2024-01-09,4,4,4,4,2\n", "in/RAW.csv")
    folder = save("", "in/.keep").parent
    assert (
        lake.import_files([folder, data / "yahoo/bad_and_fixed/4063-T-1d-bad-div-fixed.csv"]).exit_code == 0
    )
    return lake


@pytest.mark.parametrize("suffix", FORMATS)
def test_export_and_import_give_the_same_bars_and_actions(mixed, new_lake, tmp_path, suffix):
    mixed.export("bars", tmp_path / f"out.{suffix}")
    copy = new_lake("copy")
    assert copy.import_files(tmp_path / f"out.{suffix}").exit_code == 0
    assert set(contents(copy)[0]["basis"]) == {"traded", "splits", "total", "unknown"}
    assert_same(contents(copy), contents(mixed))


def test_importing_an_export_into_its_own_lake_changes_nothing(mixed, tmp_path):
    mixed.export("bars", tmp_path / "out.csv")
    report = mixed.import_files(tmp_path / "out.csv").report
    assert (report.inserted, report.updated, report.quarantined, report.new_actions) == (0, 0, 0, 0)


def test_a_range_of_days_comes_back_at_its_prices(mixed, new_lake, tmp_path):
    mixed.export("bars", tmp_path / "out.csv", symbols="TOTAL", end="2024-01-10")
    copy = new_lake("copy")
    copy.import_files(tmp_path / "out.csv")
    expected = mixed.bars("TOTAL", end="2024-01-10", adjusted=False).collect()["close"].to_list()
    assert contents(copy)[0]["close"].to_list() == pytest.approx(expected)


@pytest.mark.parametrize("suffix", ["csv", "parquet", "xlsx"])
def test_intraday_bars_and_their_split(lake, new_lake, data, save, tmp_path, suffix):
    lake.import_files([data / "intraday/lean/minute/aapl", save("date,split\n2014-06-09,7\n", "AAPL.csv")])
    assert (
        lake.export("bars", tmp_path / f"out.{suffix}", timeframe="1m")
        == lake.bars("AAPL", "1m").collect().height
    )
    copy = new_lake("copy")
    copy.import_files(tmp_path / f"out.{suffix}")
    assert_same(contents(copy, "1m"), contents(lake, "1m"))


def test_an_adjusted_export_is_never_taken_as_traded(lake, new_lake, data, tmp_path):
    lake.import_files(data / ALPHA_VANTAGE)
    lake.export("bars", tmp_path / "out.csv", adjusted=True)
    lake.export(lake.sql("from actions"), tmp_path / "actions.csv")
    copy = new_lake("copy")
    assert copy.import_files(tmp_path / "out.csv", basis="traded").exit_code == 1
    copy.import_files(tmp_path / "out.csv")
    assert set(contents(copy)[0]["basis"]) == {"total"}
    copy.import_files(tmp_path / "actions.csv")
    assert contents(copy)[0].filter(date=date(2014, 6, 6))["close"].item() == pytest.approx(645.57)


@pytest.mark.parametrize("suffix", ["csv", "parquet", "json", "xlsx"])
def test_identifiers_stay_strings(lake, new_lake, save, tmp_path, suffix):
    rows = "".join(f"{symbol},2024-01-12,{n},{n},{n},{n}\n" for n, symbol in enumerate(IDENTIFIERS, 1))
    lake.import_files(save("symbol,date,open,high,low,close\n" + rows), market="US")
    assert lake.bars().collect().sort("close")["symbol"].to_list() == IDENTIFIERS
    lake.export("bars", tmp_path / f"out.{suffix}")
    copy = new_lake("copy")
    copy.import_files(tmp_path / f"out.{suffix}")
    assert copy.sql("select symbol from bars_1d order by close")["symbol"].to_list() == IDENTIFIERS
    assert sorted(read_symbols(tmp_path / f"out.{suffix}")) == sorted(IDENTIFIERS)


def test_csv_text_is_neither_formula_nor_number(lake, tmp_path):
    frame = pl.DataFrame({"=name": ["=1+1", "-2+3", "@A1", "0700", "TRUE", "1E3", "MAR1", "AAPL"], "n": -1.5})
    lake.export(frame, tmp_path / "out.csv")
    rows = list(csv.reader((tmp_path / "out.csv").read_text(encoding="utf-8").splitlines()))
    guarded = ["'=name", "'=1+1", "'-2+3", "'@A1", '="0700"', '="TRUE"', '="1E3"', '="MAR1"', "AAPL"]
    assert ([row[0] for row in rows], rows[1][1]) == (guarded, "-1.5")
    lake.export(frame, tmp_path / "out.csv", plain=True)
    assert pl.read_csv(tmp_path / "out.csv").equals(frame)


def test_a_workbook_holds_text_as_text(lake, tmp_path):
    lake.export(pl.DataFrame({"text": FORMULAS + IDENTIFIERS}), tmp_path / "out.xlsx")
    sheet = zipfile.ZipFile(tmp_path / "out.xlsx").read("xl/worksheets/sheet1.xml").decode()
    assert sheet.count('t="inlineStr"') == 1 + len(FORMULAS + IDENTIFIERS)
    assert "<f" not in sheet.split("<sheetData>")[1]


@pytest.mark.parametrize("suffix", FORMATS)
def test_any_query(lake, tmp_path, suffix):
    odd = lake.sql(
        "select [1, 2] a, {'x': 1} b, 1.50 d, 'nan'::double e, null f, time '09:30' g, "
        "now() h, 9007199254740993 i, date '1850-01-01' j, true k, 'x'::blob l, sum(1) m"
    ).with_columns(c=pl.duration(days=1))
    assert lake.export(odd, tmp_path / f"odd.{suffix}") == 1
    assert lake.export(odd.clear(), tmp_path / f"none.{suffix}") == 0
    if suffix == "json":
        assert json.loads((tmp_path / "odd.json").read_text(encoding="utf-8"))[0]["a"] == [1, 2]
        assert json.loads((tmp_path / "none.json").read_text(encoding="utf-8")) == []


def test_a_watchlist(lake, tmp_path):
    symbols = ["AAPL", "BRK.B", "THYAO.XIST", "0700.XHKG", "BTC-USDT", "EUR-USD", "CL.FUT", "VIX"]
    lake.export(pl.DataFrame({"symbol": symbols * 2}), tmp_path / "hits.txt")
    written = "AAPL,BRK.B,BIST:THYAO,HKEX:700,BINANCE:BTCUSDT,FX_IDC:EURUSD,NYMEX:CL1!,TVC:VIX"
    assert (tmp_path / "hits.txt").read_text(encoding="utf-8") == written
    assert read_symbols(tmp_path / "hits.txt") == symbols


@pytest.mark.parametrize("suffix", FORMATS)
def test_a_failed_export_leaves_the_old_file(lake, save, suffix):
    path = save("good", f"out/old.{suffix}")
    with pytest.raises(MdlakeError, match="could not be written"):
        lake.export(pl.LazyFrame({"a": ["1", "x"]}).cast(pl.Int64), path)
    assert (path.read_text(encoding="utf-8"), list(path.parent.iterdir())) == ("good", [path])


@pytest.mark.parametrize(
    "name, rows, words",
    [
        ("out.doc", 1, "--format"),
        ("no/out.csv", 1, "folder"),
        ("a.txt", 1, "symbol"),
        ("a.xlsx", 2**20, "1,048,575"),
    ],
)
def test_what_cannot_be_written(lake, tmp_path, name, rows, words):
    with pytest.raises(UsageError, match=words):
        lake.export(pl.select(n=pl.int_range(rows)), tmp_path / name)


def test_a_watchlist_spells_as_tradingview_does(lake, tmp_path):
    lake.export(pl.DataFrame({"symbol": ["BP.XLON", "VOLV.B.XSTO", "FTSE.IDX"]}), tmp_path / "hits.txt")
    assert (tmp_path / "hits.txt").read_text(encoding="utf-8") == "LSE:BP.,OMXSTO:VOLV_B,TVC:UKX"


def test_small_whole_numbers_go_into_a_workbook(lake, tmp_path):
    lake.export(pl.DataFrame({"run": [7]}, {"run": pl.Int8}), tmp_path / "runs.xlsx")
    assert pl.read_excel(tmp_path / "runs.xlsx")["run"].to_list() == [7]


def test_a_lake_with_no_instrument_exports_a_header(lake, tmp_path):
    assert lake.export("bars", tmp_path / "none.csv") == 0
    assert (tmp_path / "none.csv").read_text().startswith("symbol,date,open,")
