"""Real downloads in many layouts. Rows and closes are those of the folder's README."""

import re
import shlex
from datetime import date, datetime

import pytest

# folder | the symbol that it must be stored under | its market | how it is read
# "at once" needs no option. "hinted" is refused, and its command is run as printed. Anything else is what
# a user would fill in for the SYMBOL or MARKET in that command.
TABLE = """
wsj_index           | DJI.IDX     | US     | DJI.IDX
kraken_ohlcvt       | BTC-USD     | CRYPTO | at once
cboe                | VIX         | US     | at once
fred                | DGS10.IDX   | US     | at once
nasdaq_index        | GSPC.IDX    | US     | ^GSPC
ecb                 | EUR-USD     | FX     | at once
coinmarketcap       | BTC-USD     | CRYPTO | BTC-USD
kaggle_coin         | AAVE-USD    | CRYPTO | hinted
histdata            | EUR-USD     | FX     | at once
tushare_pro         | 000001.XSHE | XSHE   | at once
tushare_old         | 600519.XSHG | XSHG   | at once
akshare             | 300750.XSHE | XSHE   | hinted
baostock            | 000300.XSHG | XSHG   | at once
netease             | 600519.XSHG | XSHG   | hinted
tongdaxin           | 600000.XSHG | XSHG   | hinted
kiwoom              | 005930.XKRX | XKRX   | 005930
nikkei              | N225.IDX    | XTKS   | N225.IDX
finam_daily         | SBER.XMOS   | XMOS   | hinted
finam_fx            | EUR-USD     | FX     | at once
finam_minute        | SBER.XMOS   | XMOS   | XMOS
moex_iss            | SBER.XMOS   | XMOS   | at once
stooq_bulk          | AAPL        | US     | at once
metatrader4         | EUR-USD     | FX     | at once
forexsb             | AUD-CAD     | FX     | at once
bse                 | RVNL.XBOM   | XBOM   | RVNL
nse_index           | NIFTY.IDX   | XNSE   | NIFTY.IDX
niftyindices        | CNX100.IDX  | XBOM   | CNX100.IDX
firstrate_stock     | AAPL        | US     | at once
firstrate_future    | ES.FUT      | FUT    | at once
metastock_bossa     | PKNORLEN.XWAR | XWAR | at once
amibroker_cophieu68 | FPT.XSTC    | XSTC   | XSTC
ariva               | XAU-EUR     | FX     | XAU-EUR
bloomberg_ohlc      | SPX.IDX     | US     | at once
refinitiv_wide      | AAPL        | US     | at once
fxcm                | EUR-USD     | FX     | at once
amfi_nav            | 119551.XNSE | XNSE   | at once
"""
CASES = [[cell.strip() for cell in line.split("|")] for line in TABLE.strip().splitlines()]
REFUSED = {"twse": "line 36, '2013-02-29'", "b3_cotahist": "fixed-width"}


@pytest.fixture(scope="module")
def readme(exports):
    """The path, the number of rows, and the time and value of one close, by folder."""
    row = r"^\| `((\w+)/[^`]+)` \| (\d+) \| ([\d-]+(?: [\d:+]+)?)[^|]*: ([\d.]+) \|"
    found = re.findall(row, (exports / "README.md").read_text(encoding="utf-8"), re.MULTILINE)
    return {
        folder: (exports / path, int(rows), when, float(close)) for path, folder, rows, when, close in found
    }


def follow(lake, refusal, blank):
    """Run the command at the end of a refusal."""
    command = re.search(r"`mdlake import (.*)`\.$", refusal.reason)[1]
    path, *words = shlex.split(re.sub(r"\b(SYMBOL|MARKET)\b", blank, command))
    options = {name[2:].replace("-", "_"): value for name, value in zip(words[::2], words[1::2], strict=True)}
    return lake.import_files(path, **options)


def test_the_table_covers_every_file(exports, readme):
    folders = {path.parent.name for path in exports.glob("*/*")}
    assert {case[0] for case in CASES} | REFUSED.keys() == readme.keys() == folders


@pytest.mark.parametrize("folder, symbol, market, how", CASES, ids=[case[0] for case in CASES])
def test_each_file_is_read_right_or_its_hint_works(lake, readme, folder, symbol, market, how):
    path, rows, when, close = readme[folder]
    imported = lake.import_files(path)
    if how != "at once":
        (refusal,) = imported.refusals
        assert lake.instruments().is_empty()
        assert ("Fill in" in refusal.reason) == (how != "hinted")
        imported = follow(lake, refusal, how)
    assert (imported.refusals, imported.report.failed) == ([], 0)
    assert lake.instruments().filter(symbol=symbol)["market"].to_list() == [market]

    timeframe = imported.readings[0].timeframe
    bars = lake.bars(symbol, timeframe, adjusted=False).collect()
    # For these the README counts one symbol's rows, or leaves out repeated ones.
    by_bars = folder in ("ecb", "refinitiv_wide", "moex_iss")
    assert (bars.height if by_bars else imported.report.received) == rows
    at = {"ts": datetime.fromisoformat(when)} if timeframe.intraday else {"date": date.fromisoformat(when)}
    assert bars.filter(**at)["close"].to_list() == [pytest.approx(close, rel=1e-9)]


@pytest.mark.parametrize("folder", REFUSED)
def test_files_that_cannot_be_read_say_why(lake, readme, folder):
    (refusal,) = lake.import_files(readme[folder][0], dry_run=True).refusals
    assert REFUSED[folder] in refusal.reason


def test_coinmarketcaps_id_is_no_symbol_even_with_a_market(lake, readme):
    (refusal,) = lake.import_files(readme["coinmarketcap"][0], market="CRYPTO", dry_run=True).refusals
    assert refusal.options == {"symbol": "SYMBOL"}
