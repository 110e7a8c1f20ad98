"""The vendors' real replies, and the replies in their SDKs' tests, through the adapters."""

import gzip
import io
import json
import zipfile
from datetime import date

import polars as pl
import pytest

from mdlake.model.enums import ActionKind
from mdlake.model.markets import MARKETS
from mdlake.model.symbols import from_cqs, identify
from mdlake.providers.contract import Cause
from mdlake.providers.registry import provider_class
from tests.conftest import shared_folder
from tests.providers.asking import fetch, page, utc
from tests.providers.vendors.support import BARS, all_pages, many

NOW = utc("2025-10-05 12:00")
KINDS = (ActionKind.SPLIT, ActionKind.DIVIDEND)
EVER = date(2000, 1, 1), date(2025, 10, 1)


def real(name):
    body = (shared_folder("sources") / name).read_bytes()
    return gzip.decompress(body) if name.endswith(".gz") else body


@pytest.fixture
def replaying(start):
    def replaying(name, **replies):
        server, provider = start(name, NOW, paid=True)
        for path, files in replies.items():
            server.replay(path, tuple(real(file) if "/" in file else file for file in files.split()))
        return provider

    return replaying


def test_massives_whole_market_has_every_row_under_a_symbol_of_its_own(replaying):
    provider = replaying("massive", **{"2019-02-01": "polygon/grouped_2019-02-01.json.gz"})
    got = provider.market_day(many(date(2019, 2, 1)))
    closes = dict(got.rows.select("symbol", "close").iter_rows())
    assert (got.rows.height, len(closes), got.rows.null_count().sum_horizontal().item()) == (8_374, 8_374, 0)
    assert (closes["AAPL"], closes["BRK.B"], len(got.split_adjusted)) == (166.52, 209.19, 5)
    assert closes["CpK"] != closes["CPK"]
    assert [provider.spell(identify(from_cqs(each), MARKETS["US"])) for each in closes] == list(closes)


def test_massives_bars_of_one_ticker(replaying):
    provider = replaying(
        "massive",
        **{"day/2019-01-01/2019-01-31": "polygon/AAPL_day.json", "2022-04-12": "polygon/VERU_aggs.json.gz"},
    )
    bars = page(provider, "AAPL", NOW, start=utc("2019-01-01"), end=utc("2019-02-01")).bars
    assert (bars.height, bars.row(0)) == (21, (date(2019, 1, 2), 154.89, 158.85, 154.23, 157.92, 37_039_737))
    minutes = page(provider, "VERU", NOW, "1m", utc("2022-04-11"), utc("2022-04-13 03:00")).bars
    assert (minutes.height, minutes.row(0)) == (
        1_741,
        (utc("2022-04-11 10:30"), 4.91, 5.48, 4.55, 5.47, 7_448),
    )


def test_massives_splits_and_dividends(replaying):
    provider = replaying("massive", splits="polygon/splits.json", dividends="polygon/dividends.json")
    found = all_pages(provider.bulk_actions, many(*EVER), KINDS)
    assert found.height == 20
    assert {
        ("GOOGL", date(2022, 7, 18), "split", 20),
        ("BRW", date(2022, 5, 20), "split", 0.5),
        ("CIG.C", date(2022, 5, 2), "split", 4 / 3),
        ("AIRTP", date(2023, 8, 11), "dividend", 0.5),
    } <= set(found.rows())


def test_massives_real_next_url_and_events(start):
    server, provider = start("massive", NOW)
    # These pages list active tickers, which end nothing. The first one's `next_url` names the real host.
    pages = (
        real(f"polygon/tickers_page{number}.json").replace(b"https://api.massive.com", server.url.encode())
        for number in (1, 2)
    )
    ended = {"ticker": "FB", "delisted_utc": "2022-06-09T04:00:00Z", "composite_figi": "BBG000MM2P62"}
    server.replay("/tickers", (*pages, {"status": "OK", "results": [ended]}))
    server.replay("BBG000MM2P62/events", real("polygon/META_events.json"))
    assert all_pages(provider.listing_changes, many(*EVER)).is_empty()
    assert server.requests[1][1]["cursor"].startswith("YWN0aXZlPXRydWUm")
    renames = all_pages(provider.listing_changes, many(*EVER, "FB"))
    assert renames.rows() == [("FB", date(2022, 6, 9), "META", None, None)]


def test_tiingos_prices_are_those_that_traded(replaying):
    provider = replaying(
        "tiingo",
        **{
            "TSLA/prices": "tiingo/TSLA_daily_2012_2015.json.gz",
            "GOOGL/prices": "tiingo/GOOGL_daily.json tiingo/GOOGL_latest.json",
        },
    )
    tesla = page(provider, "TSLA", NOW)
    assert tesla.bars.row(0) == (date(2012, 1, 3), 28.94, 29.5, 27.65, 28.08, 928_100)
    assert (tesla.bars.height, tesla.actions.height) == (
        len(json.loads(real("tiingo/TSLA_daily_2012_2015.json.gz"))),
        0,
    )
    assert tesla.action_dates[1] == tesla.bars["date"].max()
    firsts = [page(provider, "GOOGL", NOW).bars["date"][0] for _ in range(2)]
    assert firsts == [date(2018, 1, 5), date(2018, 4, 12)]


