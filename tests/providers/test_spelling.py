import subprocess
import sys

import pytest

from mdlake.model.enums import AssetClass
from mdlake.model.errors import UsageError
from mdlake.model.markets import MARKETS
from mdlake.model.symbols import from_cqs, identify, to_cqs
from mdlake.providers.registry import NAMES, provider_class, recognise

spell = provider_class("yahoo").spell

SPELLINGS = [
    line.split()
    for line in """
    AAPL AAPL US EQUITY | THYAO.IS THYAO.XIST XIST EQUITY | SAN.MC SAN.XMAD XMAD EQUITY
    BRK-B BRK.B US EQUITY | MKC-V MKC.V US EQUITY | BAC-PL BAC.PRL US EQUITY | X-WT X.WS US EQUITY
    X-UN X.U US EQUITY | X-P X.PR US EQUITY | ^VIX VIX US MACRO | ^TNX US10Y US MACRO | DX-Y.NYB DXY FUT MACRO
    ^IBEX IBEX.IDX XMAD MACRO | ^GSPC GSPC.IDX US MACRO | XU100.IS XU100.IDX XIST MACRO
    XBANK.IS XBANK.IDX XIST MACRO | ^N225 N225.IDX XTKS MACRO | ^GDAXI DAX.IDX XETR MACRO
    000001.SS SSEC.IDX XSHG MACRO | 000001.SZ 000001.XSHE XSHE EQUITY | EURUSD=X EUR-USD FX FX
    INR=X USD-INR FX FX | CL=F CL.FUT FUT FUTURE | BTC-USD BTC-USD CRYPTO CRYPTO
    0700.HK 0700.XHKG XHKG EQUITY | VOLV-B.ST VOLV.B.XSTO XSTO EQUITY | BT-A.L BT.A.XLON XLON EQUITY
    BAJAJ-AUTO.NS BAJAJ-AUTO.XNSE XNSE EQUITY | M&M.NS M&M.XNSE XNSE EQUITY | SAP.DE SAP.XETR XETR EQUITY
    REI-UN.TO REI.UN.XTSE XTSE EQUITY | 7203.T 7203.XTKS XTKS EQUITY | SMSN.IL SMSN.ILSE ILSE EQUITY
    """.strip()
    .replace("|", "\n")
    .splitlines()
]


@pytest.mark.parametrize(("yahoo", "symbol", "market", "asset_class"), SPELLINGS)
def test_yahoo_spellings_round_trip(yahoo, symbol, market, asset_class):
    listing = recognise(f" {yahoo.lower()} ")
    assert (listing.symbol, listing.market.code, listing.asset_class) == (symbol, market, asset_class)
    assert spell(listing) == yahoo
    assert recognise(symbol, listing.market) == listing


@pytest.mark.parametrize("benchmark", sorted({market.benchmark for market in MARKETS.values()} - {None}))
def test_every_benchmark_has_a_yahoo_spelling(benchmark):
    assert recognise(spell(identify(benchmark))) == identify(benchmark)


def test_every_yahoo_suffix_is_read_back_as_its_exchange():
    tickers = {"XTKS": "1234", "XNGO": "1234", "XSAP": "1234", "XFKA": "1234"}
    exchanges = [market for market in MARKETS.values() if not market.round_the_clock]
    shares = list(filter(spell, (identify(tickers.get(each.code, "ABC"), each) for each in exchanges)))
    assert [recognise(spell(share)) for share in shares] == shares


@pytest.mark.parametrize(
    ("text", "market", "symbol"),
    [
        ("btc/usdt", None, "BTC-USDT"),
        ("USDINR=X", None, "USD-INR"),
        ("MKC.V", None, "MKC.XTSX"),
        ("MKC.V", "US", "MKC.V"),
        ("THYAO.IS", "US", "THYAO.XIST"),
        ("THYAO", "XIST", "THYAO.XIST"),
        ("VOLV-B", "XSTO", "VOLV.B.XSTO"),
        ("XYZ.QQ", "US", "XYZ.QQ"),
        *[(text, None, text) for text in ["BF.B", "X.WS", "X.U", "X.PRA", "X.RT", "X.WS.A", "NA", "CL"]],
    ],
)
def test_other_spellings(text, market, symbol):
    assert recognise(text, MARKETS.get(market)).symbol == symbol


def test_an_asset_class_places_a_bare_ticker():
    assert recognise("CL", asset_class=AssetClass.FUTURE) == recognise("CL=F")


def test_an_unknown_exchange_suffix_is_refused():
    with pytest.raises(UsageError, match=r"\.QQ.*--market"):
        recognise("XYZ.QQ")


@pytest.mark.parametrize("text", ["", "^", "=X", "=F", "A B", "EURUS=X", ".IS", "../AAPL"])
def test_what_is_no_symbol_is_refused(text):
    with pytest.raises(UsageError):
        recognise(text)


def test_providers_are_found_by_name():
    assert [provider_class(name).name for name in NAMES] == list(NAMES)
    with pytest.raises(UsageError, match="Did you mean 'binance'"):
        provider_class("binanse")


def test_spelling_loads_no_client_library():
    script = (
        "import sys; from mdlake.providers.registry import *;"
        "[provider_class(name).spell(recognise('BTC/USDT')) for name in NAMES];"
        "print(*{'yfinance', 'ccxt', 'httpx', 'pandas', 'numpy'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == []


@pytest.mark.parametrize(
    "spellings",
    """
    CpK:C.PRK CPK:CPK BACp:BAC.PR BRK.B:BRK.B SPAQ.WS:SPAQ.WS GRP.WS.A:GRP.WS.A LGC.U:LGC.U LTNr:LTN.RT
    WFw:WF.WI CpL.CL:C.PRL.CL AIIArw:AIIA.RT.WI PSApR:PSA.PRR
    """.split(),
)
def test_the_consolidated_tapes_spellings_round_trip(spellings):
    theirs, ours = spellings.split(":")
    assert (from_cqs(theirs), to_cqs(ours), recognise(theirs).symbol) == (ours, theirs, ours)


def test_a_capitalised_ticker_is_not_taken_for_a_preferred_share():
    assert [recognise(text).symbol for text in ("Hp", "Cpk", "cpk")] == ["HP", "CPK", "CPK"]
