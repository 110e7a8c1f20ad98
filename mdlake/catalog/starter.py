"""The instruments of a new lake, by the timeframes that they are fetched in."""

from mdlake.model.timeframes import Timeframe

_US = "AAPL MSFT NVDA AMZN GOOGL META TSLA AVGO AMD NFLX BRK.B JPM V MA UNH LLY JNJ XOM CVX WMT COST PG KO HD"
_ISTANBUL = "THYAO GARAN AKBNK ASELS BIMAS KCHOL TUPRS EREGL"
_MADRID = "SAN BBVA IBE ITX TEF REP"

STARTER: dict[tuple[Timeframe, ...], list[str]] = {
    (Timeframe.M5, Timeframe.D1): ["BTC-USDT", "ETH-USDT"],
    (Timeframe.H1, Timeframe.D1): ["SPY", "QQQ", "VIX", "US10Y", "DXY"],
    (Timeframe.D1,): [
        *_US.split(),
        *(f"{ticker}.XIST" for ticker in _ISTANBUL.split()),
        *(f"{ticker}.XMAD" for ticker in _MADRID.split()),
        "XU100.IDX",
        "IBEX.IDX",
    ],
}
