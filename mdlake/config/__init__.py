"""`lake.toml`: every key is optional, and an unknown one is an error."""

import tomllib
from pathlib import Path
from typing import Any, get_args, get_origin

import msgspec
from msgspec import field

from mdlake.config.live import StreamSettings
from mdlake.config.nightly import (
    Fallbacks,
    FeatureHistory,
    GateSettings,
    ProviderSettings,
    RefreshSettings,
    Routes,
)
from mdlake.config.schedule import ScheduleSettings
from mdlake.config.section import Section
from mdlake.config.servers import Server
from mdlake.model.errors import UsageError, suggest

__all__ = [
    "FILE_NAME",
    "FeatureHistory",
    "GateSettings",
    "ProviderSettings",
    "RefreshSettings",
    "Settings",
    "load_settings",
]

FILE_NAME = "lake.toml"


class Settings(Section, frozen=True):
    providers: dict[str, ProviderSettings] = field(default_factory=dict)
    routes: Routes = field(default_factory=Routes)
    fallbacks: Fallbacks = field(default_factory=Fallbacks)
    on_finish: str | list[str] | None = None
    refresh: RefreshSettings = field(default_factory=RefreshSettings)
    gate: GateSettings = field(default_factory=GateSettings)
    feature_history: FeatureHistory = field(default_factory=FeatureHistory)
    stream: StreamSettings = field(default_factory=StreamSettings)
    schedule: ScheduleSettings = field(default_factory=ScheduleSettings)
    redis: Server = field(default_factory=Server)
    timescale: Server = field(default_factory=Server)
    # None means the default set, and an empty table means none.
    features: dict[str, str] | None = None
    scans: dict[str, str] | None = None

    def provider(self, name: str) -> ProviderSettings:
        return self.providers.get(name, ProviderSettings())


def load_settings(folder: Path) -> Settings:
    path = folder / FILE_NAME
    if not path.exists():
        return Settings()
    try:
        document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        _refuse_unknown_keys(document, Settings, path, "")
        return msgspec.convert(document, Settings)
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8 text. Save it again as UTF-8.") from None
    except (tomllib.TOMLDecodeError, msgspec.ValidationError) as error:
        raise UsageError(f"{path}: {str(error).replace('`$.', '`')}. Correct it and run again.") from None


def _refuse_unknown_keys(table: Any, kind: Any, path: Path, prefix: str) -> None:
    """msgspec refuses these too, but cannot name the nearest key."""
    if not isinstance(table, dict):
        return
    if get_origin(kind) is dict:
        expected = dict.fromkeys(table, get_args(kind)[1])
    elif isinstance(kind, type) and issubclass(kind, Section):
        expected = {entry.name: entry.type for entry in msgspec.structs.fields(kind)}
    else:
        return
    for key, value in table.items():
        if key not in expected:
            hint = suggest(key, expected) or f" The keys there are {', '.join(expected)}."
            raise UsageError(f"{path}: unknown key {prefix + key!r}.{hint}")
        _refuse_unknown_keys(value, expected[key], path, f"{prefix}{key}.")
