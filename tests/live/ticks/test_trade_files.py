"""Files that look like a market's trades or candles, and are another's."""

import io
import zipfile

import polars as pl
import pytest

MS = 1709564400000


@pytest.fixture
def load(lake, tmp_path):
    def import_file(name, content, **options):
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return lake.import_files(path, **options)

    return import_file


def klines(close=100.0, volume=5.0):
    starts = [MS + 60_000 * minute for minute in range(5)]
    return "".join(
        f"{at},{close},{close},{close},{close},{volume},{at + 59_999},1,1,1,1,0\n" for at in starts
    )


@pytest.mark.parametrize(
    ("folder", "symbol"),
    [
        ("futures", "BTC-USDT"),
        ("futures/data/spot/daily/klines", "BTC-USDT"),
        ("spot/data/futures/um/monthly/klines", "BTC-USDT.PERP"),
    ],
)
def test_only_the_archives_own_folders_make_a_perpetual(lake, load, folder, symbol):
    load(f"{folder}/BTCUSDT-1m-2024-03-04.csv", klines())
    assert lake.instruments()["symbol"].to_list() == [symbol]


def test_a_loose_file_does_not_overwrite_bars_that_it_contradicts(lake, load):
    name, perpetual = "BTCUSDT-1m-2024-03-04.csv", klines(100.05, 40)
    load(f"data/spot/daily/{name}", klines())
    assert load(name, klines()).report.unchanged == 5
    refused = load(name, perpetual)
    assert refused.exit_code != 0
    assert "--symbol BTC-USDT.PERP" in refused.report.failures["reason"].item()
    assert load(name, perpetual, symbol="BTC-USDT.PERP").exit_code == 0
    stored = lake.sql("select distinct symbol, close from bars_1m order by 1")
    assert stored.rows() == [("BTC-USDT", 100), ("BTC-USDT.PERP", 100.05)]


@pytest.mark.parametrize(("last", "symbol"), [(",True", "BTC-USDT"), ("", "BTC-USDT.PERP")])
def test_a_loose_file_of_trades_is_told_by_its_columns(lake, load, last, symbol):
    load("futures/BTCUSDT-trades-2024-03-04.csv", f"7,10.5,2,21,{MS},True{last}")
    assert lake.instruments()["symbol"].to_list() == [symbol]


@pytest.mark.parametrize(
    "text",
    [
        "date,symbol,side,quantity,price\n2024-03-04,AAPL,buy,10,175.1\n2024-03-04,MSFT,sell,5,414.9",
        "time,symbol,side,qty,price\n2024-03-04 10:31:07,AAPL,BUY,10,175.1\n"
        "2024-03-04 14:02:11,AAPL,SELL,10,176",
        "time,symbol,quantity,price\n2024-03-04 10:31:07,AAPL,10,175.1\n2024-03-05 10:31:07,AAPL,-10,176\n"
        "2024-03-06 10:31:07,AAPL,10,171",
        "time,symbol,side,size,price,commission\n2024-03-04 10:31:07,AAPL,buy,10,175.1,1",
        "Date,Ticker,Action,Shares,Price\n2024-03-04,AAPL,Bought,10,175.1",
    ],
)
def test_a_users_own_fills_are_refused(lake, load, text):
    [refusal] = load("trades.csv", text).refusals
    assert "your own fills" in refusal.reason
    assert lake.instruments().is_empty()


def test_a_thin_markets_trades_load_as_the_refusal_says(load):
    text = "time,side,qty,price\n2024-03-04 10:31:07,buy,10,175.1\n2024-03-04 14:02:11,sell,10,176"
    assert "'side' to taker_side" in load("AAPL.csv", text).refusals[0].reason
    assert load("AAPL.csv", text.replace("side", "taker_side")).new_ticks == 2


def workbook(stray):
    saved = io.BytesIO()
    bar = {"Date": ["2024-03-04"], "Open": [10], "High": [12], "Low": [9], "Close": [11], "Volume": [100]}
    pl.DataFrame(bar).write_excel(saved)
    changed = io.BytesIO()
    with zipfile.ZipFile(saved) as old, zipfile.ZipFile(changed, "w", zipfile.ZIP_DEFLATED) as new:
        for name in old.namelist():
            row = f'<row r="1048576">{stray}</row></sheetData>'
            new.writestr(name, old.read(name).replace(b"</sheetData>", row.encode()))
    return changed.getvalue()


def test_a_stray_cell_in_the_far_corner_costs_only_its_workbook(lake, tmp_path):
    (folder := tmp_path / "books").mkdir()
    (folder / "AAA.xlsx").write_bytes(workbook('<c r="XFD1048576"><v>1</v></c>'))
    (folder / "BBB.xlsx").write_bytes(workbook('<c r="XFD1048576" s="1"/>'))  # only formatted
    [refusal] = lake.import_files(folder).refusals
    assert "XFD1048576" in refusal.reason
    assert lake.bars().collect().select("symbol", "close").rows() == [("BBB", 11)]


def test_a_stray_cell_in_an_open_document_is_found_too(load):
    cell = '<table:table-cell office:value-type="float" office:value="1"/>'
    rows = (
        f'<table:table-row>{cell}</table:table-row><table:table-row table:number-rows-repeated="999998"/>'
        f'<table:table-row><table:table-cell table:number-columns-repeated="1023"/>{cell}</table:table-row>'
    )
    with zipfile.ZipFile(saved := io.BytesIO(), "w") as book:
        book.writestr("content.xml", f'<table:table table:name="AAA">{rows}</table:table>')
    assert "AMJ1000000" in load("AAA.ods", saved.getvalue()).refusals[0].reason
