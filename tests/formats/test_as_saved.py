"""Three bars, saved in the ways that people and programs save them."""

import gzip
import io
import json
import zipfile
from datetime import UTC, date, datetime

import polars as pl
import pytest
import xlsxwriter
from hypothesis import given
from hypothesis import strategies as st

from mdlake.model.markets import MARKETS
from tests.formats.support import read_all

HEADER = "Date,Open,High,Low,Close,Volume\n"
BODY = "2024-01-12,1200.5,1250,1190,1234.5,1500\n2024-01-16,1234,1240,1201,1210,2500000\n"
PLAIN = HEADER + BODY
BARS = [
    ("ACME", date(2024, 1, 12), 1200.5, 1250, 1190, 1234.5, 1500),
    ("ACME", date(2024, 1, 16), 1234, 1240, 1201, 1210, 2_500_000),
]
FRAME = pl.DataFrame(BARS, "symbol date open high low close volume".split(), orient="row").drop("symbol")
RECORDS = json.loads(FRAME.write_json())


def dated(first, second):
    return PLAIN.replace("2024-01-12", first).replace("2024-01-16", second)


def zipped(**members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def written(method, frame=FRAME):
    buffer = io.BytesIO()
    getattr(frame, method)(buffer)
    return buffer.getvalue()


SAME = {
    "bom and crlf": "\ufeff" + PLAIN.replace("\n", "\r\n"),
    "cr only": PLAIN.replace("\n", "\r"),
    "no last newline": PLAIN.rstrip(),
    "tabs": PLAIN.replace(",", "\t"),
    "pipes": PLAIN.replace(",", " | "),
    "spaces": PLAIN.replace(",", " "),
    "separator hint": "sep=;\n" + PLAIN.replace(",", ";"),
    "title, blank rows": "Prices, daily\nFrom:,2024-01-12\n\n" + PLAIN.replace("\n", "\n\n,,,,,\n"),
    "trailing separator": PLAIN.replace("\n", ",\n"),
    "no header": BODY,
    "upper case": PLAIN.upper(),
    "units": "Trade Date,Open ($),High Price,LOW_PRICE,Close (USD),Volume (shares)\n" + BODY,
    "german": "Datum;Eröffnung;Hoch;Tief;Schluss;Volumen\n"
    "12.01.2024;1.200,50;1.250;1.190;1.234,50;1.500\n16.01.2024;1.234;1.240;1.201;1.210;2,5M\n",
    "french": "Date;Ouverture;Plus haut;Plus bas;Clôture;Volume\n"
    "12 janv. 2024;1 200,5 €;1\u202f250;1190;1234,5;1500\n16 janv. 2024;1234;1240;1201;1210;2 500 000\n",
    "japanese": "日付,始値,高値,安値,終値,出来高\n" + dated("2024年1月12日", "2024年1月16日")[len(HEADER) :],
    "dollars": HEADER + '01/12/2024,"$1,200.50","$1,250",$1190,$1234.5,1.5K\n'
    '01/16/2024,$1234,$1240,$1201,$1210,"25,00,000"\n',
    "month names": dated('"Jan 12, 2024"', '"Tuesday, January 16th, 2024"'),
    "short year": dated("12-Jan-24", "16-JAN-24"),
    "day first": dated("12/01/24", "16/01/24"),
    "year first": dated("24/01/12", "24/01/16"),
    "compact": dated("20240112", "20240116"),
    "spreadsheet days": dated("45303", "45307"),
    "epochs of two sizes": dated("1705017600000", "1705363200000000"),
    "closing time": dated("1/12/2024 4:00 PM", "1/16/2024 4:00 PM"),
    "local midnight": dated("2024-01-12 00:00:00+09:00", "2024-01-16T00:00:00+09:00"),
    "evening in new york": dated("2024-01-13T01:00:00Z", "2024-01-17T01:00:00Z"),
    "gzip": gzip.compress(PLAIN.encode()),
    "gzip in zip": zipped(**{"ACME.csv.gz": gzip.compress(PLAIN.encode()), "__MACOSX/._ACME.csv": "x"}),
    "parquet": written("write_parquet"),
    "float32 feather": written("write_ipc", FRAME.cast({"open": pl.Float32})),
    "xlsx": written("write_excel"),
    "json lines": written("write_ndjson"),
    "json records": json.dumps(RECORDS, indent=1),
    "json envelope": json.dumps({"status": "ok", "errors": [], "results": RECORDS}),
    "json by symbol": json.dumps({"ACME": RECORDS}),
    "json lists": json.dumps(FRAME.to_dict(as_series=False), default=str),
    "json arrays": json.dumps([list(record.values()) for record in RECORDS]),
    "json by day": json.dumps(
        {
            "Meta Data": {"2. Symbol": "ACME"},
            "Time Series (Daily)": {
                record["date"]: {f"{n}. {key}": str(v) for n, (key, v) in enumerate(record.items()) if n}
                for record in RECORDS
            },
        }
    ),
}


@pytest.mark.parametrize("name", SAME)
def test_the_same_bars(read_text, name):
    result = read_text(SAME[name], market=MARKETS["US"])
    assert result.bars.rows() == BARS
    assert result.reading.timeframe == "1d"


@pytest.mark.parametrize("orient", ["columns", "index", "split", "table"])
def test_json_from_pandas(read_text, orient):
    frame = FRAME.to_pandas().set_index("date")
    assert read_text(frame.to_json(orient=orient, date_format="iso"), "ACME.json").bars.rows() == BARS


@pytest.mark.parametrize(
    "content, left_out",
    [
        (PLAIN + "Total,2434.5,2490,2391,2444.5,2501500\nSource: a broker, 2024\n", {"footer": 2}),
        (PLAIN + ",,,,,2501500\n", {"footer": 1}),
        (HEADER + "16:00,1,2,1,2,5\n" + BODY, {"live quote": 1}),
        (HEADER + BODY.replace("\n", "\n" + HEADER, 1), {"repeated header": 1}),
        (HEADER + ",USD,USD,USD,USD,shares\n" + BODY, {"text between bars": 1}),
    ],
)
def test_rows_that_are_no_bars_are_counted(read_text, content, left_out):
    result = read_text(content)
    assert (result.bars.rows(), result.reading.left_out) == (BARS, left_out)


@pytest.mark.parametrize(
    "content, words",
    [
        (dated("01/02/2024", "01/03/2024"), ["01/02/2024", "--date-format %d/%m/%Y", "%m/%d/%Y"]),
        (dated("13/01/2024", "01/16/2024"), ["line 3", "01/16/2024"]),
        (dated("2024-01-12", "2024-02-30"), ["line 3", "2024-02-30"]),
        (dated("", "2024-01-16"), ["line 2", "date is empty"]),
        (dated("2024-01-12", ""), ["line 3", "date is empty"]),
        (dated("1.70502E+12", "1.70536E+12"), ["line 2", "1.70502E+12"]),
        ("Title\n\n" + PLAIN.replace("\n", "\n\n").replace("1240", "12A0"), ["line 7", "high", "12A0"]),
        (PLAIN.replace("1240", '"12,40"'), ["line 3", "12,40"]),
        (PLAIN.replace("2500000", "2,500,000"), ["line 3", "beyond the last column"]),
        (HEADER.replace(",", ";") + "2024-01-12;1,200;1,250;1,190;1,234;15\n", ["1,200", "--decimal"]),
        (PLAIN + "Date,Close,High,Low,Open,Volume\n" + BODY, ["line 4", "second header"]),
        (PLAIN.replace("Volume", "close"), ["5 (Close)", "6 (close)", "--columns close=5"]),
        (PLAIN.replace("Volume", "Volume ('000)"), ["multiples", "--columns volume=6"]),
        (PLAIN.replace("Date", "close_time"), ["--stamp end"]),
        (PLAIN.replace("Close", "Adj Close"), ["no column for close"]),
        ("2024-01-12,1190,1250,1200.5,1234.5,1500\n", ["no header", "--columns"]),
        (PLAIN.encode("utf-16"), ["--encoding"]),
        (PLAIN.encode("utf-16-le"), ["--encoding"]),
        (PLAIN.replace("Date", "Açılış").encode("cp1254"), ["--encoding"]),
        ("<!DOCTYPE html><html>Too many requests</html>", ["web page"]),
        (gzip.compress(PLAIN.encode())[:-12], ["unpacked"]),
        (written("write_parquet")[:-20], ["cut short"]),
        (json.dumps(RECORDS)[:-9], ["not valid JSON"]),
        (HEADER, ["no rows"]),
        ("", ["empty"]),
    ],
    ids=lambda value: value[-1] if isinstance(value, list) else "",
)
def test_a_refusal_names_its_cause(read_text, content, words):
    reason = read_text(content).refusal
    assert [word for word in words if word not in reason] == []


@pytest.mark.parametrize(
    "content, options",
    [
        (PLAIN.encode("utf-16"), {"encoding": "utf-16"}),
        (("Tarih,Açılış,Yüksek,Düşük,Kapanış,Hacim\n" + BODY).encode("cp1254"), {"encoding": "cp1254"}),
        ("Päivä,Avaus,Ylin,Alin,Päätös,Vaihto\n" + BODY, {"columns": "date,open,high,low,close,volume"}),
        (PLAIN.replace("Close", "Kurs"), {"columns": "close=kurs"}),
        (dated("12012024", "16012024"), {"date_format": "%d%m%Y"}),
        (dated("12.1.24 16h00", "16.1.24 16h00"), {"date_format": "%d.%m.%y %Hh%M"}),
    ],
)
def test_an_option_settles_it(read_text, content, options):
    assert read_text(content, market=MARKETS["US"], **options).bars.rows() == BARS


@pytest.mark.parametrize("mark, close", [(".", 1234), (",", 1.234)])
def test_the_decimal_option(read_text, mark, close):
    content = HEADER.replace(",", ";") + "2024-01-12;1,200;1,250;1,190;1,234;15\n"
    assert read_text(content, decimal=mark).bars["close"].item() == close


def test_spelling_is_decided_from_the_whole_column(read_text):
    rows = [
        f"{day:02}/{month:02}/2023;1,200;1,250;1,190;1,234" for month in range(1, 13) for day in range(1, 9)
    ]
    bars = read_text("\n".join(["date;open;high;low;close", *rows, "13/12/2023;1,2;1,3;1,1;1,25"])).bars
    assert bars.row(1)[1:6] == (date(2023, 1, 2), 1.2, 1.25, 1.19, 1.234)


def test_one_files_spelling_is_not_lent_to_another(save, tmp_path):
    save(dated("12/01/2024", "16/01/2024"), "A.csv")
    save(dated("01/12/2024", "01/16/2024"), "B.csv")
    save(dated("01/02/2024", "01/03/2024"), "C.csv")
    result = read_all(tmp_path)
    assert [refusal.name for refusal in result.refusals] == [str(tmp_path / "C.csv")]
    assert [rows.bars["date"].to_list() for rows in result.rows] == [FRAME["date"].to_list()] * 2


def test_one_bad_file_costs_no_other(save, tmp_path):
    for name in "ABCDE":
        save(PLAIN.replace("1240", "oops") if name == "C" else PLAIN, f"deep/[x]/{name}.csv")
    save("notes", "README.md")
    save("junk", ".hidden/F.csv")
    result = read_all(tmp_path)
    assert [(r.name[-5:], "line 3" in r.reason) for r in result.refusals] == [("C.csv", True)]
    assert sorted(pl.concat(rows.bars for rows in result.rows)["symbol"]) == list("AABBDDEE")
    assert [ignored.name for ignored in result.ignored] == [str(tmp_path / "README.md")]
    assert len(read_all(tmp_path / "**" / "[AB].csv").readings) == 2


def test_a_workbooks_sheets_name_their_symbols(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "book.xlsx") as book:
        book.add_worksheet("Read me").write(0, 0, "Prices that I keep")
        for name in ["0700", "SHIB-USDT"]:
            sheet = book.add_worksheet(name)
            sheet.write_row(2, 1, HEADER.strip().split(","))
            sheet.write_row(3, 1, [45303, *[0.0000123456789] * 4, 7])
    result = read_all(tmp_path / "book.xlsx", market=MARKETS["XHKG"])
    assert result.bars.select("symbol", "close").rows() == [
        ("0700", 1.23456789e-5),
        ("SHIB-USDT", 1.23456789e-5),
    ]
    assert len(result.ignored) == 1


@pytest.mark.parametrize("by_ticker", [False, True])
@pytest.mark.parametrize("method", ["to_csv", "to_parquet"])
def test_tickers_side_by_side(tmp_path, by_ticker, method):
    import pandas as pd

    one = FRAME.rename(str.title).to_pandas().set_index("Date")
    wide = pd.concat({"AAA": one, "BBB": one * 2}, axis=1, names=["Ticker", "Price"])
    getattr(wide if by_ticker else wide.swaplevel(axis=1).sort_index(axis=1), method)(tmp_path / "prices")
    closes = read_all(tmp_path / "prices").bars.select("symbol", "close").rows()
    assert closes == [("AAA", 1234.5), ("AAA", 1210), ("BBB", 2469), ("BBB", 2420)]


def test_epochs_drift_and_no_first_row_is_lost(save, tmp_path):
    save("1735689540000,1,2,1,2,5\n", "BTCUSDT-1m-2024-12.csv")
    save("open_time,open,high,low,close,volume\n1735689600000000,1,2,1,2,5\n", "BTCUSDT-1m-2025-01.csv")
    expected = [datetime(2024, 12, 31, 23, 59, tzinfo=UTC), datetime(2025, 1, 1, tzinfo=UTC)]
    assert read_all(tmp_path).bars["ts"].to_list() == expected


@given(
    cents=st.lists(st.integers(1, 10**9), min_size=1, max_size=8),
    marks=st.sampled_from([",.", ".,", " ,", "'."]),
    spelling=st.sampled_from(["%d/%m/%Y", "%m/%d/%Y", "%d.%m.%y", "%m-%d-%y", "%Y/%m/%d", "%d %b %Y"]),
    first=st.dates(date(1975, 1, 1), date(2024, 1, 1)),
)
def test_any_spelling_is_read_right_or_asked_about(tmp_path_factory, cents, marks, spelling, first):
    bars = [(date.fromordinal(first.toordinal() + n), price / 100) for n, price in enumerate(cents)]
    lines = [
        f"{day:{spelling}}" + f";{price:,.2f}".translate(str.maketrans(",.", marks)) * 4
        for day, price in bars
    ]
    path = tmp_path_factory.mktemp("spelt") / "ACME.csv"
    path.write_text("\n".join(["date;open;high;low;close", *lines]), encoding="utf-8")
    result = read_all(path, market=MARKETS["CRYPTO"])
    if result.refusals:
        assert "--date-format" in result.refusal
        result = read_all(path, market=MARKETS["CRYPTO"], date_format=spelling)
    assert result.bars.select("date", "close").rows() == bars
