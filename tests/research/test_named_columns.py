from datetime import date, timedelta
from functools import partial

import polars as pl
import pytest

from mdlake import ExpressionError, UsageError
from tests.cli.terminal import run
from tests.support import make_lake

DAYS = [date(2024, 3, 4) + timedelta(days) for days in range(4)]
CLOSES = {"AAA": [10, 10, 10, 11], "BBB": [20, 20, 20, 24], "CCC": [30, 30, 30, 27]}
GAIN = "gain = 100 * returns(1)"


@pytest.fixture
def lake(tmp_path):
    lake = make_lake(tmp_path / "lake")
    rows = pl.concat(pl.DataFrame({"symbol": each, "date": DAYS, "close": CLOSES[each]}) for each in CLOSES)
    lake.ingest(rows.with_columns(open="close", high="close", low="close", volume=1000))
    return lake


def test_the_condition_the_order_and_later_columns_use_a_name(lake):
    hits = lake.scan("gain > 5", columns=[GAIN, "twice=2 * gain", "gain - 1"], sort="-gain")
    assert hits.columns == ["symbol", "date", "close", "gain", "twice", "gain - 1", "-gain"]
    assert hits["symbol"].to_list() == ["BBB", "AAA"]
    assert hits["twice"].to_list() == pytest.approx([40, 20])
    over_a_range = lake.scan("gain < 0", start=DAYS[0], columns=GAIN)
    assert over_a_range.select("symbol", "gain").rows() == [("CCC", pytest.approx(-10))]


def test_a_name_is_not_replaced_in_text_or_where_it_names_a_function_or_an_argument(lake):
    columns = ["AAA=1", "n=2", "sma=3", "average=sma(close, n=n) + sma", "close == 11"]
    hit = lake.scan("symbol == 'AAA'", columns=columns).row(0, named=True)
    assert (hit["symbol"], hit["average"], hit["close == 11"]) == ("AAA", 13.5, True)


@pytest.mark.parametrize(
    ("columns", "advice"),
    [
        (["close=open"], "clashes with the column 'close'"),
        (["status=open"], "clashes with the column 'status'"),
        (["a=1", "A=2"], "clashes with the column 'a'"),
        (["and=1"], "cannot be a keyword"),
        (["a="], "empty"),
        (["a=clse"], "Column 'a': There is no column, feature or scan 'clse'"),
        (["a=b", "b=1"], "no column, feature or scan 'b'"),
        (["n0=close", *(f"n{n + 1}=n{n} + n{n}" for n in range(60))], "characters long"),
    ],
)
def test_a_bad_column_is_refused(lake, columns, advice):
    with pytest.raises(ExpressionError, match=advice):
        lake.scan("close > 0", columns=columns)


def test_a_saved_scan_keeps_its_columns_and_order(lake):
    lake.save_scan("up", "gain > 5", columns=[GAIN], sort="gain", descending=True)
    lake.save_scan("plain", "close > 25")
    assert lake.scan("up").select("symbol", "gain").rows() == [
        ("BBB", pytest.approx(20)),
        ("AAA", pytest.approx(10)),
    ]
    assert lake.scan("up", columns="volume")["symbol"].to_list() == ["BBB", "AAA"]
    assert lake.scan("up", sort="close")["symbol"].to_list() == ["AAA", "BBB"]
    assert lake.scan("up and close < 15")["symbol"].to_list() == ["AAA"]
    assert lake.saved_hits().filter(scan="up")["symbol"].to_list() == ["AAA", "BBB"]
    saved = lake.saved_scans().tail(2).select("columns", "sort", "descending")
    assert saved.rows() == [([GAIN], "gain", True), (None, None, False)]


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ('colums = ["open"]', "Did you mean 'columns'"),
        ('columns = ["a=clse"]', r"\[scans\] up: There is no column"),
        ('sort = "clse"', r"\[scans\] up: There is no column"),
    ],
)
def test_a_mistake_in_a_saved_layout_names_its_place(lake, line, advice):
    (lake.path / "lake.toml").write_text(f'[scans.up]\nwhen = "close > 1"\n{line}\n')
    with pytest.raises(UsageError, match=advice):
        lake.scan("up")


def test_exports_take_named_columns(lake):
    terminal = partial(run, "--lake", lake.path)
    hits = terminal(
        "export", "scan", "up > 0", "--column", "up=change(close, 1)", "--sort", "up", "--descending"
    )
    assert pl.read_csv(hits.stdout.encode()).select("symbol", "up").rows() == [("BBB", 4), ("AAA", 1)]
    features = terminal("export", "features", "CCC", "--column", "up=change(close, 1)")
    assert pl.read_csv(features.stdout.encode())["up"].to_list() == [None, 0, 0, -3]


def test_the_command_saves_a_scan_beside_the_others_and_overwrites_none_unasked(lake):
    def scan(*words):
        return run("--lake", lake.path, "scan", *words)

    tried = scan("gain > 5", "--column", GAIN, "--sort", "gain", "--descending", "--save", "up")
    assert scan("up").stdout == tried.stdout and tried.stdout.index("BBB") < tried.stdout.index("AAA")
    assert "oversold" in scan().stdout
    for refused in (
        ["close > 25"],
        ["clsoe > 25", "--replace"],
        ["close > 25", "--replace", "--universe", "x"],
        [],
    ):
        assert scan(*refused, "--save", "up").returncode == 2
    assert scan("up").stdout == tried.stdout
    assert scan("close > 25", "--save", "up", "--replace").stdout == scan("up").stdout != tried.stdout


def test_an_expression_on_the_command_line_may_begin_with_a_minus(lake):
    ended = run(
        "--lake", lake.path, "scan", "--descending", "-high < -20", "--sort", "-close", "--format", "csv"
    )
    assert [line[:3] for line in ended.stdout.splitlines()[1:]] == ["BBB", "CCC"]
    assert "No such option" in run("--lake", lake.path, "scan", "close > 1", "--sorted", "close").stderr


def test_a_large_calculated_column_is_shown_without_decimals(lake):
    ended = run("--lake", lake.path, "scan", "close > 25", "--column", "turnover=1e9 * close / 7")
    assert ended.stdout.split()[-1] == "3857142857"


def test_a_dictionary_names_a_scans_columns_as_it_does_features(lake):
    columns = {"sma_20": "sma(close, 2)", "up": "close - sma_20"}
    lake.check_scan("up > 1", columns)
    lake.save_scan("rising", "up > 1", columns=columns)
    for hits in (lake.scan("up > 1", columns=columns), lake.scan("rising")):
        assert hits.select(*columns).rows() == [(22, 2)]
