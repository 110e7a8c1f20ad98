import json
from datetime import date, timedelta

import pytest

from mdlake import InputError
from mdlake.events import Notice
from tests.cli import terminal
from tests.fakes.yahoo import CHART, SUMMARY
from tests.support import Desk, closes, column, daily, make_lake, sessions

DAYS = sessions(3, date(2025, 2, 19))
DAY = DAYS[-1]


def listed(desk, *symbols):
    for symbol in symbols:
        desk.serve(daily([10, 11, 12], symbol, DAYS[0]))
        desk.yahoo.companies[symbol] = {
            "assetProfile": {"sector": "Energy"},
            "summaryDetail": {"trailingPE": 9},
        }


def load(lake, text, **options):
    path = lake.path / "facts.csv"
    path.write_text(text, encoding=options.get("encoding", "utf-8"))
    return lake.import_fundamentals(path, **options)


def facts(lake, *names, on=None):
    return lake.fundamentals(on=on).select(*names).rows()


def test_yahoos_recorded_facts(desk, wire):
    def modules(name):
        return json.loads((wire / f"yahoo/quoteSummary_{name}.json").read_bytes())["quoteSummary"]["result"][
            0
        ]

    listed(desk, "AAPL", "QQQ")
    apple = modules("AAPL_summaryDetail") | modules("AAPL_keyStatistics") | modules("AAPL_financialData")
    # 2025-05-02 00:30 UTC, which is the 1st in New York.
    calendar = {"calendarEvents": {"earnings": {"earningsDate": [{"raw": 1746145800}, 1746446400]}}}
    desk.yahoo.companies = {"AAPL": apple | calendar, "QQQ": modules("QQQ_profile")}
    desk.refresh(DAY)
    apple, fund = desk.lake.fundamentals().to_dicts()
    expected = {
        "known": DAY,
        "currency": "USD",
        "market_value": 3688676720640,
        "shares": 15022100480,
        "pe": 38.91442,
        "forward_pe": 29.548735,
        "price_to_book": 55.328976,
        "price_to_sales": 9.320489,
        "ev_to_ebitda": 27.169,
        "next_earnings": date(2025, 5, 1),
        "next_ex_dividend": None,  # Yahoo gives the last one, of 10 February
    }
    assert {name: apple[name] for name in expected} == expected
    assert (fund["name"], fund["market_value"]) == ("Invesco QQQ Trust", None)
    assert desk.lake.links("QQQ").tradingview.endswith("=NASDAQ%3AQQQ")
    assert sorted(desk.yahoo.summaries) == ["AAPL", "QQQ"]


def test_london_is_valued_in_pounds_and_priced_in_pence(desk):
    desk.lake.add("OCDO.L")
    # Ocado's figures as Yahoo served them on 2025-02-24.
    desk.yahoo.companies["OCDO.L"] = {
        "summaryDetail": {"currency": "GBp", "marketCap": 2544151552, "previousClose": 309.3},
        "defaultKeyStatistics": {"bookValue": 1.668, "priceToBook": 185.2518, "trailingEps": -0.26},
    }
    desk.lake.refresh_fundamentals()
    assert facts(desk.lake, "currency", "market_value", "price_to_book", "pe") == [
        ("GBP", 2544151552, pytest.approx(1.85, abs=0.01), None)
    ]


def test_a_row_is_added_only_for_news_and_the_past_stays(desk):
    listed(desk, "AAA")
    for days, ratio in [(0, 9), (3, 8), (7, 9), (14, 11), (21, "Infinity")]:
        desk.yahoo.companies["AAA"]["summaryDetail"]["trailingPE"] = ratio
        desk.refresh(DAY + timedelta(days))
    assert len(desk.yahoo.summaries) == 4
    assert column(desk.lake, "select pe from fundamentals order by known") == [9, 11, None]
    assert [facts(desk.lake, "pe", on=DAY + timedelta(days)) for days in (-1, 13, 14)] == [
        [],
        [(9,)],
        [(11,)],
    ]
    assert column(desk.lake, "select known from fundamentals where superseded is null") == [
        DAY + timedelta(21)
    ]


