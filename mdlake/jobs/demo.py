"""The whole refresh on a simulated market, in a lake of its own."""

from datetime import timedelta
from pathlib import Path

from mdlake.config import FILE_NAME, load_settings
from mdlake.events import Bus
from mdlake.ingest.ledger import Clock
from mdlake.ingest.report import Report
from mdlake.jobs.founding import found
from mdlake.jobs.nightly.refresh import refresh
from mdlake.model.errors import UsageError
from mdlake.model.terms import AssetClass
from mdlake.store.store import Store, is_lake

_SIMULATED = "simulated"
_SETTINGS = "# A demo lake: every price in it is simulated.\n\n[routes]\n" + "".join(
    f'{asset_class.lower()} = "{_SIMULATED}"\n' for asset_class in AssetClass
)
_DAYS_AWAY = timedelta(days=7)


def demo(root: Path, bus: Bus, clock: Clock) -> list[Report]:
    """Load history as of a week ago, unless that is done, and then refresh as of now."""
    is_new = not is_lake(root)
    if is_new and not (root / FILE_NAME).exists():
        root.mkdir(parents=True, exist_ok=True)
        (root / FILE_NAME).write_text(_SETTINGS, encoding="utf-8")
    settings = load_settings(root)
    if any(settings.routes.provider(asset_class) != _SIMULATED for asset_class in AssetClass):
        raise UsageError(
            f"{root} is not a demo lake, and simulated prices must not get into it. Name a new folder."
        )
    if is_new:
        found(root, empty=False)
    store = Store.open(root, bus)
    history = [refresh(store, settings, lambda: clock() - _DAYS_AWAY)] if is_new else []
    return [*history, refresh(store, settings, clock)]
