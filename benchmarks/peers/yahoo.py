"""A loopback Yahoo whose replies are made beforehand, so that it takes little from the clients' cores."""

import msgspec
import polars as pl

from benchmarks.market import LAST_STORED, night_of
from benchmarks.peers.trial import adjusted
from tests.fakes.yahoo import CHART, FakeYahoo


class ReadyYahoo(FakeYahoo):
    """Answers with all history, or with the last day where yfinance asks only to learn the time zone."""

    def __init__(self, market: pl.DataFrame) -> None:
        super().__init__(night_of(LAST_STORED))
        self.whole, self.last_day = {}, {}
        now = int(self.now.timestamp())
        for (symbol,), bars in market.partition_by("symbol", as_dict=True).items():
            actions = bars.unpivot(["dividend", "split"], index="date", variable_name="kind")
            self.serve(symbol, bars, actions.filter(pl.col("value") != (pl.col("kind") == "split").cast(int)))
            whole = self._result(symbol, "1d", 0, now)
            whole["indicators"]["adjclose"] = [{"adjclose": adjusted(bars)["close"].astype("f4").tolist()}]
            self.whole[symbol] = _reply(whole)
            self.last_day[symbol] = _reply(self._result(symbol, "1d", now - 86_400, now))

    def answer(self, path, query):
        if not path.startswith(CHART):
            return super().answer(path, query)
        return 200, (self.last_day if "range" in query else self.whole)[path.removeprefix(CHART)], {}


def _reply(result: dict) -> bytes:
    return msgspec.json.encode({"chart": {"result": [result], "error": None}})