def test_the_work_is_spread_and_misses_are_remembered(tmp_path, yahoo):
    desk = Desk(tmp_path, yahoo, "[refresh]\nfundamentals_days = 3")
    listed(desk, *(f"S{number}" for number in range(30)))
    del yahoo.companies["S0"]
    nightly = []
    for night in range(6):
        desk.refresh(DAY + timedelta(night))
        nightly.append(len(yahoo.summaries) - sum(nightly))
    assert (max(nightly), yahoo.summaries.count("S0"), desk.lake.fundamentals().height) == (10, 1, 29)


@pytest.mark.parametrize(("status", "headers"), [(404, {}), (500, {}), (403, {}), (429, {"Retry-After": 30})])
def test_a_failure_costs_no_bars_and_few_calls(tmp_path, yahoo, status, headers):
    desk, notices = Desk(tmp_path, yahoo, "[refresh]\nfundamentals_days = 1"), []
    desk.lake.events.subscribe(Notice, notices.append)
    listed(desk, "AAA", *(f"S{number}" for number in range(79)))
    yahoo.fail(status, body="<html>", headers=headers, when=lambda path, _: path.startswith(SUMMARY))
    assert (desk.refresh(DAY).exit_code, closes(desk.lake)) == (0, [10, 11, 12])
    assert len(notices) == 1 and len(yahoo.summaries) < 45
    yahoo.heal()
    desk.refresh(DAY + timedelta(1))
    assert desk.lake.fundamentals().height == 80


def test_they_are_not_asked_of_a_provider_in_trouble_or_when_turned_off(tmp_path, desk, yahoo):
    listed(desk, "AAA", "BBB")
    yahoo.fail(503, when=lambda path, _: path == f"{CHART}BBB")
    desk.refresh(DAY)
    off = Desk(tmp_path / "off", yahoo, "[refresh]\nfundamentals_days = 0")
    listed(off, "AAA")
    off.refresh(DAY)
    assert yahoo.summaries == []


def test_simulated_facts_agree_with_simulated_prices(tmp_path):
    lake = make_lake(tmp_path)
    lake.add(["AAA", "BTC-USDT"], provider="simulated")
    lake.refresh()
    [(value, shares)] = facts(lake, "market_value", "shares")
    assert value == pytest.approx(shares * closes(lake)[-1], rel=0.02)


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("symbol,sector,market_value,pe\nBRK.B,Finance,1500000000,12.5\n", {}),
        ('Screen\n\nNo.,Ticker,GICS Sector,Market Cap,P/E (TTM)\n1,brk-b,Finance,$1.5B,"12.50"\n,,,,\n', {}),
        ("Ticker;Sektör;Market cap (mn);F/K\nBRK.B;Finance;1.500,0;12,5\n", {"encoding": "cp1254"}),
    ],
)
def test_files_as_people_save_them(lake, text, options):
    lake.add("BRK.B")
    assert load(lake, text, on="2024-01-05", **options).exit_code == 0
    assert facts(lake, "known", "sector", "market_value", "pe", "currency") == [
        (date(2024, 1, 5), "Finance", 1.5e9, 12.5, "USD")
    ]


@pytest.mark.parametrize("step", [1, -1])
def test_files_add_up_in_any_order(lake, step):
    lake.add("AAA")
    texts = [
        "symbol,date,sector\nAAA,2020-01-01,Energy\nAAA,2023-01-01,Utilities\n",
        "symbol,date,pe\nAAA,2021-01-01,8\nAAA,2021-06-01,8\nAAA,2024-01-01,-3\n",
        "symbol,date,shares\nAAA,2021-01-01,5\nAAA,2022-01-01,6\n",
    ]
    for text in texts[::step] * 2:
        assert load(lake, text).problems == {}
    assert lake.sql("select year(known), sector, pe, shares from fundamentals order by known").rows() == [
        (2020, "Energy", None, None),
        (2021, "Energy", 8, 5),
        (2022, "Energy", 8, 6),
        (2023, "Utilities", 8, 6),
        (2024, "Utilities", None, 6),
    ]


def test_a_market_value_never_changes_its_currency(lake):
    lake.add("BP.L")
    load(lake, "symbol,Market Cap (USD bn)\nBP.L,90\n", on="2024-01-01")
    load(lake, "symbol,currency\nBP.L,GBX\n", on="2024-02-01")
    load(lake, "symbol,Market Cap\nBP.L,70B\n", on="2024-03-01")
    assert [facts(lake, "currency", "market_value", on=f"2024-0{month}-09")[0] for month in (1, 2, 3)] == [
        ("USD", 9e10),
        ("GBP", None),
        ("GBP", 7e10),
    ]


