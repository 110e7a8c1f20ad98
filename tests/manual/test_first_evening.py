"""Follow docs/first-evening.md in an empty folder, with Yahoo and the index's files on loopback."""

import re
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import polars as pl

from mdlake import Lake
from tests.fakes.lists import FakeLists
from tests.manual.test_examples import EVENING, ROOT, check_output, examples, set_clock, shell_line
from tests.support import daily, sessions

PAGE = ROOT / "docs" / "first-evening.md"
MEMBERS = ["AAPL", "AMZN", "CAT", "CVX", "HD", "JNJ", "JPM", "KO", "MSFT", "NVDA", "PEP", "XOM"]
LEAVERS = {
    "ETSY": date(2024, 9, 23),
    "PXD": date(2024, 5, 8),
    "MRO": date(2024, 11, 26),
}  # Yahoo has only the first
DAYS = [day for day in sessions(800, date(2024, 1, 2)) if day <= EVENING.date() + timedelta(days=1)]


def random_walk(symbol, seed):
    random = np.random.default_rng(seed)
    closes = (60 * np.exp(random.normal(0.0006, 0.012, len(DAYS)).cumsum())).round(2)
    bars = daily(closes, symbol, DAYS[0], volume=random.integers(2e6, 4e6, len(DAYS)))
    bars = bars.with_columns(open=pl.col("close").shift().fill_null(pl.col("close")))
    return bars.with_columns(
        high=pl.max_horizontal("open", "close") + 0.2, low=pl.min_horizontal("open", "close") - 0.2
    )


def dips(bars, day):
    closes = {symbol: bars[symbol].filter(pl.col("date") <= day)["close"] for symbol in MEMBERS}
    return {
        symbol
        for symbol, close in closes.items()
        if close[-200:].mean() < close[-1] <= 0.97 * close[-20:].max()
    }


def test_the_first_evening_and_the_next(yahoo, tmp_path, monkeypatch):
    bars = {symbol: random_walk(symbol, seed) for seed, symbol in enumerate([*MEMBERS, "SPY", "ETSY"])}
    for symbol, history in bars.items():
        yahoo.serve(symbol, history)
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("MDLAKE_PATH", raising=False)
    monkeypatch.setattr("mdlake.cli.session._LOG_EVERY_SECONDS", float("inf"))
    with FakeLists() as lists:
        joined = date(2020, 1, 2)
        lists.index(
            {symbol: (cik, joined) for cik, symbol in enumerate(MEMBERS, 1)},
            [(symbol, joined, LEAVERS.get(symbol)) for symbol in (*MEMBERS, *LEAVERS)],
        )
        # The only departure from the page: the settings exist beforehand, to redirect the providers.
        hosts = {"yahoo": yahoo, "sp500": lists, "nasdaq": lists, "sec": lists}
        Path("lake").mkdir()
        Path("lake/lake.toml").write_text(
            "[refresh]\nfundamentals_days = 0\n"
            + "".join(
                f'[providers.{name}]\nurl = "{server.url}"\nrequests_per_second = 5000\n'
                for name, server in hosts.items()
            ),
            encoding="utf-8",
        )
        evenings = iter([EVENING, EVENING + timedelta(days=1)])
        set_clock(monkeypatch, EVENING)
        for language, text in examples(PAGE):
            if text.startswith("mdlake refresh"):
                yahoo.now = next(evenings)
                set_clock(monkeypatch, yahoo.now)
            if language == "console":
                check_output(PAGE, text)
            else:
                shell_line(text, runs=False)  # it opens a browser, or runs until it is stopped

    stored = Lake("lake").sql("select symbol from scan_hits where scan = 'my_dip'")["symbol"]
    assert set(stored) == dips(bars, DAYS[-1]) != set()
    digest = Path("lake/reports/latest.html").read_text(encoding="utf-8")
    assert "my_dip" in digest and "Buy if it holds the 200-day average." in digest
    assert set(re.findall(r"(?m)^my_dip +(\w+)", PAGE.read_text(encoding="utf-8"))) == (
        dips(bars, DAYS[-1]) - dips(bars, DAYS[-2])
    )
