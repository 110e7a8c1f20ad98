"""What the pages hold: the right prices, the doubts, and nothing that Plotly would reject."""

import pickle
from dataclasses import replace
from statistics import mean

import polars as pl
import pytest
from pytest import approx

from mdlake import UsageError
from tests.cli.terminal import run
from tests.pages.support import DAYS, MARKUP, SPLIT_AT, adjusted, figures_of, history, text_of
from tests.support import PRICES, daily, intraday, make_lake, night_of

COMMANDS = {
    "digest": ["digest"],
    "scan": ["scan", "close > 0", "--limit", "2"],
    "show": ["show", "AAA", "--overlay", "ema(close, 21)", "--pane", "rsi(14)"],
    "study": ["study", "up"],
    "backtest": [
        "backtest",
        "returns(n) > 0",
        "--hold",
        "3",
        "--stop",
        "k * atr(5)",
        "--param",
        "n=1,2",
        "--param",
        "k=1,2",
    ],
    "factor": ["factor", "returns(5)"],
    "pairs": ["pairs", "AAA", "BBB"],
    "breadth": ["breadth"],
}


def written(lake, name, folder):
    ended = run("--lake", lake.path, *COMMANDS[name], "--html", folder / f"{name}.html")
    assert ended.returncode == 0, ended.stderr
    return folder / f"{name}.html"


def test_plotly_knows_every_setting_of_the_figures(market, tmp_path):
    from plotly.graph_objects import Figure

    pages = (written(market, name, tmp_path) for name in COMMANDS)
    plain = [each for page in pages for each in figures_of(page) if "data" in each]
    assert len(plain) >= 10 and all(Figure(each["data"], each["layout"]).data for each in plain)


def test_small_charts_are_adjusted_like_everything_else(market, tmp_path):
    closes = adjusted("AAA")
    for result in (market.scan_result("close > 0"), market.digest()):
        [chart] = [
            each
            for each in figures_of(result.write_html(tmp_path / "page.html"))
            if each.get("title") == "AAA"
        ]
        assert chart["times"] == [str(day) for day in DAYS[-90:]]
        assert chart["close"] == approx(closes[-90:], rel=1e-5)
        assert chart["volume"][0] == approx(history("AAA")["volume"][-90] * 2, rel=1e-5)
        averages = dict(chart["overlays"])
        assert averages["SMA 20"] == approx(
            [mean(closes[at - 19 : at + 1]) for at in range(140, 230)], rel=1e-5
        )
        assert averages["SMA 200"][-32:-30] == [None, approx(mean(closes[:200]), rel=1e-5)]


def test_a_scans_cards_have_the_change_and_a_profile_has_its_notes(market, tmp_path):
    closes = adjusted("AAA")
    page = market.scan_result("close > 0", DAYS[SPLIT_AT]).write_html(tmp_path / "page.html")
    assert f" {closes[SPLIT_AT] / closes[SPLIT_AT - 1] - 1:+.2%} {MARKUP} · {MARKUP}" in text_of(page)
    assert f"Notes {DAYS[-1]} {MARKUP}" in text_of(market.show("AAA").write_html(page))


def test_a_past_hit_is_marked_and_followed_by_its_later_bars(market, tmp_path):
    result = market.scan_result('symbol == "BBB"', start=DAYS[100], end=DAYS[101])
    charts = figures_of(result.write_html(tmp_path / "page.html"))
    assert [(each["times"][each["marks"][0][0]], each["times"][-1]) for each in charts] == [
        (str(DAYS[at]), str(DAYS[at + 20])) for at in (100, 101)
    ]


def test_a_large_chart_has_its_lines_and_actions(market, tmp_path):
    result = market.show("AAA", adjusted=False, bars=10, overlays="top=close + 1", panes="2 * volume")
    [chart] = figures_of(page := result.write_html(tmp_path / "page.html"))
    bars = history("AAA").tail(10)
    assert chart["close"] == approx(bars["close"].to_list()) and "as traded" in text_of(page)
    assert chart["overlays"] == [["top", approx((bars["close"] + 1).to_list())]]
    assert chart["panes"] == [["2 * volume", approx((bars["volume"] * 2).to_list(), rel=1e-5)]]
    assert chart["marks"] == [[6, "S", "split 2"], [7, "D", "dividend 2"]]


def test_a_tear_sheet_shows_the_backtests_own_figures(market):
    result = market.backtest(rank="returns(5)", top=3, rebalance="monthly")
    drawn = figures_of(page := result.write_html())
    [equity] = [each for each in drawn if len(each["data"]) == 4]
    curves = {each["name"]: each["y"] for each in equity["data"]}
    assert curves["Strategy"] == approx(result.equity["equity"].to_list())
    assert curves["SPY"] == approx(result.equity["benchmark"].to_list())
    months = " ".join(f"{each * 100:.1f}" for each in result.by_month.filter(year=2024)["return"])
    assert f"2024 {result.by_year['return'][0]:+.1%} {months}" in text_of(page)


