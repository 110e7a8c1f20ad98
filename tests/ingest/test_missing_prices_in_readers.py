"""Whatever needs a missing price is null, and everything else works as if the price were there."""

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from tests.cli.terminal import run
from tests.support import PRICES, Clock, daily, make_lake, night_of, sessions
from tests.tui.driver import browsing

DAYS = sessions(300)
NEED_A_RANGE = {
    *["true_range", "atr", "natr", "plus_di", "minus_di", "adx", "aroon_up", "aroon_down", "cci", "mfi"],
    *["stoch_k", "stoch_d", "williams_r", "donchian_upper", "donchian_lower", "keltner_upper"],
    *["keltner_lower", "typical_price", "vwap", "session_vwap", "vwap_since", "supertrend", "sar"],
    *["adr_percent", "all_time_high", "all_time_low"],
}


def three_series():
    """The same closes with all four prices, with none but the close, and with opens of 0."""
    closes = [100 + (day * 7) % 11 + day / 50 for day in range(len(DAYS))]
    full = daily(closes, "SPY", dividend=[0.5 * (day == 150) for day in range(len(DAYS))]).with_columns(
        open=pl.col("close") - 0.5, high=pl.col("close") + 1, low=pl.col("close") - 1
    )
    nav = full.with_columns(symbol=pl.lit("NAV"), open=None, high=None, low=None)
    return pl.concat([full, nav, full.with_columns(symbol=pl.lit("OLD"), open=0.0)], how="vertical_relaxed")


@pytest.fixture(scope="module")
def lake(tmp_path_factory):
    lake = make_lake(tmp_path_factory.mktemp("missing"), Clock(night_of(DAYS[-1])))
    bars = three_series()
    lake.ingest(bars.filter(pl.col("date") < DAYS[-1]))
    lake.ingest(bars.filter(date=DAYS[-1]))
    return lake


def test_every_function_is_either_unchanged_or_null(lake):
    functions = lake.functions().filter(
        ~pl.col("example").str.contains(r'"|\b(open|high|low)\b|rank|peer|.\b(gap|atr)\(')
    )
    examples = {f"f_{name}": example for name, example in functions.select("name", "example").rows()}
    examples = {name: example for name, example in examples.items() if "(" in example}
    found = lake.features(examples).collect().partition_by("symbol", as_dict=True)
    full = found["SPY",]
    for symbol, needing in (("NAV", NEED_A_RANGE | {"gap"}), ("OLD", {"gap"})):
        null = [f"f_{name}" for name in needing]
        assert all(full[name].count() and not found[symbol,][name].count() for name in null)
        rest = [name for name in examples if name not in null]
        assert_frame_equal(found[symbol,][rest], full[rest])


def test_stored_features_and_scans_use_the_closes(lake):
    latest = lake.sql("select symbol, rsi_14, atr_14 from latest_1d order by symbol")
    assert latest["rsi_14"].n_unique() == 1
    assert latest["atr_14"].is_null().to_list() == [True, False, False]
    assert lake.scan("rsi(14) > 0").height == 3
    assert lake.scan("atr(14) > 0")["symbol"].sort().to_list() == ["OLD", "SPY"]


def test_weekly_bars_lack_what_their_days_lack(tmp_path):
    lake = make_lake(tmp_path)
    lake.ingest(three_series().filter(pl.col("date") <= DAYS[4]))
    assert run("--lake", lake.path, "build", "1w").returncode == 0
    assert lake.sql(f"select {', '.join(PRICES)} from bars_1w order by symbol").rows() == [
        (None, None, None, 106.08),
        (None, 111.06, 99, 106.08),
        (99.5, 111.06, 99, 106.08),
    ]


@pytest.mark.parametrize("name", ["bars.csv", "bars.parquet"])
def test_an_export_comes_back_the_same(lake, tmp_path, name):
    lake.export("bars", tmp_path / name)
    copy = make_lake(tmp_path / "copy")
    copy.import_files(tmp_path / name)
    query = f"select symbol, date, {', '.join(PRICES)}, flags from adjusted_1d order by all"
    assert_frame_equal(copy.sql(query), lake.sql(query))


@pytest.mark.parametrize("symbol", ["NAV", "OLD"])
def test_a_chart_draws_the_closes(lake, symbol):
    shown = run("--lake", lake.path, "show", symbol).stdout
    assert "⠒⠒⠒ close" in shown
    assert sum("⠀" < glyph <= "⣿" for glyph in shown) > 30


@pytest.mark.asyncio
async def test_the_terminal_ui_charts_closes_at_any_zoom(lake):
    async with browsing(lake) as user:
        await user.press("6", "slash")
        await user.type("NAV")
        await user.press("enter")
        await user.sees("⠒⠒⠒ close")
        await user.press("minus")
        assert user.line(f"{DAYS[-1]}  C 108.98")
