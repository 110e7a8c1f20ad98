"""Creating a lake, either an ordinary one or a demo on a simulated market."""

import json
from collections.abc import Mapping
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from string import Template

from mdlake.catalog import resolver, routing
from mdlake.catalog.instruments import STARTER
from mdlake.catalog.metrics import with_own_names
from mdlake.config import FILE_NAME, load_settings
from mdlake.events import Bus
from mdlake.ledger.report import Report
from mdlake.ledger.runs import Clock
from mdlake.model.enums import AssetClass
from mdlake.model.errors import StoreError, UsageError
from mdlake.pipeline import Context, DigestWriter
from mdlake.pipeline.refresh import refresh
from mdlake.research.definitions import DEFAULT_FEATURES, DEFAULT_SCANS, check_definitions
from mdlake.research.stored_features import update_features
from mdlake.store import tables
from mdlake.store.store import Store, is_lake
from mdlake.store.tree import VIEWS

_SIMULATED = "simulated"
_DEMO_SETTINGS = "# A demo lake: every price in it is simulated.\n\n[routes]\n" + "".join(
    f'{asset_class.lower()} = "{_SIMULATED}"\n' for asset_class in AssetClass
)
_DEMO_DELAY = timedelta(days=7)


def create_lake(root: Path, *, empty: bool) -> None:
    """Make a lake in `root`. Settings that are already there are kept and used."""
    if root.is_file():
        raise UsageError(f"{root} is a file. A lake is a folder: name another with --lake.")
    own_names = {VIEWS, *(table.name for table in tables.ALL)}
    if not is_lake(root) and (taken := sorted(name for name in own_names if (root / name).exists())):
        raise UsageError(
            f"{root} already has a {taken[0]}, which a lake needs for itself. Choose an empty folder."
        )
    settings = load_settings(root)
    with suppress(StoreError):  # there is no lake yet, or a damaged one, which `creation` deals with
        settings = with_own_names(settings, Store(root, Bus()).snapshot())
    routing.check_providers(settings)
    check_definitions(settings)
    with Store(root, Bus()).creation() as tx:
        if not (root / FILE_NAME).exists():
            (root / FILE_NAME).write_text(_commented_settings(), encoding="utf-8")
        for timeframes, symbols in () if empty else STARTER.items():
            resolver.add(tx, settings, symbols, timeframes=timeframes)
        update_features(tx, settings)


def _commented_settings() -> str:
    def lines(definitions: Mapping[str, str]) -> str:
        return "\n".join(f"# {name} = {json.dumps(expression)}" for name, expression in definitions.items())

    template = Template((Path(__file__).parent / FILE_NAME).read_text(encoding="utf-8"))
    return template.substitute(features=lines(DEFAULT_FEATURES), scans=lines(DEFAULT_SCANS))


def demo(root: Path, bus: Bus, clock: Clock, write_digest: DigestWriter) -> list[Report]:
    """Load simulated history as of a week ago if the lake is new, and then refresh it as of now."""
    is_new = not is_lake(root)
    if is_new and not (root / FILE_NAME).exists():
        root.mkdir(parents=True, exist_ok=True)
        (root / FILE_NAME).write_text(_DEMO_SETTINGS, encoding="utf-8")
    settings = load_settings(root)
    if any(settings.routes.provider(asset_class) != _SIMULATED for asset_class in AssetClass):
        raise UsageError(
            f"{root} is not a demo lake, and simulated prices must not get into it. Name a new folder."
        )
    if is_new:
        create_lake(root, empty=False)
    store = Store.open(root, bus)
    settings = with_own_names(settings, store.snapshot())
    history = [refresh(Context(store, settings, lambda: clock() - _DEMO_DELAY))] if is_new else []
    return [*history, refresh(Context(store, settings, clock, write_digest))]
