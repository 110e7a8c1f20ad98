"""Lists of symbols and of fundamentals, with the columns that change what they mean."""

import polars as pl
import pytest

from mdlake.formats.lists import read_symbols
from mdlake.formats.symbols import market_named
from mdlake.model.errors import InputError, UsageError
from mdlake.model.markets import MARKETS
from tests.cli import terminal
from tests.conftest import shared_folder


@pytest.fixture
def save(tmp_path):
    def write(text):
        (path := tmp_path / "list.csv").write_text(text, encoding="utf-8")
        return path

    return write


@pytest.mark.parametrize(
    ("text", "symbols"),
    [
        ("aapl\nmsft\nnvda\nsym\ntsla", "aapl msft nvda sym tsla"),
        ("aapl msft nvda sym tsla", "aapl msft nvda sym tsla"),
        ("# Mine\nsym\naapl", "sym aapl"),
        ("AAPL\nSym\nTSLA", "AAPL Sym TSLA"),
        ("aapl,pair\nmsft,nvda", "aapl pair msft nvda"),
        ("sym\nAAPL\nSYM", "AAPL SYM"),
        ("sym,name\naapl,apple", "aapl"),
        ("CODE,NAME\nAAPL,APPLE", "AAPL"),
        ("ACAQ+\nBAC$L", "ACAQ+ BAC$L"),
        (
            "Symbol,Exchange\nSAN,BME\nSAN,Euronext Paris\nSAN,NYSE\nRR.,London Stock Exchange\nMKC.V,NYSE",
            "SAN.XMAD SAN.XPAR SAN RR.XLON MKC.V.US",
        ),
        ("Symbol,Exchange\nBTC/USDT,Gate\nETHUSDT,Binance\nBP.L,Somewhere", "BTC/USDT ETH-USDT BP.L"),
        ("Symbol,Market,Currency\nAAPL,stocks,USD\nBP.L,stocks,GBX", "AAPL BP.L"),
    ],
)
def test_a_list_gives_all_its_symbols_on_their_exchanges(save, text, symbols):
    assert read_symbols(save(text)) == symbols.split()


@pytest.mark.parametrize("text", ["Symbol,Exchange\nSHOP,TSE", "Symbol,Currency\nSHOP,CAD"])
def test_a_list_that_is_not_american_needs_its_market(save, text):
    with pytest.raises(UsageError, match="--market"):
        read_symbols(save(text))
    assert read_symbols(save(text), market=MARKETS["XTSE"]) == ["SHOP"]


@pytest.mark.parametrize(
    ("name", "code"),
    [
        ("NasdaqGS", "US"),
        ("New York Stock Exchange Inc.", "US"),
        ("Cboe BZX formerly known as BATS", "US"),
        ("Nasdaq Omx Helsinki Ltd.", "XHEL"),
        ("Nyse Euronext - Euronext Paris", "XPAR"),
        ("TSX Venture Exchange", "XTSX"),
        ("Cboe Canada", "NEOE"),
        ("Nasdaq Omx Nordic", None),
        ("Euronext", None),
    ],
)
def test_an_exchanges_name(name, code):
    assert market_named(name) is MARKETS.get(code)


def test_dated_members_are_placed_by_their_exchange(lake, save):
    lake.load_universe("banks", save("symbol,exchange,from\nSAN,XMAD,2020-01-02\nJPM,NYSE,2020-01-02"))
    assert sorted(lake.instruments()["symbol"]) == ["JPM", "SAN.XMAD"]


def test_add_stores_a_lists_names_and_sectors(lake):
    result = terminal.run(
        "--lake", lake.path, "add", "--file", shared_folder("sources") / "lists/sp500_constituents.csv"
    )
    assert result.returncode == 0, result.stderr
    facts = lake.fundamentals()
    assert facts.height == lake.instruments().height == 503
    assert facts.filter(symbol="MMM").select("name", "sector").row(0) == ("3M", "Industrials")


@pytest.mark.parametrize(
    ("name", "count"),
    [("ishares_IVV_2022-12-30.csv", 503), ("spdr_SPY_2023-01.xlsx", 503), ("invesco_QQQ_2023-01.csv", 101)],
)
def test_a_funds_holdings_give_its_stocks_and_not_its_cash(name, count):
    symbols = read_symbols(shared_folder("sources") / "lists" / name)
    assert len(symbols) == count
    assert {"AAPL", "USD", "CASH_USD", "SPY", "QQQ"} & set(symbols) == {"AAPL"}


def stored(lake, *columns):
    return lake.fundamentals().select("symbol", *columns).rows()


@pytest.mark.parametrize(
    ("text", "remedy"),
    [
        ("Symbol,Market Cap\nAAPL,732.0", "billions"),
        ("Symbol,Market Cap (USD)\nAAPL,3400000", "billions"),
        ("Figures in thousands\nSymbol,Market Cap\nAAPL,732000000", "thousands"),
        ("Symbol,Market Cap,Unit\nAAPL,732000000,thousand", "thousands"),
        ("Symbol,Market Cap,Shares,Price\nAAPL,732000000,5250000000,139.5", "thousands or millions"),
        ("Symbol,Market Cap,Shares\nAAPL,732B,5250", "thousands or millions"),
    ],
)
def test_a_multiple_that_no_heading_names_is_refused(lake, save, text, remedy):
    lake.add("AAPL")
    with pytest.raises(InputError, match=remedy):
        lake.import_fundamentals(save(text))
    assert stored(lake) == []


@pytest.mark.parametrize(
    ("heading", "cell", "value", "currency"),
    [
        ("Market Cap (billions)", "732", 732e9, "USD"),
        ("market_cap_in_billions", "732", 732e9, "USD"),
        ("Market Cap $B", "732", 732e9, "USD"),
        ("Market Cap (units)", "732", 732, "USD"),
        ("Market Cap (mn)", "732B", 732e9, "USD"),
        ("Market Cap (€m)", "690000", 690e9, "EUR"),
        ("Market Cap (EUR bn)", "690", 690e9, "EUR"),
        ("Market Cap", "£590B", 590e9, "GBP"),
    ],
)
def test_a_market_value_has_the_unit_that_the_file_gives(lake, save, heading, cell, value, currency):
    lake.add("AAPL")
    lake.import_fundamentals(save(f"Symbol,{heading}\nAAPL,{cell}"))
    assert stored(lake, "market_value", "currency") == [("AAPL", value, currency)]


def test_a_dollar_sign_is_the_listings_own_dollar(lake, save):
    lake.add(["BP.L", "RY.TO"])
    lake.import_fundamentals(save("Symbol,Market Cap\nBP.L,$90B\nRY.TO,$240B"))
    assert stored(lake, "currency") == [("BP.XLON", "USD"), ("RY.XTSE", "CAD")]


def test_fundamentals_go_to_the_listing_on_their_exchange(lake):
    lake.add(["SAN", "SAN.PA"])
    lake.import_fundamentals(pl.DataFrame({"symbol": "SAN", "exchange": "EPA", "sector": "Health Care"}))
    assert stored(lake, "sector") == [("SAN.XPAR", "Health Care")]


def test_the_value_of_a_holding_is_not_the_companys(lake, save):
    lake.add("AAPL")
    text = 'Ticker,Sector,Market Value,Shares,Weight (%)\nAAPL,Technology,"17,447,821,037.88",134286316,6.03'
    assert "Market Value" in lake.import_fundamentals(save(text)).notes[0]
    assert stored(lake, "sector", "market_value", "shares") == [("AAPL", "Technology", None, None)]
