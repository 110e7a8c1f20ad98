"""Files with only a close, and files whose adjustment is in an adjusted close."""

from datetime import date

import polars as pl
import pytest

from tests.formats.support import read_all
from tests.formats.test_as_saved import BARS, PLAIN

DAY = date(2024, 1, 12)


@pytest.mark.parametrize(
    "content, name, symbol",
    [
        ("Date,Close\n2024-01-12,4.5\n", "ACME.csv", "ACME"),
        ("Date,NAV\n2024-01-12,4.5\n", "VFIAX.csv", "VFIAX"),
        ("Date,Yield\n2024-01-12,4.5\n", "US10Y.csv", "US10Y"),
        ("Date,Adj Close\n2024-01-12,4.5\n", "ACME.csv", "ACME"),
        ("Date,ACME\n2024-01-11,\n2024-01-12,4.5\n", "prices.csv", "ACME"),
        ("observation_date,SOFR\n2024-01-12,4.5\n", "fredgraph.csv", "SOFR"),
        ("Security,VOD LN Equity\nPeriod,D\n\nDate,PX_LAST\n2024-01-12,4.5\n", "grid1.csv", "VOD.XLON"),
        ("Price,Close\nTicker,ACME\nDate,\n2024-01-12,4.5\n", "prices.csv", "ACME"),
    ],
    ids=range(8),
)
def test_a_close_alone(read_text, content, name, symbol):
    assert read_text(content, name).bars.rows() == [(symbol, DAY, None, None, None, 4.5, None)]


def test_a_wide_table_whose_tickers_look_like_column_names(lake, save):
    tickers = ["A", "AAPL", "BRK-B", "C", "JPM", "L", "LOW", "MSFT", "NA", "O", "T", "V", "XOM"]
    numbers = ",".join(str(n) for n in range(1, 14))
    path = save(f"Date,{','.join(tickers)}\n2024-01-11{',' * 13}5\n2024-01-12,{numbers}\n", "prices.csv")
    imported = lake.import_files(path)
    assert (imported.report.inserted, imported.readings[0].left_out) == (14, {"empty cell": 12})
    stored = lake.sql("select symbol, open, high, low from bars_1d where date = '2024-01-12' order by close")
    assert stored.rows() == [(ticker.replace("-", "."), None, None, None) for ticker in tickers]


@pytest.mark.parametrize("options", [{"symbol": "MSFT"}, {"columns": "close=MSFT.O"}])
def test_one_column_of_a_wide_table(read_text, options):
    bars = read_text("Date,AAPL.O,MSFT.O\n2024-01-12,1,2\n", "ETFS.csv", **options).bars
    assert bars.select("symbol", "close").rows() == [("MSFT", 2)]


@pytest.mark.parametrize(
    "content",
    [
        "AAPL,Date,MSFT\n1,2024-01-12,2\n",
        "AAPL,MSFT,Date\n1,2,2024-01-12\n",
        ",Date,AAPL,MSFT,Remarks\n0,2024-01-12,1,2,checked\n",
    ],
)
def test_a_wide_table_in_any_order(read_text, content):
    assert read_text(content, "prices.csv").bars.select("symbol", "close").rows() == [
        ("AAPL", 1),
        ("MSFT", 2),
    ]


@pytest.mark.parametrize(
    "content, name, words",
    [
        ("Date,Symbol,Shares,Price\n2024-01-12,AAPL,10,185.1\n", "mine.csv", "transactions"),
        ("Date,Symbol,Strike,Last\n2024-01-12,AAPL,190,1.1\n", "chain.csv", "options"),
        ("Date,Value\n2024-01-12,0.24\n", "AAPL_dividends.csv", "if they are prices"),
        ("date,aapl,msft\n2024-01-12,1,2\n", "prices.csv", "capitals"),
    ],
    ids=range(4),
)
def test_numbers_that_may_be_no_closes(read_text, content, name, words):
    assert words in read_text(content, name).refusal


def test_a_list_of_buys_and_sells_holds_no_closes(read_text):
    content = "Date,Ticker,Type,Price\n2024-03-04,NVDA,Buy,850\n2024-03-05,NVDA,Sell,860\n"
    assert "'Type' suggests transactions" in read_text(content).refusal


