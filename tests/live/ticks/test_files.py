from datetime import UTC, datetime

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from mdlake.formats import sources
from tests.cli import terminal
from tests.support import OHLCV, column, make_lake

WHEN = datetime(2024, 3, 4, 15, 0, 1, 500_000, tzinfo=UTC)
MS = 1709564401500


@pytest.fixture
def lake(tmp_path):
    return make_lake(tmp_path / "lake")


def imported(lake, name, text, **options):
    file = lake.path.parent / name
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text)
    return lake.import_files(file, **options)


def test_real_trades_rebuild_the_exchanges_candles(lake, data):
    assert lake.import_files(data / "crypto/freqtrade/XRP_ETH-trades.parquet").new_ticks == 12_477
    for timeframe, count in [("1m", 2468), ("5m", 705)]:
        # The trades stop inside the last candle, so nothing shows that it is whole.
        theirs = pl.read_ipc(data / f"crypto/freqtrade/XRP_ETH-{timeframe}.feather").head(-1)
        ours = lake.bars("XRP-ETH", timeframe).collect()
        assert ours.height == count
        assert ours["ts"].to_list() == theirs["date"].to_list()
        assert_frame_equal(ours[OHLCV], theirs[OHLCV], rel_tol=1e-9, abs_tol=0)
    assert lake.gaps().is_empty()  # 1,091 minutes had no trade


def test_identical_looking_trades_all_count_and_only_once(lake, data, tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "CHUNK_ROWS", 20_000)
    monkeypatch.setattr(sources, "CHUNK_BYTES", 300_000)
    assert lake.import_files(data / "ticks/lean/tick").new_ticks == 25_351 + 43_342
    again = lake.import_files(data / "ticks/lean/tick")
    assert (again.new_ticks, again.report.received, again.exit_code) == (0, 0, 0)

    vendor = make_lake(tmp_path / "vendor")
    vendor.import_files(data / "ticks/lean/minute")
    both = lake.sql("from bars_1m").join(vendor.sql("from bars_1m"), "ts")
    assert (both.height, (both["volume"] == both["volume_right"]).sum()) == (862, 854)


def test_a_file_that_stops_within_a_minute_makes_no_candle(lake, data):
    assert lake.import_files(data / "crypto/trades").new_ticks == 2001 + 10
    assert column(lake, "from bars_1m") == []


@pytest.mark.parametrize(
    ("name", "text", "symbol", "rest"),
    [
        ("BTCUSDT-trades-2024-03-04.csv", f"7,10.5,2,21,{MS},True,True", "BTC-USDT", "sell 7 binance-raw"),
        ("BTCUSDT-aggTrades-2024-03.csv", f"7,10.5,2,1,3,{MS},False", "BTC-USDT.PERP", "buy 7 binance-agg"),
        (
            "tardis.csv",
            "exchange,symbol,timestamp,local_timestamp,id,side,price,amount\n"
            f"binance,BTCUSDT,{MS}000,{MS}000,7,buy,10.5,2",
            "BTC-USDT",
            "buy 7 tardis-binance",
        ),
        (
            "BTCUSDT-aggTrades-2024-03.csv",
            f"7,10.5,2,1,3,{MS}000,False,True",
            "BTC-USDT",
            "buy 7 binance",
        ),
        (
            "futures/um/BTCUSDT-trades-2024-03.csv",
            f"id,price,qty,quote_qty,time,is_buyer_maker\n7,10.5,2,21,{MS},false",
            "BTC-USDT.PERP",
            "buy 7 binance-raw",
        ),
        ("XRP_ETH-trades.json", f'[[{MS},"7",null,"sell",10.5,2.0,21.0]]', "XRP-ETH", "sell 7 file"),
        (
            "XRP_USDT_USDT-trades.json",
            f'[[{MS},"7",null,"buy",10.5,2.0,21.0]]',
            "XRP-USDT.PERP",
            "buy 7 file",
        ),
        (
            "AAPL_ticks.csv",
            "time,price,size,exchange\n2024-03-04 10:00:01.5,10.5,2,Q",
            "AAPL",
            "None None file",
        ),
        (
            "t.csv",
            "Symbol;Date;Time;Price;Qty\nSAN.MC;2024-03-04;16:00:01.5;10,5;2",
            "SAN.XMAD",
            "None None file",
        ),
    ],
)
def test_layouts(lake, name, text, symbol, rest):
    assert imported(lake, name, text).refusals == []
    [tick] = lake.ticks().rows(named=True)
    assert (tick["symbol"], tick["ts"], tick["price"], tick["quantity"]) == (symbol, WHEN, 10.5, 2)
    assert f"{tick['side']} {tick['trade_id']} {tick['venue']}" == rest


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (f"time,price,size\n{MS},10,1\n{MS},ten,1", "'ten' in line 3 is not a number"),
        (f"time,price,size\n{MS},10,1\n{MS},10,1\nsoon,10,1", "'soon' in line 4 is not a time"),
        ("date,price,amount\n2024-03-04,10,1\n2024-03-05,11,1", "too round"),
        ("time,price,size\n", "no rows"),
        (f"time,symbol,bid,ask\n{MS},AAPL,10,11", "quotes"),
        (
            f"exchange,timestamp,local_timestamp,is_snapshot,side,price,amount\nx,{MS},{MS},true,bid,1,1",
            "quotes",
        ),
    ],
)
def test_nothing_is_taken_from_a_file_that_is_refused(lake, text, reason):
    [refusal] = imported(lake, "AAPL.csv", text).refusals
    assert reason in refusal.reason
    assert lake.ticks().is_empty()


