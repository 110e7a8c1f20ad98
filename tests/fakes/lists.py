"""Nasdaq Trader's symbol directory and the S&P 500 files on loopback, in the shape of the real ones."""

import gzip

from tests.fakes.server import Loopback

NASDAQ, OTHER = "/dynamic/SymDir/nasdaqlisted.txt", "/dynamic/SymDir/otherlisted.txt"
CONSTITUENTS = "/datasets/s-and-p-500-companies/main/data/constituents.csv"
HISTORY = "/fja05680/sp500/master/sp500_ticker_start_end.csv"


class FakeLists(Loopback):
    """Serves `files` by path. One server stands in for both providers."""

    def __init__(self):
        super().__init__()
        self.files = {}

    def answer(self, path, query):
        return (200, self.files[path], {}) if path in self.files else (404, "Not found", {})

    def directory(self, day, stocks, etfs=()):
        """`stocks` are tickers, or security names by ticker."""
        names = (
            stocks if isinstance(stocks, dict) else {each: f"{each} Inc. - Common Stock" for each in stocks}
        )
        footer = f"File Creation Time: {day:%m%d%Y}18:00|||||||\r\n"
        self.files[NASDAQ] = (
            "Symbol|Security Name|Market Category|Test Issue|Financial Status|Round Lot Size|ETF|"
            "NextShares\r\n"
            + "".join(f"{ticker}|{name}|G|N|N|100|N|N\r\n" for ticker, name in names.items())
            + f"ZVZZT|NASDAQ TEST STOCK|G|Y|N|100|N|N\r\n{footer}"
        )
        self.files[OTHER] = (
            "ACT Symbol|Security Name|Exchange|CQS Symbol|ETF|Round Lot Size|Test Issue|NASDAQ Symbol\r\n"
            + "".join(f"{each}|{each} Index ETF|P|{each}|Y|100|N|{each}\r\n" for each in etfs)
            + footer
        )

    def index(self, members, history):
        """`members` has `ticker: (cik, date added)`, and `history` has `(ticker, first day, day out)`."""
        self.files[CONSTITUENTS] = (
            "Symbol,Security,GICS Sector,GICS Sub-Industry,Headquarters Location,Date added,CIK,Founded\n"
            + "".join(
                f'{ticker},{ticker} Inc.,Financials,Regional Banks,"Tulsa, Oklahoma",{added},{cik},1902\n'
                for ticker, (cik, added) in members.items()
            )
        )
        rows = (f"{ticker},{first},{out or ''}\n" for ticker, first, out in history)
        self.files[HISTORY] = "ticker,start_date,end_date\n" + "".join(rows)

    def recorded(self, folder, year=2026):
        for path in (NASDAQ, OTHER):
            name = path.rpartition("/")[2].replace(".txt", f"_{year}.txt.gz")
            self.files[path] = gzip.decompress((folder / name).read_bytes())
        self.files[CONSTITUENTS] = (folder / "sp500_constituents.csv").read_bytes()
        self.files[HISTORY] = (folder / "sp500_ticker_start_end.csv").read_bytes()
