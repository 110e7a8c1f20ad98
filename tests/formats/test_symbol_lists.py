import polars as pl
import pytest

from mdlake.formats.lists import read_memberships, read_symbols
from mdlake.model.errors import UsageError
from tests.formats.test_as_saved import written

SYMBOLS = ["AAPL", "NA", "0700", "THYAO.XIST", "BTC-USDT"]
TABLE = pl.DataFrame({"Name": [f"{symbol}, Inc." for symbol in SYMBOLS], "Ticker": SYMBOLS, "Weight": 0.2})


@pytest.mark.parametrize(
    "content",
    [
        "\n".join(SYMBOLS),
        "\ufeff" + "\r\n\r\n".join(SYMBOLS * 2),
        ", ".join(SYMBOLS),
        " ".join(SYMBOLS),
        '# Symbols\nAAPL  # Apple, the big one\n// others\nNA;0700\n- THYAO.XIST\n"BTC-USDT"',
        "Symbols:\n" + "\n".join(SYMBOLS),
        "###US stocks,NASDAQ:AAPL,NA,0700,###Others,BIST:THYAO,BINANCE:BTCUSDT",
        "My fund, as of today\n\n" + TABLE.write_csv() + "Weights may not add up\n",
        TABLE.write_csv(separator=";"),
        '["AAPL", "NA", "0700", "THYAO.XIST", "BTC-USDT"]',
        written("write_excel", TABLE),
        written("write_parquet", TABLE),
    ],
    ids=range(12),
)
def test_a_list_as_people_save_it(save, content):
    assert read_symbols(save(content, "list")) == SYMBOLS


@pytest.mark.parametrize(
    "content, words",
    [("AAPL,Apple Inc.\n", "Line 1"), ("# nothing\n", "no symbols"), ("AAPL".encode("utf-16"), "--encoding")],
)
def test_what_is_no_list(save, content, words):
    with pytest.raises(UsageError, match=words):
        read_symbols(save(content))


def test_an_encoding(save):
    assert read_symbols(save("AAPL\r\nMSFT".encode("utf-16")), "utf-16") == ["AAPL", "MSFT"]


def test_an_unquoted_comma_is_refused_if_it_moves_the_symbol(save):
    assert read_symbols(save("Symbol,Name\nAAPL,Apple, Inc.\n")) == ["AAPL"]
    with pytest.raises(UsageError, match="Line 3 has more cells than the header"):
        read_symbols(save("Name,Symbol\nMicrosoft,MSFT\nApple, Inc.,AAPL\n"))


def test_members_beyond_the_last_column_are_not_dropped(save):
    remarks = read_memberships(save("date,added,reason\n2024-03-01,AAPL,large, liquid\n"))
    assert remarks.rows["symbol"].to_list() == ["AAPL"]
    with pytest.raises(UsageError, match="Line 2 has more cells than the header"):
        read_memberships(save("date,tickers\n2024-03-01,AAPL,MSFT\n"))
