"""Settings for fetching, the gate and stored features."""

from typing import Annotated, Literal

from msgspec import Meta, field

from mdlake.config.section import Count, NotNegative, Positive, PositiveSeconds, Seconds, Section
from mdlake.model.terms import AssetClass


class ProviderSettings(Section, frozen=True):
    """Unset limits fall back to the provider's own."""

    url: Annotated[str, Meta(pattern=r"^https?://[^/\s]+")] | None = None
    requests_per_second: Positive | None = None
    concurrency: Annotated[int, Meta(ge=1, le=64)] | None = None
    attempts: Annotated[int, Meta(ge=1, le=20)] = 4
    backoff_seconds: Seconds = 0.5
    max_wait_seconds: NotNegative = 60
    timeout_seconds: PositiveSeconds = 20
    seed: int = 0
    max_cost: NotNegative = 0  # US dollars a run, where calls are billed
    dataset: str | None = None


class Routes(Section, frozen=True):
    equity: str = "yahoo"
    crypto: str = "binance"
    fx: str = "yahoo"
    macro: str = "yahoo"
    future: str = "yahoo"

    def provider(self, asset_class: AssetClass) -> str:
        return str(getattr(self, asset_class.lower()))


class Fallbacks(Section, frozen=True):
    """Who is asked for the gaps that an instrument's own provider cannot fill."""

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
    audit_days: Annotated[int, Meta(ge=0, le=3_650)] = 28  # 0 turns the rotation off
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
