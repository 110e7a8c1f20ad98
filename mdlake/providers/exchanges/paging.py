"""The two ways in which venues page. Neither takes an empty, short or repeated reply for the end."""

from abc import abstractmethod
from dataclasses import replace
from typing import Any

import polars as pl

from mdlake.model.timeframes import Timeframe
from mdlake.providers.exchanges.exchange import Exchange, Span

_SMALLEST_WINDOW = 25  # one freak reply must not slow the rest of a run to a crawl
_WINDOWS_WORTH_WALKING = 10


class CursorExchange(Exchange):
    """Serves the oldest candles from a time on, passing over holes."""

    @abstractmethod
    def _latest_rows(self, span: Span) -> Any:
        """One call to the venue: its newest rows, wherever the span starts."""

    def _page(self, span: Span) -> tuple[pl.DataFrame, int]:
        reply = self._frame(self._rows(span))
        candles = span.cut(reply)
        if not reply.is_empty() and reply["time"][-1] >= span.end:
            return candles, span.end
        if not candles.is_empty():
            # Not a whole step on: after an off-grid candle the next one opens sooner.
            return candles, candles["time"][-1] + 1
        latest = self._frame(self._latest_rows(span))
        missed = span.cut(latest)
        if missed.is_empty() or latest["time"][0] <= span.slot(span.start):
            return missed, span.end
        if not reply.is_empty():
            raise self._repeated()
        # Later candles exist, and the empty reply does not say how far it looked.
        return candles, span.slot(span.start) + 1


class WindowExchange(Exchange):
    """Serves the candles inside a window, and drops the oldest if they are too many."""

    window = 300  # in candles; an instance lowers it on finding that the server gives fewer

    def _page(self, span: Span) -> tuple[pl.DataFrame, int]:
        candles, resume = self._first_window(span)
        windows_left = (min(span.end, span.now) - resume) / (self.window * span.step)
        if candles.is_empty() and span.timeframe.intraday and windows_left > _WINDOWS_WORTH_WALKING:
            resume = self._skip_idle_days(replace(span, start=resume))
        return candles, resume

    def _first_window(self, span: Span) -> tuple[pl.DataFrame, int]:
        start = span.slot(span.start)
        window = replace(span, start=start, end=min(span.end, start + self.window * span.step))
        candles = self._candles(window)
        if candles.is_empty():
            return candles, max(window.end, start + 1)
        # A late first candle is a hole or a reply cut short. Only asking for the rest tells which.
        served = candles.height
        while (first := candles["time"][0]) > start:
            earlier = self._candles(replace(window, end=first))
            if earlier.is_empty():
                break
            self.window = max(served, _SMALLEST_WINDOW)
            candles = pl.concat([earlier, candles])
        return candles, candles["time"][-1] + 1

    def _candles(self, window: Span) -> pl.DataFrame:
        reply = self._frame(self._rows(window) if window.start < window.end else [])
        candles = window.cut(reply)
        if candles.is_empty() and not reply.is_empty():
            raise self._repeated()
        return candles

    def _skip_idle_days(self, span: Span) -> int:
        """Where candles may begin again, going by the daily ones: one call passes hundreds of days."""
        days = replace(span, timeframe=Timeframe.D1)
        candles, resume = self._first_window(replace(days, start=span.start - span.start % days.step))
        active = resume if candles.is_empty() else candles["time"][0]
        # The newest daily candle may not be published yet.
        return max(span.start, min(active, span.now - days.step))
