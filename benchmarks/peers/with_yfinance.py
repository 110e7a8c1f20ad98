"""`yfinance.download` with its threads and actions, and then one Parquet file."""

from pathlib import Path
from urllib.parse import urlsplit

import pandas as pd
import yfinance
from curl_cffi.requests import Session

from benchmarks.peers.trial import PRICES, SAMPLE, Outcome, compete
from benchmarks.timing import seconds


def confine(url: str) -> None:
    """yfinance has no setting for its hosts and makes sessions of its own, so all of them are turned."""
    send = Session.request

    def request(session, method, url_asked=None, **options):
        path = urlsplit(url_asked or options["url"]).path
        return send(session, method, **options | {"url": url + path, "allow_redirects": False})

    Session.request = request


def yahoo(folder: Path, url: str, *symbols: str) -> Outcome:
    confine(url)
    yfinance.set_tz_cache_location(str(folder / "yfinance"))
    path = folder / "yfinance.parquet"

    def download() -> None:
        yfinance.download(list(symbols), start="2000-01-01", actions=True, progress=False).to_parquet(path)

    took = seconds(download)
    stored = pd.read_parquet(path)
    answer = stored.loc[:, (slice(None), sorted(symbols)[SAMPLE])].stack().rename(columns=str.lower)
    rows = int(stored["Close"].count().sum())
    return Outcome(took, rows, answer[PRICES].rename_axis(["date", "symbol"]).reset_index())


if __name__ == "__main__":
    compete(yahoo=yahoo)
