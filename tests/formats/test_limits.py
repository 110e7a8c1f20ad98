import gzip
from datetime import date, timedelta

import polars as pl
import pytest

from mdlake.formats import sources
from mdlake.formats.reader import Options
from mdlake.model.errors import UsageError
from mdlake.model.markets import MARKETS
from tests.formats.support import read_all
from tests.formats.test_as_saved import PLAIN, zipped

DAYS = [date(2020, 1, 1) + timedelta(days=n) for n in range(400)]
LONG = "date,open,high,low,close,split\n" + "".join(
    f"{day},{price},{price},{price},{price},{2 if n == 390 else 1}\n"
    for n, day in enumerate(DAYS)
    for price in [100 if n < 390 else 50]
)


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(sources, "CHUNK_BYTES", 2_000)
    monkeypatch.setattr(sources, "CHUNK_ROWS", 50)


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_large_file_comes_in_chunks(read_text, small_chunks, pack):
    result = read_text(pack(LONG.encode()))
    assert len(result.rows) > 5
    assert result.bars["date"].to_list() == DAYS
    assert {(rows.basis, rows.adjusted_to) for rows in result.rows} == {("traded", DAYS[-1])}
    assert result.rows[0].actions.rows() == [("ACME", DAYS[390], "split", 2)]


def test_a_large_file_in_date_order_comes_by_symbol(read_text, small_chunks):
    lines = [f"{symbol},{day},1,9,1,{n}" for n, day in enumerate(DAYS[:40]) for symbol in "FEDCBA"]
    result = read_text("\n".join(["symbol,date,open,high,low,close", *lines]), market=MARKETS["US"])
    assert len(result.rows) > 2
    assert sorted(s for rows in result.rows for s in rows.bars["symbol"].unique()) == list("ABCDEF")
    assert result.bars["close"].to_list() == list(range(40)) * 6


def test_a_fault_in_the_last_chunk_refuses_the_whole_file(read_text, small_chunks):
    assert "line 402" in read_text(LONG + "2021-03-01,1,1,1,one,1\n").refusal


@pytest.mark.parametrize("pack", [gzip.compress, lambda content: zipped(bomb=content)], ids=["gzip", "zip"])
def test_an_archive_that_expands_too_far(read_text, small_chunks, pack):
    assert "200 times" in read_text(pack(b"0" * 5_000_000)).refusal


def test_archives_nested_too_deeply(read_text):
    content = PLAIN.encode()
    for _ in range(5):
        content = gzip.compress(content)
    assert "Unpack it first" in read_text(content).refusal


def test_too_many_columns_and_too_long_a_line(read_text):
    assert "50,000" in read_text("a," * 60_000).refusal
    assert "4 MB" in read_text("a" * 5_000_000).refusal


def test_too_large_a_file(read_text, small_chunks, monkeypatch):
    monkeypatch.setattr(sources, "FILE_BYTES", 5_000)
    assert "limit for a file" in read_text(LONG).refusal


def test_a_columnar_file_in_chunks(tmp_path, small_chunks, monkeypatch):
    monkeypatch.setattr(sources, "CHUNK_ROWS", 150)
    pl.read_csv(LONG.encode(), try_parse_dates=True).write_parquet(tmp_path / "ACME[1].parquet")
    result = read_all(tmp_path / "ACME[1].parquet", symbol="ACME")
    assert [rows.bars.height for rows in result.rows] == [150, 150, 100]


@pytest.mark.parametrize(
    "options, words",
    [
        ({"encoding": "utf-9"}, "--encoding"),
        ({"tz": "New York"}, "--tz"),
        ({"columns": "clsoe=4"}, "Did you mean 'close'"),
        ({"date_format": "dd/mm/yyyy"}, "%d/%m/%Y"),
        ({"decimal": "comma"}, "--decimal"),
    ],
)
def test_a_wrong_option(options, words):
    with pytest.raises(UsageError, match=words):
        Options(**options)