def test_tiingo_and_alpaca_list_the_symbols_that_we_spell():
    with zipfile.ZipFile(io.BytesIO(real("tiingo/supported_tickers.zip"))) as archive:
        tiingo = set(pl.read_csv(archive.read(archive.namelist()[0]), infer_schema=False)["ticker"])
    alpaca = {row["symbol"] for row in json.loads(real("alpaca/assets.json.gz"))}
    for name, known, ours in [
        ("tiingo", tiingo, "BRK.B BAC.PRL TY.PR CCC.WS CHAC.U RIV.RT BAC.WS.A"),
        ("alpaca", alpaca, "BRK.B LGC.U"),
    ]:
        assert {provider_class(name).spell(identify(each, MARKETS["US"])) for each in ours.split()} <= known


def test_eodhds_bars_and_actions(replaying):
    replies = {"eod/MCD.US": "eodhd/eod_MCD.json", "div/MCD.US": "eodhd/div_MCD.json", "splits/MCD.US": "[]"}
    got = page(replaying("eodhd", **replies), "MCD", NOW)
    assert (got.bars.height, got.bars.row(0)) == (
        6,
        (date(2023, 1, 3), 263.53, 264.35, 259.51, 264.33, 2_743_800),
    )
    assert (got.actions.height, got.actions.row(0)) == (4, (date(2022, 2, 28), "dividend", 1.38))


def test_eodhds_splits_undo_its_volume(start):
    server, provider = start("eodhd", NOW, paid=True)
    server.serve("AAPL.US", BARS.head(2).with_columns(date=pl.Series([date(2020, 8, 28), date(2020, 8, 31)])))
    server.replay("splits/AAPL.US", real("eodhd/splits_AAPL.json"))
    got = page(provider, "AAPL", NOW)
    assert (got.actions.rows(), got.bars["volume"].to_list()) == (
        [(date(2020, 8, 31), "split", 4)],
        [250, 1_000],
    )


def test_eodhds_whole_exchange_agrees_with_one_history(replaying):
    replies = {
        "day/AU": "eodhd/bulk_AU_2024-09-30.json.gz",
        "day/US": "eodhd/bulk_US_AAPL.json",
        "eod/BHP.AU": "eodhd/eod_BHP.AU.json.gz",
        "splits/BHP.AU": "[]",
        "div/BHP.AU": "[]",
    }
    provider, day = replaying("eodhd", **replies), date(2024, 9, 30)
    rows = provider.market_day(many(day, market="XASX")).rows
    assert (rows.height, rows.filter(volume=0).height) == (2_425, 369)
    own = page(provider, "BHP.XASX", NOW).bars.filter(date=day)
    assert rows.filter(symbol="BHP.AU").drop("symbol").rows() == own.rows() != []
    assert provider.market_day(many(date(2023, 1, 25))).rows.select("symbol", "close").rows() == [
        ("AAPL.US", 141.86)
    ]


def test_eodhds_symbol_changes(replaying):
    changes = all_pages(replaying("eodhd", history="eodhd/symbol_changes.json").listing_changes, many(*EVER))
    assert (changes.height, changes.row(0)) == (21, ("MSPR", date(2023, 1, 3), "LIFW", None, None))


def test_alpacas_bars_over_pages(replaying):
    files = "bars_META_asof_page1 bars_META_asof_page2 bars_empty bars_multi bars_15min"
    provider = replaying("alpaca", bars=" ".join(f"alpaca/{each}.json" for each in files.split()))
    assert page(provider, "META", NOW).bars.select("date", "close").rows() == [
        (date(2022, 6, 8), 196.64),
        (date(2022, 6, 9), 184),
        (date(2022, 6, 10), 175.57),
        (date(2022, 6, 13), 164.26),
    ]
    both = all_pages(provider.bulk_bars, many(date(2022, 3, 9), None, "AAPL", "TSLA"))
    assert both.row(1) == ("TSLA", date(2022, 3, 9), 839, 860.56, 832.01, 858.97, 19_227_323)
    quarters = page(provider, "AMZN", NOW, "15m", utc("2021-10-15"), utc("2021-10-16")).bars
    assert (quarters.height, quarters["ts"][0]) == (5, utc("2021-10-15 16:00"))


def test_alpacas_corporate_actions(replaying):
    pages = "alpaca/corporate_actions_page1.json alpaca/corporate_actions_page2.json "
    provider = replaying("alpaca", actions=pages * 2)
    assert sorted(all_pages(provider.bulk_actions, many(*EVER), KINDS).rows()) == [
        ("FCF", date(2023, 5, 4), "dividend", 0.125),
        ("MNTS", date(2023, 8, 24), "split", 0.02),
        ("MSBC", date(2023, 5, 19), "split", 1.05),
        ("SRE", date(2023, 8, 22), "split", 2),
        ("ZMTBY", date(2024, 8, 7), "dividend", 0.086928),
    ]
    assert sorted(all_pages(provider.listing_changes, many(*EVER))[:, :3].rows()) == [
        ("BSAQ", date(2023, 8, 15), "VFS"),
        ("GLOP", date(2023, 7, 17), None),
        ("LSI", date(2023, 7, 20), None),
        ("MLVF", date(2023, 7, 18), None),
    ]


@pytest.mark.parametrize(
    ("name", "file"), [("eodhd", "error_401.txt"), ("tiingo", "error_403.json"), ("alpaca", "error_401.json")]
)
def test_a_real_refusal_points_to_the_key(start, name, file):
    server, provider = start(name)
    server.fail(int(file[6:9]), body=real(f"{name}/{file}"))
    error = fetch(provider, "AAPL", NOW).error
    assert error.cause is Cause.REFUSED and "Check the key in" in str(error)
