"""The enumerations that several packages use."""

from enum import IntEnum, StrEnum

from mdlake.model.errors import UsageError


class AssetClass(StrEnum):
    EQUITY = "EQUITY"
    CRYPTO = "CRYPTO"
    FX = "FX"
    MACRO = "MACRO"
    FUTURE = "FUTURE"

    @classmethod
    def _missing_(cls, value: object) -> "AssetClass":
        if (name := str(value).upper()) in cls.__members__:
            return cls[name]
        raise UsageError(f"There is no asset class {value!r}. Use one of {', '.join(cls)}.")


class InstrumentType(StrEnum):
    """The kind of security that an equity is."""

    STOCK = "stock"
    ADR = "adr"
    ETF = "etf"
    FUND = "fund"  # a closed-end or mutual fund
    PREFERRED = "preferred"
    WARRANT = "warrant"
    UNIT = "unit"
    RIGHT = "right"
    NOTE = "note"  # listed debt, exchange-traded notes included

    @classmethod
    def _missing_(cls, value: object) -> None:
        raise UsageError(f"There is no type {value!r}. Use one of {', '.join(cls)}.")


# The shares of companies. An instrument of unknown type is taken for one.
STOCK_TYPES = (InstrumentType.STOCK.value, InstrumentType.ADR.value)


class Basis(StrEnum):
    """How a source has already adjusted its prices."""

    TRADED = "traded"
    SPLITS = "splits"
    TOTAL = "total"
    UNKNOWN = "unknown"

    @classmethod
    def _missing_(cls, value: object) -> None:
        raise UsageError(f"There is no price basis {value!r}. Use one of {', '.join(cls)}.")


class ActionKind(StrEnum):
    SPLIT = "split"  # new shares per old
    DIVIDEND = "dividend"  # cash per share, as traded on the ex-date
    FACTOR = "factor"  # multiplies earlier prices and leaves volume alone

    @classmethod
    def _missing_(cls, value: object) -> None:
        raise UsageError(f"There is no kind of action {value!r}. Use one of {', '.join(cls)}.")


# The `kind` that a splice has in exported files. In the store it is a factor with a special source.
SPLICE_KIND = "bridge"


class GapState(StrEnum):
    OPEN = "open"
    TOO_OLD = "too old"
    EMPTY = "empty at the provider"
    FAILED = "failed"
    QUARANTINED = "quarantined"
    FILLED = "filled"

    @classmethod
    def _missing_(cls, value: object) -> "GapState":
        if (name := str(value).upper().replace("-", "_").replace(" ", "_")) in cls.__members__:
            return cls[name]
        raise UsageError(f"There is no gap state {value!r}. Use one of {', '.join(cls)}.")


class Rank(IntEnum):
    """The precedence of sources: the lowest rank wins a bar. The numbers are stored, so they are fixed."""

    FIX = 0
    TRADED_IMPORT = 1
    PROVIDER = 2
    FALLBACK = 3
    OTHER_IMPORT = 4
    TICKS = 5
    BUILT = 6  # from finer bars