@pytest.mark.parametrize(
    "values, kind", [(pl.col("close").pct_change(), "returns"), (pl.col("volume"), "volumes")], ids=range(2)
)
def test_a_wide_table_of_other_numbers_holds_no_closes(lake, save, data, values, kind):
    files = [data / f"universe/sp500_2013_2018/{symbol}_data.csv.gz" for symbol in ("KO", "IBM")]
    rows = pl.concat(pl.read_csv(file).head(40).with_columns(value=values) for file in files)
    path = save(rows.pivot("Name", index="date", values="value").write_csv())
    assert f"behave like {kind}" in lake.import_files(path).refusals[0].reason
    assert lake.import_files(path, asset_class="MACRO").exit_code == 0
    assert sorted(lake.instruments()["symbol"]) == ["IBM.IDX", "KO.IDX"]


def test_unknown_names_in_capitals_are_no_tickers(data, read_text):
    bars = pl.read_csv(data / "yahoo/non_us/SAN.MC.csv", n_rows=30).select(pl.nth(0, 1, 2, 3, 4))
    bars.columns = ["DATA", "ABERT", "MAXI", "MINI", "FECH"]
    options = read_text(bars.write_csv(), "SAN.MC.csv").refusals[0].options
    assert options == {"columns": "open=2,high=3,low=4,close=5"}


def test_four_tickers_are_never_one_bar(exports):
    columns = "date=1,open=2,high=3,low=4,close=5,volume=6"
    assert "not the open" in read_all(exports / "refinitiv_wide", columns=columns, symbol="AAPL").refusal


@pytest.mark.parametrize(
    "content, options",
    [
        ("Date,RSI\n2024-01-12,55\n", {"columns": "close=2"}),
        ("Date,USD,GBP\n2024-01-12,1.1,0.8\n", {"columns": "close=USD", "symbol": "SYMBOL"}),
        ("Date,Open,Close\n2024-01-12,1,2\n", {"columns": "open=-"}),
        (PLAIN.replace("Open,High,Low", "Avaus,Ylin,Alin"), {"columns": "open=2,high=3,low=4,close=5"}),
        (PLAIN.replace("Open,High,Low,Close", "A1,Y2,A3,P4x"), {"columns": "open=2,high=3,low=4,close=5"}),
    ],
    ids=range(5),
)
def test_columns_that_need_the_users_word(read_text, content, options):
    assert read_text(content).refusals[0].options == options
    assert read_text(content, **options | {"symbol": "ACME"}).bars["date"][0] == BARS[0][1]


@pytest.mark.parametrize("error", ["#N/A", "#N/A N/A", "#VALUE!", "#DIV/0!", "#NV", "N.A.", "Err:502"])
def test_a_spreadsheets_error_is_a_missing_price(read_text, error):
    assert read_text(PLAIN.replace("1240", error)).bars["high"].to_list() == [1250, None]


def test_a_row_with_a_spreadsheets_error_is_quarantined(lake, save):
    report = lake.import_files(save(PLAIN.replace("1200.5", "#N/A"))).report
    assert (report.inserted, report.quarantined) == (1, 1)


def largest_error(lake, symbol, theirs):
    both = lake.bars(symbol).collect().join(theirs.select(date=pl.first(), theirs="Adj Close"), "date")
    ratio = both["close"] / both["theirs"]
    assert both.height >= theirs.height - 5
    return (ratio / ratio[-1] - 1).abs().max()


def test_adjusted_prices_follow_yahoos_adjusted_close(lake, data):
    path = data / "yahoo/classic/yahoofinance-AAPL-20040819-20180120.csv"
    theirs = pl.read_csv(path, try_parse_dates=True)
    assert lake.import_files(path).report.new_actions == 22
    assert largest_error(lake, "AAPL", theirs) < 2e-6
    assert lake.bars("AAPL", adjusted=False).collect()["close"].equals(theirs["Close"], check_names=False)
    again = lake.import_files(path).report
    assert (again.updated, again.new_actions) == (0, 0)


