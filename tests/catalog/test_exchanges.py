"""Every exchange can be named, and no symbol becomes a US stock by mistake."""

from datetime import UTC, date, datetime
from zoneinfo import ZoneInfo

import exchange_calendars
import pytest
from exchange_calendars.calendar_utils import _default_calendar_factories
from yfinance.const import _MIC_TO_YAHOO_SUFFIX

from mdlake.model import calendars
from mdlake.model.errors import UsageError
from mdlake.model.markets import MARKETS, find_market
from mdlake.providers.registry import provider_class, recognise
from tests.support import closes, daily

spell = provider_class("yahoo").spell
FUTURES_SUFFIXES = {"CBT", "CME", "NYB", "CMX", "NYM"}


def rows(text):
    return [row.split() for row in text.replace("|", "\n").splitlines() if row.strip()]


@pytest.mark.parametrize(("code", "suffix"), [each for each in _MIC_TO_YAHOO_SUFFIX.items() if each[1]])
def test_every_suffix_that_yfinance_lists_has_a_market(code, suffix):
    listing = recognise(f"ABC.{suffix}")
    assert spell(listing) == f"ABC.{suffix}"
    assert listing.asset_class == ("FUTURE" if suffix in FUTURES_SUFFIXES else "EQUITY")
    if suffix != "NX":  # yfinance gives Euronext the code of Eurex
        assert listing.market == find_market(code)


def test_every_calendar_has_a_market_in_its_zone():
    names = set(exchange_calendars.get_calendar_names(include_aliases=False)) - {"24/7", "24/5"}
    seasons = [datetime(2026, month, 15, 12, tzinfo=UTC) for month in (1, 7)]
    for market in map(find_market, names):
        if market.code not in ("FUT", "XBOG"):  # the package keeps Bogotá's hours in New York time
            theirs = _default_calendar_factories[market.calendar].tz
            assert all(
                day.astimezone(theirs).hour == day.astimezone(ZoneInfo(market.zone)).hour for day in seasons
            ), market.code
    assert {market.calendar for market in MARKETS.values()} <= {*names, "24/7", "24/5", None}


def test_a_market_without_a_calendar_has_its_own_week_and_hours():
    week = calendars.sessions(MARKETS["DSMD"], date(2026, 3, 1), date(2026, 3, 7))
    assert [f"{day:%a}" for day in week["date"]] == ["Sun", "Mon", "Tue", "Wed", "Thu"]
    assert week["close"][0] == datetime(2026, 3, 1, 10, 15, tzinfo=UTC)


@pytest.mark.parametrize(
    ("typed", "symbol", "market", "yahoo"),
    rows("""
    TEVA.TA TEVA.XTAE XTAE TEVA.TA | 2222.SR 2222.XSAU XSAU 2222.SR | NBK.KW NBK.XKUW XKUW NBK.KW
    SBER.ME SBER.XMOS XMOS SBER.ME | SBER.MISX SBER.XMOS XMOS SBER.ME | FPT.VN FPT.XSTC XSTC FPT.VN
    6623.N 6623.XNGO XNGO 6623.N | 8398.F 8398.XFKA XFKA 8398.F | 1U1.F 1U1.XFRA XFRA 1U1.F
    CEZ.PR CEZ.XPRA XPRA CEZ.PR | ECOPETROL.CL ECOPETROL.XBOG XBOG ECOPETROL.CL | AAPL.XNAS AAPL US AAPL
    BTC/USDE BTC-USDE CRYPTO BTC-USDE | BTC-USD1 BTC-USD1 CRYPTO BTC-USD1 | ETH/DOGE ETH-DOGE CRYPTO ETH-DOGE
    ETH-RLUSD ETH-RLUSD CRYPTO ETH-RLUSD | EUR/USD EUR-USD FX EURUSD=X | KWD=X USD-KWD FX KWD=X
    币安人生/USDT 币安人生-USDT CRYPTO 币安人生-USDT
    BAC.PR.A BAC.PRA US BAC-PA | BAC$L BAC.PRL US BAC-PL | BAC^L BAC.PRL US BAC-PL | BAC/PRL BAC.PRL US BAC-PL
    PSA-PR PSA.PRR US PSA-PR | ACAQ+ ACAQ.WS US ACAQ-WT | ACAQ= ACAQ.U US ACAQ-UN | ACAQ/WS ACAQ.WS US ACAQ-WT
    AIIA.R AIIA.RT US AIIA-RI | GRP+A GRP.WS.A US GRP-WTA | BRK/B BRK.B US BRK-B | MKC/V MKC.V US MKC-V
    ALA.PR.A.TO ALA-PA.XTSE XTSE ALA-PA.TO | ALA-PA.TO ALA-PA.XTSE XTSE ALA-PA.TO
    ENB.PF.A.XTSE ENB-PFA.XTSE XTSE ENB-PFA.TO | RR. RR.XLON XLON RR.L | RR..L RR.XLON XLON RR.L
    ^TA125.TA TA125.IDX XTAE ^TA125.TA | ^TA35.TA TA35.TA.IDX XTAE ^TA35.TA | ^MERV MERV.IDX XBUE ^MERV
    CLZ26.NYM CLZ26.NYM.FUT FUT CLZ26.NYM
    """),
)
def test_a_symbol_is_read_and_spelt(typed, symbol, market, yahoo):
    listing = recognise(typed)
    assert (listing.symbol, listing.market.code, spell(listing)) == (symbol, market, yahoo)
    assert recognise(symbol, listing.market) == listing