def test_a_studys_search_is_a_table_or_a_heat_map(market):
    def page(horizons):
        return text_of(market.study("returns(n) > 0", horizons, params={"n": [1, 2, 3]}).write_html())

    assert "Each combination" in page(5) and "horizon = 1 horizon = 5" in page([1, 5])


def test_a_companys_quarters_are_charted_and_listed(market):
    profile = market.show("BBB")
    quarter = {
        "period_end": [DAYS[19]],
        "revenue": 5.25e9,
        "net_income": -2e8,
        "eps": -0.5,
        "currency": "USD",
    }
    quarters = pl.concat([profile.quarters, pl.DataFrame(quarter)], how="diagonal")
    page = replace(profile, quarters=quarters).drawn_from(*profile.source).write_html()
    assert f"{DAYS[19]} 5.25B -0.50 -200M" in text_of(page)
    assert [each["y"] for each in figures_of(page)[1]["data"]] == [[5.25e9], [-2e8]]


def test_a_large_price_keeps_its_cents(lake):
    lake.ingest(daily([81_101.25, 81_234.56]))
    for result in (lake.show("AAA"), lake.scan_result("close > 0")):
        assert figures_of(result.write_html())[0]["close"] == [81_101.25, 81_234.56]


def test_intraday_hits_get_intraday_charts(lake, tmp_path):
    lake.ingest(intraday([10, 11, 12], night_of(DAYS[0]).replace(hour=15, minute=0)), "5m")
    [chart] = figures_of(lake.scan_result("close > 0", timeframe="5m").write_html(tmp_path / "page.html"))
    assert (chart["times"][-1], chart["close"]) == ("2024-03-04 15:10 UTC", [10, 11, 12])


def test_every_page_says_that_an_instrument_is_in_doubt(own_market, tmp_path):
    halved = history("AAA").tail(2).with_columns(pl.col(PRICES) / 2, pl.col("volume") * 2)
    own_market.ingest(halved)
    assert own_market.status().doubts["symbol"].unique().to_list() == ["AAA"]
    reason = own_market.status().doubts["reason"][0]
    for name in COMMANDS:
        text = text_of(written(own_market, name, tmp_path))
        assert f"AAA: {reason}" in text, name
        assert name not in ("digest", "scan", "pairs") or "AAA in doubt" in text, name
    assert "in doubt" not in text_of(own_market.show("BBB").write_html()).lower()


def test_results_with_nothing_in_them_still_have_pages(market, lake):
    assert "0 hits" in text_of(market.scan_result("never").write_html())
    assert "No verdict" in text_of(market.study("never").write_html())
    assert "There are none" in text_of(market.backtest("never", hold=5).write_html())
    assert "No verdict" in text_of(market.factor("returns(1000)").write_html())
    assert "No member" in text_of(market.breadth(start="2001-01-01", end="2001-02-01").write_html())
    assert "No bars to scan" in text_of(lake.scan_result("close > 0").write_html())
    lake.add_members("later", "BARE")
    assert "no 1d bars" in text_of(page := lake.show("BARE").write_html())
    assert page.name == "chart-BARE.html" and page.stat().st_size < 50_000


def test_a_page_is_never_written_over_the_lake_or_half_written(market, tmp_path):
    result = market.show("BBB", details=False)
    for place in (market.path / "lake.toml", tmp_path, tmp_path / "absent" / "page.html"):
        with pytest.raises(UsageError, match=r"Name (another|a) file"):
            result.write_html(place)
    assert "[scans]" in (market.path / "lake.toml").read_text() and list(tmp_path.iterdir()) == []
    with pytest.raises(UsageError, match="changed copy"):
        replace(result, adjusted=False).write_html()


def test_a_pickled_result_leaves_the_settings_behind(market):
    result = market.scan_result("up")
    assert b"close < 0" not in (pickled := pickle.dumps(result))  # that is another scan in lake.toml
    assert pickle.loads(pickled).hits.equals(result.hits)


def test_a_notebook_shows_figures_for_breadth_and_a_table_for_a_part_of_it(market):
    breadth = market.breadth()
    assert isinstance(breadth, pl.DataFrame) and breadth._repr_html_().startswith("<iframe")
    assert "<table" in breadth.tail(3)._repr_html_()


def test_the_digest_stays_small_with_600_new_hits(tmp_path):
    lake = make_lake(tmp_path / "lake", settings='[features]\n[scans]\nup = "returns(1) > 0"')
    one = daily([20, 19.9, 20.1]).drop("symbol")
    lake.ingest(one.join(pl.DataFrame({"symbol": [f"S{number:03}" for number in range(600)]}), how="cross"))
    page = lake.digest().write_html()
    assert "600 new of 600 hits" in text_of(page) and "scan up --new" in text_of(page)
    assert len(figures_of(page)) < 30 and page.stat().st_size < 2_500_000