def test_a_past_day_is_overwritten_only_on_request(lake):
    lake.add("AAA")
    load(lake, "symbol,pe\nAAA,8\n", on="2024-01-01")
    again = load(lake, "symbol,pe\nAAA,9\nNONE,1\n", on="2024-01-01")
    assert (again.exit_code, set(again.problems), facts(lake, "pe")) == (3, {"AAA", "NONE"}, [(8,)])
    load(lake, "symbol,pe\nAAA,9\n", on="2024-01-01", replace=True)
    assert facts(lake, "pe") == [(9,)]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("symbol,close\nAAA,1\n", "no header"),
        ("symbol,pe\n", "no rows"),
        ("symbol,pe\nAAA,1\nAAA,cheap\n", "Line 3 has 'cheap'"),
        ("symbol,name,pe\nAAA,A, Inc.,1\n", "more cells"),
        ("symbol,pe\nAAA,1.234\n", "--decimal"),
        ("symbol,date,pe\nAAA,01/02/2024,1\n", "--date-format"),
        ("symbol,date,pe\nAAA,2099-01-01,1\n", "when it was known"),
        ("symbol,date,pe\nAAA,2023-12-31,1\nAAA,2024-03-31,2\n", "before its results were known"),
        ("symbol,date,pe\nAAA,,1\n", "no date"),
    ],
)
def test_a_doubtful_file_is_refused(lake, text, said):
    lake.add("AAA")
    with pytest.raises(InputError, match=said):
        load(lake, text)
    assert lake.fundamentals().is_empty()


def test_links(lake):
    pages = {
        "BRK.B": ("BRK-B", "BRK.B"),
        "THYAO.XIST": ("THYAO.IS", "BIST%3ATHYAO"),
        "SAN.XMAD": ("SAN.MC", "BME%3ASAN"),
        "BP.XLON": ("BP.L", "LSE%3ABP."),
        "VOLV.B.XSTO": ("VOLV-B.ST", "OMXSTO%3AVOLV_B"),
        "0700.XHKG": ("0700.HK", "HKEX%3A700"),
        "BTC-USDT": ("BTC-USD", "BINANCE%3ABTCUSDT"),
        "EUR-USD": ("EURUSD%3DX", "FX_IDC%3AEURUSD"),
        "VIX": ("%5EVIX", "TVC%3AVIX"),
        "DAX.IDX": ("%5EGDAXI", "XETR%3ADAX"),
        "CL.FUT": ("CL%3DF", "NYMEX%3ACL1%21"),
        "FB": ("META", "META"),
        "ETH-EUR": ("ETH-EUR", "KRAKEN%3AETHEUR"),
    }
    lake.add([*pages, "GONE"])
    lake.map("FB", "yahoo", "META", start="2022-06-09")
    lake.map("GONE", "yahoo", "GONE", end="2020-01-01")
    lake.add("ETH-EUR", provider="kraken")
    expected = [
        (
            symbol,
            f"https://finance.yahoo.com/quote/{yahoo}/",
            f"https://www.tradingview.com/chart/?symbol={chart}",
        )
        for symbol, (yahoo, chart) in pages.items()
    ]
    assert lake.link_table().rows() == sorted([*expected, ("GONE", None, None)])


def test_the_command(desk, tmp_path):
    listed(desk, "AAA")
    (tmp_path / "f.csv").write_text("Symbol,Industry,Colour\nAAA,Coal,red\nZZ,Gas,blue\n", encoding="utf-8")
    command = ["--lake", desk.lake.path, "fundamentals"]
    loaded = terminal.run(*command, "--file", tmp_path / "f.csv", "--on", "2024-01-01")
    assert loaded.returncode == 3 and "ZZ: Not in this lake" in loaded.stderr and "Colour" in loaded.stderr
    [row] = json.loads(terminal.run(*command, "--refresh", "--format", "json").stdout)
    assert (row["industry"], row["sector"], row["pe"]) == ("Coal", "Energy", 9)
    assert "https://finance.yahoo.com/quote/AAA/" in terminal.run(*command, "AAA").stdout
