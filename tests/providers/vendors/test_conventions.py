"""Each vendor's own spelling, units, paging and quirks, against its fake."""

import math
from datetime import date, timedelta

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from mdlake.model.enums import ActionKind
from mdlake.model.markets import MARKETS
from mdlake.model.symbols import identify
from mdlake.providers.contract import BULK_ACTIONS, BULK_BARS, LISTING_CHANGES, Cause, ProviderError
from mdlake.providers.registry import provider_class
from tests.providers.asking import actions, fetch, flat_bars, page, utc
from tests.providers.vendors.support import BARS, DAYS, FAKES, NOW, all_pages, many, spelled

each_vendor = pytest.mark.parametrize("name", FAKES)
KINDS = (ActionKind.SPLIT, ActionKind.DIVIDEND)


@pytest.mark.parametrize(
    "row",
    [
        "BRK.B     BRK.B     BRK-B.US    BRK-B     BRK.B",
        "BAC.PRL   BACpL     BAC-PL.US   BAC-P-L   BAC.PRL",
        "TY.PR     TYp       TY-P.US     TY-P      TY.PR",
        "SPAQ.WS   SPAQ.WS   SPAQ-WT.US  SPAQ-WS   SPAQ.WS",
        "GRP.WS.A  GRP.WS.A  GRP-WTA.US  GRP-WS-A  GRP.WSA",
        "LGC.U     LGC.U     LGC-UN.US   LGC-U     LGC.U",
        "LTN.RT    LTNr      LTN-RT.US   LTN-R     LTN.RT",
        "AAA.1     -         -           -         -",
        "BHP.XASX  -         BHP.AU      -         -",
        "5.XHKG    -         0005.HK     -         -",
        "BP.XLON   -         -           -         -",
    ],
)
def test_spelling(row):
    ours, *theirs = row.split()
    assert [provider_class(name).spell(identify(ours, MARKETS["US"])) or "-" for name in FAKES] == theirs


@each_vendor
def test_actions_are_those_of_the_range_and_not_those_that_are_only_announced(start, name):
    server, provider = start(name)
    listed = actions(
        (DAYS[1], "dividend", 0.5),
        (DAYS[4], "split", 0.125),
        (DAYS[6], "split", 1.05),
        (DAYS[9], "dividend", 0.25),  # which Alpaca lists under its pay date, weeks from now
        (date(2024, 3, 20), "split", 3.0),
        (date(2024, 3, 21), "dividend", 1.0),
    )
    server.serve(spelled(name, "AAA"), BARS.with_columns(volume=8_000.0 * 20), listed)
    server.page_rows = 3
    got = page(provider, "AAA", NOW)
    assert_frame_equal(got.actions, listed.head(4))
    assert_frame_equal(got.bars, BARS.with_columns(volume=8_000.0 * 20), check_exact=True)
    early = page(provider, "AAA", NOW, start=utc("2024-03-04"), end=utc("2024-03-07"))
    assert (early.actions.height, early.action_dates) == (1, (DAYS[0], DAYS[2]))
    assert_frame_equal(early.bars, got.bars.head(3), check_exact=True)


@each_vendor
def test_a_history_that_begins_late_says_nothing_of_earlier_actions(start, name):
    server, provider = start(name)
    server.serve(spelled(name, "AAA"), BARS)
    assert page(provider, "AAA", NOW, start=utc("2023-06-01")).action_dates == (DAYS[0], DAYS[-1])


@each_vendor
def test_a_spin_off_that_is_listed_as_a_split_becomes_a_factor(start, name):
    server, provider = start(name)
    server.serve(spelled(name, "AAA"), BARS, actions((DAYS[5], "split", 1.324)))
    got = page(provider, "AAA", NOW)
    assert got.actions.rows() == [(DAYS[5], "factor", pytest.approx(1 / 1.324))]
    assert_frame_equal(got.bars, BARS)


def test_alpacas_spin_off_is_valued_at_the_open_of_both_shares(start):
    server, provider = start("alpaca")
    server.serve("AAA", BARS)
    server.serve("KID", flat_bars(DAYS[5:], [140.0] * 5))
    server.spin_offs = [
        ("AAA", "KID", 4, DAYS[5]),
        ("AAA", "NONE", 1, DAYS[7]),
        ("AAA", "123CVR", 1, DAYS[8]),
    ]
    assert page(provider, "AAA", NOW).actions.rows() == [(DAYS[5], "factor", 105 / (105 + 140 / 4))]


