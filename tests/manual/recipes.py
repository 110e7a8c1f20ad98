"""Run the recipes of docs/notebooks.md and check their trades. `.ci/installs` supplies the libraries."""

import math
import re
from contextlib import chdir
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory

from mdlake import Lake

PAGE = Path(__file__).parents[2] / "docs" / "notebooks.md"


def check_entry(lake, condition, symbol, day, price):
    """A trade is entered at the adjusted open that follows a hit."""
    before, bar = lake.bars(symbol, end=day.date()).tail(2).collect().to_dicts()
    assert bar["date"] == day.date() and math.isclose(price, bar["open"]), (symbol, day)
    assert symbol in lake.scan(condition, on=before["date"])["symbol"], (symbol, day)


def main():
    Path("lake").mkdir()
    Path("lake/lake.toml").write_text('[routes]\nequity = "simulated"\n', encoding="utf-8")
    lake = Lake.init("lake", empty=True, clock=lambda: datetime(2026, 12, 1, 23, 30, tzinfo=UTC))
    lake.add(["SPY", "AAPL", "MSFT", "NVDA", "KO", "PEP"], universe="sp500")
    lake.refresh()
    names = {}
    for code in re.findall(r"```python\n(.*?)```", PAGE.read_text(encoding="utf-8"), re.DOTALL):
        exec(code, names)

    trades = names["portfolio"].trades.records_readable
    assert len(trades) > 10
    for trade in trades[["Column", "Entry Timestamp", "Avg Entry Price"]].to_numpy():
        check_entry(lake, "rsi(2) < 10", *trade)
    trades = names["stats"]["_trades"]
    assert len(trades) > 3
    for trade in trades[["EntryTime", "EntryPrice"]].to_numpy():
        check_entry(lake, "close > sma(close, 50)", "AAPL", *trade)
    print("The recipes for vectorbt and backtesting.py work")


if __name__ == "__main__":
    with TemporaryDirectory() as folder, chdir(folder):
        main()
