"""Whether the data can be trusted: status and gaps.

The jobs load on first use, since `status` must start quickly.
"""

from collections.abc import Iterable

import polars as pl

from mdlake.events import GapFillRequest
from mdlake.gaps.states import NOT_RECEIVED, GapState
from mdlake.lake.base import Base, ids_of
from mdlake.ledger.report import Report
from mdlake.ledger.runs import check_clock
from mdlake.live.status import open_incidents
from mdlake.model.arguments import Symbols, as_list
from mdlake.model.timeframes import Timeframe
from mdlake.status import Status, read_status


class Health(Base):
    def status(self) -> Status:
        """Whether last night's data can be trusted, and what needs attention."""
        return read_status(self._store, self.settings, self._clock(), open_incidents(self.path))

    def gaps(
        self, symbols: Symbols = None, timeframe: str | None = None, state: str | Iterable[str] | None = None
    ) -> pl.DataFrame:
        """Missing bars as of now. Filled and quarantined gaps show if `state` names them, or is "all"."""
        from mdlake.gaps import review

        snapshot, only = self._store.snapshot(), Timeframe(timeframe) if timeframe else None
        names = as_list(NOT_RECEIVED if state is None else state)
        states = list(GapState) if "all" in names else [GapState(name) for name in names]
        return review.current(snapshot, self.settings, self._clock(), ids_of(snapshot, symbols), only, states)

    def fill_gaps(
        self, symbols: Symbols = None, timeframe: str | None = None, *, again: bool = False
    ) -> Report:
        """Fetch the gaps that a provider or fallback has yet to answer for; with `again`, all of them."""
        from mdlake.pipeline import backfill

        ids, only = ids_of(self._store.snapshot(), symbols), Timeframe(timeframe) if timeframe else None
        check_clock(self._store.snapshot(), self._clock())
        return backfill.fill_gaps(self._store, self.settings, self._clock, ids, only, again)

    def request_fill(self, request: GapFillRequest) -> int:
        """Have the next refresh or fill ask for the gaps that meet a window. Returns how many there are."""
        from mdlake.gaps import review

        with self._store.transaction() as tx:
            return review.take_request(tx, self.settings, self._clock(), request)