def test_two_equal_dividends_on_one_day_are_added_up(start):
    server, provider = start("massive")
    server.serve("AAA", BARS, actions(*[(DAYS[2], "dividend", 0.3)] * 2))
    assert page(provider, "AAA", NOW).actions["value"].to_list() == [0.6]


@pytest.mark.parametrize(("name", "pair"), [("massive", "C:CADUSD"), ("eodhd", "CADUSD.FOREX")])
def test_a_dividend_in_another_currency_is_converted_or_else_unknown(start, name, pair):
    server, provider = start(name)
    paid = actions((DAYS[2], "dividend", 1.0), (DAYS[5], "dividend", 1.0), (DAYS[8], "dividend", 1.0))
    server.serve(spelled(name, "AAA"), BARS, paid.with_columns(currency=pl.Series(["CAD", "NOK", "USD"])))
    server.serve(pair, flat_bars(DAYS[:3], [0.7, 0.75, 0.8]))
    canadian, norwegian, american = page(provider, "AAA", NOW).actions["value"]
    assert (canadian, math.isnan(norwegian), american) == (0.75, True, 1.0)


@pytest.mark.parametrize(
    ("name", "body"),
    [
        ("massive", {"status": "ERROR", "error": "Something broke."}),
        ("massive", {"status": "OK", "adjusted": False, "results": [{"o": 1, "c": 1}]}),
        ("massive", {"status": "OK", "results": [{"c": 1, "t": 1710475200000}]}),
        ("tiingo", {"detail": "Something broke."}),
        ("tiingo", {}),
        ("eodhd", {}),
        ("eodhd", [{"date": "yesterday", "close": 1}]),
        ("alpaca", {"message": "Something broke."}),
        ("alpaca", {"bars": {}, "next_page_token": "again"}),
    ],
)
def test_a_reply_of_another_shape_is_not_taken_for_no_bars(start, name, body):
    server, provider = start(name)
    server.fail(200, body=body)
    assert fetch(provider, "AAA", NOW, start=NOW - timedelta(days=5)).error.cause is Cause.BAD_REPLY


def test_massive_before_the_end_of_the_day_and_on_a_holiday(start):
    server, provider = start("massive")
    server.serve("AAA", BARS)
    server.end_of_day = True
    assert [provider.market_day(many(day)).rows.height for day in (date(2024, 2, 19), *DAYS[-2:])] == [
        0,
        1,
        0,
    ]
    assert page(provider, "AAA", NOW, start=utc("2024-03-15")).bars.is_empty()
    server.first_day = DAYS[1]
    with pytest.raises(ProviderError, match="plan has no bars that old") as raised:
        provider.market_day(many(DAYS[0]))
    assert raised.value.cause is Cause.TOO_OLD


def test_massives_bars_are_unadjusted_if_they_come_adjusted_anyway(start):
    server, provider = start("massive")
    server.serve("AAA", BARS, actions((DAYS[5], "split", 3.0), (date(2024, 4, 1), "split", 2.0)))
    assert provider.market_day(many(DAYS[0])).split_adjusted == ()
    server.always_adjusted = True
    assert_frame_equal(page(provider, "AAA", NOW, end=utc("2024-03-07")).bars, BARS.head(3), check_exact=True)
    assert len(provider.market_day(many(DAYS[0])).split_adjusted) == 5


def test_massives_newer_lists_are_used_once_the_old_ones_are_gone(start):
    server, provider = start("massive")
    listed = actions((DAYS[2], "dividend", 0.3), (DAYS[5], "split", 3.0))
    server.serve("AAA", BARS, listed)
    server.reference = "/stocks/v1"
    assert_frame_equal(page(provider, "AAA", NOW).actions, listed)


@pytest.mark.parametrize("name", ["massive", "alpaca"])
def test_a_delayed_feed_gives_only_the_bars_that_it_has_in_full(start, name):
    now = utc("2024-03-15 15:02")
    server, provider = start(name, now)
    server.status, server.delay = "DELAYED", timedelta(minutes=15)
    times = [utc("2024-03-15 14:30") + timedelta(minutes=5 * at) for at in range(4)]
    server.serve("AAA", flat_bars(times, [10.0] * 4), timeframe="5m")
    assert page(provider, "AAA", now, "5m", times[0]).bars["ts"].to_list() == times[:3]


