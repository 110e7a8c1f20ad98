"""The settings in `lake.toml`, one class per section. Keys are optional, and an unknown one is an error."""

import os
import tomllib
from pathlib import Path
from string import Template
from types import UnionType
from typing import Annotated, Any, Literal, get_args, get_origin

import msgspec
from msgspec import Meta, field

from mdlake.model.enums import AssetClass
from mdlake.model.errors import UsageError, suggest

FILE_NAME = "lake.toml"

Count = Annotated[int, Meta(ge=1, le=36_500)]
Positive = Annotated[float, Meta(gt=0)]
NotNegative = Annotated[float, Meta(ge=0)]
# Times are bounded, since clocks and timeouts overflow on a huge one. TOML can even say `inf`.
Seconds = Annotated[float, Meta(ge=0, le=7 * 86_400)]
Minutes = Annotated[int, Meta(ge=0, le=1440)]
PositiveSeconds = Annotated[float, Meta(gt=0, le=7 * 86_400)]


class Section(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    pass


class ProviderSettings(Section, frozen=True):
    """One provider's settings. A limit that is not set has the provider's own default."""

    url: Annotated[str, Meta(pattern=r"^https?://[^/\s]+")] | None = None
    requests_per_second: Positive | None = None
    concurrency: Annotated[int, Meta(ge=1, le=64)] | None = None
    attempts: Annotated[int, Meta(ge=1, le=20)] = 4
    backoff_seconds: Seconds = 0.5
    max_wait_seconds: NotNegative = 60
    timeout_seconds: PositiveSeconds = 20
    seed: int = 0
    max_cost: NotNegative = 0  # US dollars per run, for providers that bill each call
    dataset: str | None = None
    contact: str | None = None  # a name and an e-mail address, which the SEC requires
    paid: bool = False  # the account is not on the free plan, whose limits are the defaults
    history_days: Count | Literal["all"] | None = None  # how far back a paid plan goes


class Routes(Section, frozen=True):
    equity: str = "yahoo"
    crypto: str = "binance"
    fx: str = "yahoo"
    macro: str = "yahoo"
    future: str = "yahoo"

    def provider(self, asset_class: AssetClass) -> str:
        return str(getattr(self, asset_class.lower()))


class Fallbacks(Section, frozen=True):
    """The provider to ask when an instrument's own is down, lacks some bars, or is in doubt."""

    equity: str | None = None
    crypto: str | None = None
    fx: str | None = None
    macro: str | None = None
    future: str | None = None

    def provider(self, asset_class: AssetClass) -> str | None:
        name: str | None = getattr(self, asset_class.lower())
        return name


class RefreshSettings(Section, frozen=True):
    overlap_days: Count = 5
    intraday_overlap_days: Count = 1
    action_days: Count = 45
    intraday_first_days: Count = 60
    audit_days: Annotated[int, Meta(ge=0, le=3_650)] = 28  # 0 turns audits off
    market_requests: Count = 12  # a night's requests for a market that is read by the day
    fundamentals_days: Annotated[int, Meta(ge=0)] = 7  # 0 turns them off


class ClassRules(Section, frozen=True):
    min_volume: NotNegative = 0
    large_move: Positive = 0.3
    stale_after_days: Count = 3


class CryptoRules(ClassRules, frozen=True):
    large_move: Positive = 0.5
    stale_after_days: Count = 1


class MacroRules(ClassRules, frozen=True):
    large_move: Positive = 1.5


class GateSettings(Section, frozen=True):
    strict: bool = False
    rounding: NotNegative = 1e-6
    split_tolerance: Positive = 0.25
    settle_minutes: Annotated[float, Meta(ge=0, le=7 * 1_440)] = 30
    alert_after: Count = 3
    tolerated_share: Annotated[float, Meta(ge=0, le=1)] = 0.02  # of the members that came from lists
    equity: ClassRules = field(default_factory=ClassRules)
    crypto: CryptoRules = field(default_factory=CryptoRules)
    fx: ClassRules = field(default_factory=ClassRules)
    macro: MacroRules = field(default_factory=MacroRules)
    future: ClassRules = field(default_factory=ClassRules)

    def rules(self, asset_class: AssetClass) -> ClassRules:
        rules: ClassRules = getattr(self, asset_class.lower())
        return rules


class FeatureHistory(Section, frozen=True):
    """Days of stored features, counted back from each instrument's newest bar."""

    daily: Count | Literal["all"] = 730
    intraday: Count | Literal["all"] = 30


class StreamSettings(Section, frozen=True):
    symbols: tuple[str, ...] = ()  # empty means every active crypto pair
    depth: bool = False
    redundant: bool = False  # two connections for each instrument
    fill_hours: Annotated[float, Meta(ge=0, le=36_500 * 24)] = 24  # a longer gap is recorded but not fetched
    buffer_mb: Positive = 64
    replay_seconds: Seconds = 60
    commit_seconds: PositiveSeconds = 1
    compact_seconds: PositiveSeconds = 60
    quiet_seconds: PositiveSeconds = 30  # a shorter silence is never an incident
    drift_seconds: PositiveSeconds = 60
    drift_share: Annotated[float, Meta(gt=0, lt=1)] = 0.05
    skew_seconds: PositiveSeconds = 1


class ScheduleSettings(Section, frozen=True):
    # 0 turns each of these three off.
    crypto_minutes: Minutes = 5
    equity_minutes: Minutes = 60
    scan_minutes: Minutes = 15

    delay_seconds: Annotated[int, Meta(ge=0, le=3600)] = 20  # the wait between a bar's close and its fetch
    after_close_minutes: Minutes = 45
    retry_minutes: Minutes = 15  # after a refresh that failed outright; 0 means no retry
    overdue_minutes: Minutes = 120  # a series that is this far behind counts as having a gap

    pairs: tuple[tuple[str, str], ...] = ()
    pair_threshold: Positive = 2  # standard deviations of the spread
    pair_bars: Annotated[int, Meta(ge=30, le=5_000)] = 252


class Server(Section, frozen=True):
    url: str | None = None  # ${NAME} stands for an environment variable, so that no password is written down

    def address(self) -> str:
        """Return the URL with its secrets filled in. It must never appear in a log, table or message."""
        try:
            return Template(self.url or "").substitute(os.environ)
        except KeyError as name:
            raise UsageError(f"A url in lake.toml needs the environment variable {name}. Set it.") from None
        except ValueError:
            raise UsageError("A url in lake.toml has a stray $. Write it as $$.") from None


class SavedScan(Section, frozen=True, omit_defaults=True):
    """A scan's condition, with the columns and the order in which its hits are shown."""

    when: str
    columns: tuple[str, ...] | None = None
    sort: str | None = None
    descending: bool = False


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
    scans: dict[str, str | SavedScan] | None = None
    # The user's own columns, which expressions can use. They come from the lake, and not from the file.
    own_names: tuple[str, ...] = ()

    @property
    def fetches_filings(self) -> bool:
        return bool((self.provider("sec").contact or "").strip())

    def provider(self, name: str) -> ProviderSettings:
        return self.providers.get(name, ProviderSettings())

    def with_stream(self, symbols: list[str] | None, depth: bool, redundant: bool) -> "Settings":
        """Apply one stream's arguments on top of the `[stream]` section."""
        stream = msgspec.structs.replace(
            self.stream,
            symbols=self.stream.symbols if symbols is None else tuple(symbols),
            depth=depth or self.stream.depth,
            redundant=redundant or self.stream.redundant,
        )
        return msgspec.structs.replace(self, stream=stream)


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
    """Refuse an unknown key and suggest the nearest one, which msgspec would not do."""
    if not isinstance(table, dict):
        return
    if isinstance(kind, UnionType):
        for option in get_args(kind):
            _refuse_unknown_keys(table, option, path, prefix)
        return
    if get_origin(kind) is dict:
        expected = dict.fromkeys(table, get_args(kind)[1])
    elif isinstance(kind, type) and issubclass(kind, Section):
        expected = {entry.name: entry.type for entry in msgspec.structs.fields(kind)}
        expected.pop("own_names", None)
    else:
        return
    for key, value in table.items():
        # At the end of the file, TOML puts it in the last section, where it could pass for a scan.
        if key == "on_finish" and prefix:
            raise UsageError(f"{path}: on_finish is under [{prefix[:-1]}]. Move it above every [section].")
        if key not in expected:
            hint = suggest(key, expected) or f" The keys there are {', '.join(expected)}."
            raise UsageError(f"{path}: unknown key {prefix + key!r}.{hint}")
        _refuse_unknown_keys(value, expected[key], path, f"{prefix}{key}.")