@pytest.mark.parametrize("name", ["CALM-1d-no-bad-divs.csv", "IBE-MC-1d-no-bad-divs.csv"])
def test_the_dividends_in_an_adjusted_close_are_the_listed_ones(data, read_text, name):
    theirs = pl.read_csv(data / "yahoo/clean" / name, infer_schema_length=None).rename(str.title)
    listed = theirs.filter(pl.col("Dividends") > 0).sort(pl.first())
    content = theirs.select(pl.first(), "Open", "High", "Low", "Close", "Adj Close", "Volume").write_csv()
    days, _, values = zip(*read_text(content, name).actions, strict=True)
    assert list(days) == listed.to_series().str.head(10).to_list()
    assert values == pytest.approx(listed["Dividends"].to_list(), rel=1e-3)


def test_an_as_traded_file_gives_its_splits_too(lake, data, tmp_path):
    """Yahoo's files before 2017 were as traded, with an adjusted close rounded to cents."""
    wiki = pl.read_csv(data / "as_traded/quandl_wiki/WIKI-AAPL.csv", try_parse_dates=True)
    theirs = wiki.filter(pl.col("Date") > date(2005, 1, 1)).select(
        "Date", "Open", "High", "Low", "Close", "Volume", pl.col("Adj. Close").round(2).alias("Adj Close")
    )
    theirs.write_csv(tmp_path / "AAPL.csv")
    lake.import_files(tmp_path / "AAPL.csv")
    assert lake.sql("select value from actions where kind = 'split' order by date")["value"].to_list() == [
        2,
        7,
    ]
    assert (
        lake.sql("from actions where kind = 'dividend'").height
        == (wiki.head(theirs.height)["Ex-Dividend"] > 0).sum()
    )
    assert largest_error(lake, "AAPL", theirs) < 2e-3


def test_yahoos_false_fx_closes_are_corrected(lake, data):
    report = lake.import_files(data / "yahoo/index_fx_futures/CHFUSD=X.csv").report
    assert (report.inserted, report.skipped) == (690, 1)
    theirs = pl.read_csv(data / "yahoo/index_fx_futures/CHFUSD=X.csv", try_parse_dates=True)
    tuesday = lake.bars("CHF-USD").collect().filter(date=date(2023, 8, 22))
    assert tuesday["close"].item() == theirs.filter(Date=date(2023, 8, 23))["Open"].item()


def test_two_splits_for_one_day_both_reach_the_merge(read_text):
    assert len(read_text("Date,Stock Splits\n2020-08-31,4:1\n2020-08-31,5:1\n").actions) == 2


@pytest.mark.parametrize("nothing", [0.0, None])
def test_an_adjusted_close_is_followed_if_the_dividend_column_lists_nothing(lake, data, tmp_path, nothing):
    theirs = pl.read_csv(data / "yahoo/classic/yahoofinance-AAPL-20040819-20180120.csv", try_parse_dates=True)
    theirs.with_columns(pl.lit(nothing, pl.Float64).alias("Dividends")).write_csv(tmp_path / "AAPL.csv")
    imported = lake.import_files(tmp_path / "AAPL.csv")
    assert largest_error(lake, "AAPL", theirs) < 2e-6
    assert "worked out from its adjusted close" in imported.readings[0].notes[0]


def test_only_symbols_with_no_listed_dividend_take_them_from_the_adjusted_close(read_text):
    found = read_text(
        "Symbol,Date,Close,Adj Close,Dividends\n"
        "AAA,2024-01-11,100,98,0\nAAA,2024-01-12,98,98,0\n"
        "BBB,2024-01-11,100,97,0\nBBB,2024-01-12,97,97,2.5\n"
    )
    assert found.rows[0].actions.select("symbol", "value").sort("symbol").rows() == [("AAA", 2), ("BBB", 2.5)]


@pytest.mark.parametrize("ratio", [1.05, 1.4, 2, 0.125])
@pytest.mark.parametrize("listed_on", ["2024-01-11", "2024-01-12"])
def test_a_listed_split_is_not_taken_from_the_adjusted_close_again(read_text, ratio, listed_on):
    after = 84 / ratio
    rows = {"2024-01-10": f"84,{after}", "2024-01-11": ",", "2024-01-12": f"{after},{after}"}
    content = "".join(
        f"{day},{prices},0,{ratio if day == listed_on else 1}\n" for day, prices in rows.items()
    )
    found = read_text("date,close,adjClose,divCash,splitFactor\n" + content)
    assert found.actions == [(listed_on, "split", ratio)]