@pytest.mark.parametrize("name", ["massive", "alpaca"])
def test_a_long_intraday_range_comes_in_pages(start, name):
    server, provider = start(name)
    times = [utc("2023-12-01 15:00") + timedelta(days=at) for at in range(100)]
    server.serve("AAA", BARS, actions((date(2024, 2, 1), "split", 2.0)))
    server.serve("AAA", flat_bars(times, [10.0] * 100), timeframe="1m")
    got = page(provider, "AAA", NOW, "1m", utc("2023-10-01"))
    assert (got.bars["ts"].to_list(), got.actions.height) == (times, 1)


@pytest.mark.parametrize("name", ["massive", "eodhd", "alpaca"])
def test_many_symbols_come_as_each_does_alone(start, name):
    server, provider = start(name)
    symbols = [spelled(name, symbol) for symbol in ("C.PRK", "CPK")]
    listed = actions((DAYS[1], "dividend", 0.5), (DAYS[2], "split", 2.0), (DAYS[8], "dividend", 0.7))
    for symbol in symbols:
        server.serve(symbol, BARS, listed)
    server.page_rows, request = 1, many(DAYS[0], DAYS[3], *symbols if name == "alpaca" else ())
    if name == "alpaca":
        bars = all_pages(provider.bulk_bars, request)
    else:
        bars = pl.concat(provider.market_day(many(day)).rows for day in DAYS[:4])
    found = all_pages(provider.bulk_actions, request, KINDS)
    assert (bars.schema, found.schema) == (BULK_BARS, BULK_ACTIONS)
    for symbol in symbols:
        assert_frame_equal(found.filter(symbol=symbol).drop("symbol").sort("date"), listed.head(2))
        assert bars.filter(symbol=symbol).sort("date")["close"].to_list() == [100, 101, 102, 103]


def test_eodhd_does_not_give_an_earlier_day_for_a_holiday(start):
    server, provider = start("eodhd")
    server.serve("AAA.US", BARS)
    assert provider.market_day(many(date(2024, 3, 9))).rows.is_empty()
    assert provider.market_day(many(DAYS[0])).split_adjusted == ("volume",)


def test_eodhds_refusal_of_one_exchange_stops_no_other(start):
    server, provider = start("eodhd")
    server.fail(403)
    fetched = fetch(provider, "BHP.XASX", NOW)
    assert (fetched.error.cause, fetched.halted) == (Cause.UNSUPPORTED, False)


def test_alpaca_keeps_tickers_apart_and_names_the_symbol_that_spoils_a_batch(start):
    server, provider = start("alpaca")
    server.serve("OLD", BARS.head(5))
    server.serve("NEW", BARS.tail(5))
    server.renames = [("OLD", "NEW", DAYS[5]), ("SAME", "SAME", DAYS[5])]
    assert page(provider, "NEW", NOW).bars["date"].to_list() == DAYS[5:]
    changes = all_pages(provider.listing_changes, many(DAYS[0], DAYS[9]))
    assert changes.rows() == [("OLD", DAYS[5], "NEW", None, None)]
    with pytest.raises(ProviderError, match="BRK-B") as raised:
        provider.bulk_bars(many(DAYS[0], DAYS[9], "NEW", "BRK-B"))
    assert raised.value.cause is Cause.UNKNOWN_SYMBOL


def test_massive_tells_a_rename_from_a_delisting_and_reads_no_further_than_it_must(start):
    server, provider = start("massive")
    for at in range(6):
        server.delist(f"OLD{'ABCDEF'[at]}", date(2023, 1, 2 + at))
    server.delist("CpK", DAYS[3], name="Citigroup K", kind="PFD")
    server.delist("FB", DAYS[5], "META", name="Facebook")
    server.page_rows = 3
    changes = all_pages(provider.listing_changes, many(DAYS[0], DAYS[9], "FB", "CpK"))
    assert changes.schema == LISTING_CHANGES
    assert changes.rows() == [
        ("FB", DAYS[5], "META", "Facebook", "stock"),
        ("C.PRK", DAYS[3], None, "Citigroup K", "preferred"),
    ]
    assert len(server.requests) == 3
