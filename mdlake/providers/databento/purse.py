"""What a run may still spend."""

from decimal import Decimal
from math import ceil
from threading import Lock

from mdlake.config import ProviderSettings
from mdlake.providers.contract import Cause, ProviderError


class Purse:
    def __init__(self, limit: float) -> None:
        self._limit, self._spent, self._lock = Decimal(str(limit)), Decimal(), Lock()

    def pay(self, cost: Decimal, what: str) -> None:
        """Count a call before it is sent. Nothing is given back, since a failed call may be billed too."""
        with self._lock:
            total = self._spent + cost
            if total <= self._limit:
                self._spent = total
                return
            spent = f", of which {_dollars(self._spent)} is spent" if self._spent else ""
        raise ProviderError(
            Cause.REFUSED,
            f"databento would charge {_dollars(cost)} for {what}, and a run's cost limit is "
            f"{_dollars(self._limit)}{spent}. To allow it, set max_cost = {ceil(total * 100) / 100:.2f} "
            "under [providers.databento] in lake.toml, or more for further symbols.",
        )


_purses: dict[int, tuple[ProviderSettings, Purse]] = {}


def purse_of(settings: ProviderSettings) -> Purse:
    """A run reads its settings once but may open a provider several times, so they identify the run."""
    if not settings.max_cost:
        return Purse(0)
    # Holding the settings keeps their id from being used again.
    return _purses.setdefault(id(settings), (settings, Purse(settings.max_cost)))[1]


def _dollars(amount: Decimal) -> str:
    return (
        f"${amount:,.2f}" if amount >= 1 or amount == round(amount, 2) else f"${Decimal(f'{amount:.3g}'):f}"
    )
