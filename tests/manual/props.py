"""The files and instruments that a page's examples speak of."""

import shutil
from datetime import UTC, date, datetime
from pathlib import Path

import polars as pl

from tests.conftest import shared_folder
from tests.support import daily, intraday

SP500 = "universe/sp500_2013_2018"
# Real files, by the names that the pages give them.
FILES = {
    "prices": {"AAPL.csv": "as_traded/tiingo/AAPL_2017_2022.csv"},
    "import": {
        "downloads/THYAO.IS.csv": "yahoo/non_us/THYAO.IS.csv",
        "more/2018/AOS.csv.gz": f"{SP500}/AOS_data.csv.gz",
        "Datos históricos del IBEX 35.csv": "exports/investing_com/Datos históricos del IBEX 35.csv",
        "bist_weekly.csv": "exports/investing_com/bist_weekly_semicolon.csv",
    },
    "quality": {"faulty/AOS.csv.gz": f"{SP500}/AOS_data.csv.gz"},
    "repair": {
        **{f"faulty/{name}.csv.gz": f"{SP500}/{name}_data.csv.gz" for name in ("LNT", "AOS", "EBAY")},
        "faulty/AET.L.csv": "yahoo/bad_and_fixed/AET-L-1d-100x-error.csv",
    },
    "live": {"XRP_ETH-trades.parquet": "crypto/freqtrade/XRP_ETH-trades.parquet"},
}
TEXTS = {
    "Downloads/prices/BP.L.csv": "Date,Open,High,Low,Close,Volume\n2024-03-04,470,475,468,472,1000\n"
    "2024-03-05,472,476,469,471,1200\n",
    "watchlist.txt": "JPM\nV\n",
    "changes.csv": "date,added,removed\n2024-03-18,MSFT,KO\n",
    "scores.csv": "symbol,date,Score,Short Interest %\nKO,2026-11-02,0.8,1.2\nPEP,2026-11-02,0.3,2.5\n"
    "KO,2026-11-23,-0.1,1.4\n",
    "screen.csv": "symbol,sector\nKO,Drinks\n",
}


def set_out(page, lake, request):
    for name, text in TEXTS.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text, encoding="utf-8")
    for name, source in FILES.get(page, {}).items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(request.getfixturevalue("data") / source, name)
    if page == "repair":
        lake.import_files("faulty", basis="traded")
        lake.ingest(intraday([500, 501], datetime(2026, 3, 2, 14, 30, tzinfo=UTC), 60, "SPY"), "1h")
        lake.ingest(daily([30, 29], "KAP", date(2022, 7, 12), dividend=[0.0, 1.0]))
    elif page == "symbols":
        starts = {"FB": date(2022, 6, 1), "TWTR": date(2022, 10, 3), "GOOG": date(2013, 1, 2)}
        starts |= dict.fromkeys(["BGU", "SPXL"], date(2012, 6, 25))
        lake.ingest(pl.concat(daily([50] * 4, symbol, start) for symbol, start in starts.items()))
        lake.add("MATIC-USDT")
    elif page == "lists":
        folder = shared_folder("sources") / "lists"
        request.getfixturevalue("nowhere").recorded(folder)
        shutil.copy(folder / "ishares_IVV_2022-12-30.csv", "IVV_holdings.csv")
        lake.remove_members("sp500", None, forget=True)
    elif page == "prices":
        lake.remove(lake.instruments()["symbol"].to_list(), purge=True)
    elif page == "fundamentals":
        data, sources, symbols = (
            *map(request.getfixturevalue, ["data", "sources"]),
            "AAPL KMB NVDA PG".split(),
        )
        lake.remove(["AAPL", "NVDA"], purge=True)
        lake.import_files([data / SP500 / f"{symbol}_data.csv.gz" for symbol in symbols])
        Path("facts").mkdir()
        for symbol in symbols:
            shutil.copy(sources / f"sec/{symbol}.json.gz", "facts")
    elif page == "quality":
        lake.import_files("faulty", basis="traded")
    elif page == "status":
        lake.ingest(daily([80, 81, 80], "ACME", date(2026, 11, 23), dividend=[0.0, 0.0, 35.0]))