@pytest.mark.parametrize(
    ("typed", "market", "yahoo"),
    rows("ALA.PR.A XTSE ALA-PA.TO | RR. LSE RR.L | X.PR US X-P | SBER Moscow SBER.ME"),
)
def test_a_market_places_a_local_spelling(typed, market, yahoo):
    assert spell(recognise(typed, find_market(market))) == yahoo


@pytest.mark.parametrize(
    "typed", ["IBM.N", "NESN.S", "AAPL.O", "600519", "SH.000300", "BAJAJ-AUTO", "삼성전자"]
)
def test_what_is_no_us_ticker_is_refused(typed):
    with pytest.raises(UsageError, match=r"--market|not a symbol"):
        recognise(typed)


def test_the_name_of_a_list_points_to_the_list_and_to_the_index(lake):
    with pytest.raises(UsageError, match=r"add --list sp500.*\^GSPC"):
        lake.add("sp500")
    assert lake.instruments().is_empty()


def test_a_futures_exchange_lists_futures(lake):
    added = lake.add(["FDAX.XEUR", "VX"], market="XCBF")
    assert added.select("symbol", "asset_class", "currency").rows() == [
        ("FDAX.XEUR", "FUTURE", "EUR"),
        ("VX.XCBF", "FUTURE", "USD"),
    ]


def test_a_us_stock_stored_under_a_foreign_suffix_keeps_its_name(lake):
    lake.add("CEZ.PR", market="US")
    lake.ingest(daily([1, 2, 3], "CEZ.PR"))
    lake.add("CEZ.XPRA")
    assert closes(lake, "cez.pr") == [1, 2, 3]
    assert lake.mappings("CEZ.XPRA")["provider_symbol"].to_list() == ["CEZ.PR"]


def test_a_reply_that_contradicts_the_catalog_is_reported(desk):
    desk.yahoo.types["000300.SS"] = "INDEX"
    zones = {"^TOPX": "Asia/Tokyo", "000300.SS": "Asia/Shanghai", "^VIX": "America/Chicago"}
    for symbol, zone in zones.items():
        desk.serve(daily([10, 11, 12], symbol), zone=zone)
    report = desk.refresh(date(2024, 3, 6))
    reasons = dict(report.items.filter(cause="wrong market").select("symbol", "reason").rows())
    assert reasons.keys() == {"TOPX.IDX", "000300.XSHG"}
    assert "--market XTKS" in reasons["TOPX.IDX"]
    assert "--asset-class MACRO" in reasons["000300.XSHG"]

    desk.lake.remove(list(reasons), purge=True)
    desk.lake.add("^TOPX", market="XTKS")
    desk.lake.add("000300.SS", asset_class="MACRO")
    report = desk.refresh(date(2024, 3, 6))
    assert (report.failed, report.items["cause"].count()) == (0, 0)


@pytest.mark.parametrize(("stored", "typed"), [("8398.XFRA", "8398.F"), ("KQ11.IDX", "^KQ11")])
def test_a_yahoo_symbol_reaches_what_was_stored_for_it_under_another_name(lake, stored, typed):
    lake.ingest(daily([1, 2], stored))
    lake.ingest(daily([1, 2, 3], typed))
    assert lake.instruments()["symbol"].to_list() == [stored]
    assert closes(lake, typed) == [1, 2, 3]


def test_adding_on_an_exchange_that_the_provider_lacks_says_so(lake):
    assert "yahoo has no symbol for ALICORC1.XLIM" in lake.add("ALICORC1.XLIM")["note"].item()


@pytest.mark.parametrize("text, pair", [("BTCUSDT", "BTC-USDT"), ("eurusd", "EUR-USD")])
def test_a_pair_written_as_one_word_is_no_us_stock(lake, text, pair):
    with pytest.raises(UsageError, match=f"Write it {pair}"):
        lake.add(text)
    assert lake.instruments().is_empty()