def test_a_busy_afternoon_is_not_judged_by_the_slow_morning(lake):
    times = [MS - 3_000_000, *range(MS, MS + 80_000, 50)]
    imported(lake, "AAPL.csv", "time,price,size\n" + "".join(f"{time},10,1\n" for time in times))
    assert column(lake, "select minute(ts) from bars_1m order by ts") == [0]


def thin_file(ids, start):
    """A trade every 25 seconds."""
    return "time,price,size,id\n" + "".join(f"{start + n * 25_000},{10 + n},1,{n}\n" for n in ids)


def test_a_cut_file_makes_no_edge_candle_until_its_neighbour_comes(lake):
    imported(lake, "a/AAPL.csv", thin_file(range(1, 7), MS))  # from 15:00:26 to 15:02:31
    assert lake.sql("select minute(ts), volume from bars_1m").rows() == [(1, 2)]
    imported(lake, "b/AAPL.csv", thin_file(range(7, 10), MS))
    assert lake.sql("select minute(ts), volume from bars_1m order by ts").rows() == [(1, 2), (2, 3)]


@pytest.mark.parametrize(
    ("start", "candle"), [(MS - 1_800_000, (30, 3)), (MS + 21_525_000, (59, 2))], ids=["open", "close"]
)
def test_a_file_that_reaches_a_bell_makes_the_candle_there(lake, start, candle):
    imported(lake, "AAPL.csv", thin_file(range(4 if start < MS else 3), start))
    assert lake.sql("select minute(ts), volume from bars_1m").rows() == [candle]


def test_rows_that_are_no_trades_are_counted(lake):
    result = imported(lake, "AAPL.csv", f"time,price,size\n{MS},10,1\n{MS},,1\n{MS},0,1\n{MS},10,-1")
    assert (result.new_ticks, sum(result.readings[0].left_out.values())) == (1, 3)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_an_export_comes_back_the_same(lake, data, tmp_path, suffix):
    lake.import_files(data / "crypto/trades")
    file, other = tmp_path / f"out.{suffix}", make_lake(tmp_path / "other")
    assert terminal.run("--lake", lake.path, "export", "ticks", "--to", file).returncode == 0
    assert lake.import_files(file).new_ticks == 0
    assert other.import_files(file).new_ticks == 2011
    assert_frame_equal(other.ticks(), lake.ticks())


@pytest.mark.parametrize(("folder", "symbol"), [("klines", "BTC-USDT"), ("futures/um", "BTC-USDT.PERP")])
def test_only_its_folder_makes_a_binance_file_a_perpetual(lake, folder, symbol):
    row = "1735689600000,1,1,1,1,1,1735689659999,1,1,1,1,0"
    [reading] = imported(lake, f"{folder}/BTCUSDT-1m-2025-01.csv", row, dry_run=True).readings
    assert reading.symbols == (symbol,)
    assert "--symbol" in reading.notes[0]


def test_the_notation_of_trades_is_found_beyond_their_first_rows(lake):
    early = "".join(f"03/04/2024 15:00:{n % 60:02}.{n:03}Z;10;1\n" for n in range(70))
    text = f"time;price;size\n{early}15/04/2024 15:00:01Z;10,250;0,5\n"
    assert imported(lake, "AAPL.csv", text).refusals == []
    ticks = lake.ticks()
    assert (ticks["ts"].min().month, ticks["price"][-1], ticks["quantity"][-1]) == (4, 10.25, 0.5)


@pytest.mark.parametrize(("name", "column"), [("GENSOL_trades.csv", ""), ("day.csv", "symbol")])
def test_trades_of_a_share_whose_ticker_ends_like_a_coin_stay_in_the_given_market(lake, name, column):
    text = f"time,price,size,{column or 'note'}\n2024-03-04T05:00:01Z,950.5,10,GENSOL\n"
    assert imported(lake, name, text, market="XNSE").new_ticks == 1
    assert lake.ticks()["symbol"].to_list() == ["GENSOL.XNSE"]


def test_a_trade_with_an_unquoted_comma_refuses_its_file(lake):
    text = "time,price,size\n2024-03-04T15:00:01Z,999.5,10\n2024-03-04T15:00:02Z,1,000.5,10\n"
    result = imported(lake, "ACME.csv", text)
    assert result.new_ticks == 0
    assert "Line 3 has more cells than the header" in result.refusals[0].reason
