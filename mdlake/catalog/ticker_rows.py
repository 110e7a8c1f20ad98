"""From the symbols that rows were written under to instruments: whoever held each ticker on each date."""

from collections.abc import Iterator, Mapping
from datetime import date

import polars as pl

from mdlake.catalog import succession
from mdlake.catalog.tickers import Tickers
from mdlake.model.schemas import ID
from mdlake.model.timeframes import Timeframe
from mdlake.prices import segments
from mdlake.providers.registry import newest_ticker_only
from mdlake.store import tables
from mdlake.store.snapshot import Snapshot
from mdlake.store.transaction import Transaction

_TURNS = {"symbol": pl.String, "date": pl.Date, ID: pl.Int32}
_SAME_CLOSE = 0.005


class Router:
    """`tickers` gives the ticker behind each symbol as it was written."""

    def __init__(self, snapshot: Snapshot, tickers: Mapping[str, str]) -> None:
        self._known, self._tickers = Tickers(snapshot), tickers
        self.dated = [text for text, ticker in tickers.items() if self._known.is_dated(ticker)]
        lines = {text: self._known.timeline(tickers[text]) for text in self.dated}
        self.latest = {
            text: lines[text][-1][1] if text in lines else self._known.ids[ticker]
            for text, ticker in tickers.items()
        }
        turns = [(text, *turn) for text, line in lines.items() if len(line) > 1 for turn in line]
        self._turns = pl.DataFrame(turns, _TURNS, orient="row")

    def to_latest(self, rows: pl.DataFrame) -> pl.DataFrame:
        """`rows` with the `instrument_id` of their `symbol`'s latest holder; null if it is not known."""
        # A symbol's rows mostly stand together, and looking up each run is far cheaper than each row.
        first, length = segments.bounds(rows, "symbol")
        owners = rows["symbol"][first].replace_strict(self.latest, default=None, return_dtype=pl.Int32)
        return rows.with_columns(segments.repeated(owners.to_frame(ID), length))

    def by_date(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Rows that went `to_latest`, with the `instrument_id` of their own `date`."""
        if self._turns.is_empty():
            return rows
        shared = rows.select("symbol", "date").with_row_index().join(self._turns, "symbol", "semi")
        found = (
            shared.drop_nulls()
            .sort("date")
            .join_asof(self._turns, on="date", by="symbol", check_sortedness=False)
        )
        return rows.with_columns(rows[ID].clone().scatter(found["index"], found[ID]))

    def recognise_repeats(self, snapshot: Snapshot, bars: pl.DataFrame, timeframe: Timeframe) -> None:
        """Leave a symbol's bars with its latest holder if they repeat that one's, as an export's do."""
        strays = self._strays(bars).with_columns(pl.col("latest").alias(ID))
        if strays.is_empty():
            return
        key = [ID, timeframe.key]
        stored = snapshot.read(tables.bars(timeframe), strays[ID], columns=[*key, "close"])
        same = ((pl.col("close") / pl.col("close_right") - 1).abs() < _SAME_CLOSE).fill_null(False)
        repeats = strays.join(stored, key, "left").group_by("symbol").agg(share=same.mean())
        self._turns = self._turns.join(repeats.filter(pl.col("share") > 0.5), "symbol", "anti")

    def detours(self, bars: pl.DataFrame) -> Iterator[str]:
        """A sentence for each earlier holder that gets some of `bars`."""
        for text, holder in self._strays(bars).select("symbol", ID).unique().iter_rows():
            ticker, symbol = self._tickers[text], self._known.symbols[holder]
            yield f"Bars under {ticker} went to {symbol} for the days on which it had that ticker."

    def _strays(self, bars: pl.DataFrame) -> pl.DataFrame:
        shared = bars.join(self._turns, "symbol", "semi").with_columns(latest=ID)
        return self.by_date(shared).filter(pl.col(ID) != pl.col("latest"))


def add_unknown_issuers(tx: Transaction, days: pl.DataFrame, of_the_day: bool) -> list[str]:
    """Make instruments for the bars, as `ticker, date`, that no holder can have had. Returns what to tell.

    Bars after a delisting are another company's. Most sources file a whole history under one of its
    tickers; where the ticker is known to be that `of_the_day`, any bar outside a tenure is a stranger's.
    """
    known, news = Tickers(tx), []
    for (ticker,), own in days.group_by("ticker", maintain_order=True):
        vacancies = known.vacancies(ticker)
        if not of_the_day:
            ended = known.life(known.under(ticker)[-1].holder).last < date.max
            vacancies = [span for span in vacancies if ended and span.last == date.max]
        for vacancy in vacancies:
            if own["date"].is_between(*vacancy).any():
                news.append(succession.admit(tx, ticker, vacancy, newest_ticker_only)[1])
    return news
