import polars as pl
import pytest

from mdlake import UsageError
from tests.lists.conftest import DAYS, Market
from tests.support import daily, make_lake

GAINS = {"AAA": 1, "ADR": 3, "UNKNOWN": -1, "SPY": 9, "FUND": 8, "C.PRK": 7}


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    lake = make_lake(tmp_path_factory.mktemp("types"), settings="[features]\n[scans]\n")
    lake.ingest(pl.concat(daily([100, 100 + gain], symbol) for symbol, gain in GAINS.items()))
    for symbol, kind in {"AAA": "stock", "ADR": "adr", "FUND": "etf"}.items():
        lake.add(symbol, type=kind)
    return lake


def values(lake, expression):
    return dict(lake.scan("close > 0", columns=[f"value={expression}"]).select("symbol", "value").iter_rows())


def test_ranks_compare_like_with_like(mixed):
    assert values(mixed, "rank(close)") == {
        "ADR": 1,
        "AAA": 2,
        "UNKNOWN": 3,
        "SPY": 1,
        "FUND": 2,
        "C.PRK": None,
    }
    assert values(mixed, "rank(close, within='universe')")["ADR"] == 4


def test_the_type_is_a_field(mixed):
    assert mixed.scan("type == 'etf'")["symbol"].to_list() == ["FUND", "SPY"]
    assert values(mixed, "type")["UNKNOWN"] is None
    with pytest.raises(UsageError, match="no type 'bond'"):
        mixed.add("AAA", type="bond")


def test_breadth_counts_stocks_unless_a_universe_is_named(mixed):
    assert mixed.breadth().select("members", "advancing", "declining").row(-1) == (3, 2, 1)
    mixed.add_members("funds", ["SPY", "FUND"])
    assert mixed.breadth(universe="funds")["advancing"][-1] == 2


def test_a_file_keeps_a_preferred_share_apart_from_the_stock_with_its_letters(lake, tmp_path):
    rows = (
        f"{ticker},2019-02-01,{close},{close},{close},{close},100\n"
        for ticker, close in (("CpK", 26), ("CPK", 90))
    )
    (tmp_path / "day.csv").write_text("ticker,date,open,high,low,close,volume\n" + "".join(rows))
    lake.import_files(tmp_path / "day.csv")
    assert values(lake, "close") == {"C.PRK": 26, "CPK": 90} and lake.lookup("CpK") == "C.PRK"


def test_yahoo_names_funds_and_its_sectors_take_the_lists_names(tmp_path, lists, yahoo):
    market = Market(tmp_path / "lake", lists, yahoo, "[features]\n[scans]\n")
    market.trades("BANK", "OWN", "FUND")
    yahoo.types["FUND"] = "ETF"
    yahoo.companies = {each: {"assetProfile": {"sector": "Technology"}} for each in ("BANK", "OWN")}
    lists.index({"BANK": (1, DAYS[0])}, [("BANK", DAYS[0], None), ("LOST", "2001-01-02", "2002-01-02")])
    market.on(1).add_list("sp500")
    market.lake.add(["OWN", "FUND"])
    market.on(2).refresh()
    assert values(market.lake, "sector") == {
        "BANK": "Financials",
        "OWN": "Information Technology",
        "FUND": None,
    }
    assert values(market.lake, "type") == {"BANK": "stock", "OWN": None, "FUND": "etf"}
    assert market.lake.scan_result("close > 0").no_bar == 0  # a past member without bars is not stale
