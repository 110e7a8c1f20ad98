"""The options of `import`, with which the user says what a file does not."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from typing import Any
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from mdlake.formats.columns import parse_columns
from mdlake.model.enums import AssetClass, Basis
from mdlake.model.errors import UsageError, suggest
from mdlake.model.markets import Market, find_market
from mdlake.model.timeframes import Timeframe


@dataclass(frozen=True)
class Options:
    symbol: str | None = None
    market: Market | None = None
    asset_class: AssetClass | None = None
    basis: Basis | None = None
    timeframe: Timeframe | None = None
    tz: str | None = None
    stamp: str | None = None  # whether an intraday time is its bar's "start" or "end"
    columns: str | None = None
    date_format: str | None = None
    decimal: str | None = None
    encoding: str | None = None

    @classmethod
    def parse(cls, typed: Mapping[str, str | None]) -> "Options":
        """Make options from the text that a user typed for each."""
        readers: dict[str, Callable[[str], Any]] = {field.name: str for field in fields(cls)}
        readers |= {"market": find_market, "asset_class": AssetClass, "basis": Basis, "timeframe": Timeframe}
        if unknown := next((name for name in typed if name not in readers), None):
            raise UsageError(f"There is no option {unknown!r}.{suggest(unknown, readers)}")
        return cls(**{name: readers[name](text) for name, text in typed.items() if text is not None})

    def typed(self) -> dict[str, str]:
        """Return the text from which `parse` makes these options."""
        given = {field.name: getattr(self, field.name) for field in fields(self)}
        return {
            name: str(getattr(value, "code", value)) for name, value in given.items() if value is not None
        }

    def updated(self, typed: Mapping[str, str]) -> "Options":
        return self.parse({**self.typed(), **typed})

    def __post_init__(self) -> None:
        parse_columns(self.columns)
        if self.decimal not in (None, ".", ","):
            raise UsageError(f"--decimal is '.' or ',', not {self.decimal!r}.")
        if self.stamp not in (None, "start", "end"):
            raise UsageError(f"--stamp is start or end, not {self.stamp!r}.")
        if self.date_format and "%y" not in self.date_format.lower():
            raise UsageError(f"Write --date-format like %d/%m/%Y or %m/%d/%y, not {self.date_format!r}.")
        try:
            "".encode(self.encoding or "utf-8")
        except LookupError:
            raise UsageError(
                f"There is no encoding {self.encoding!r}. Give --encoding a name like utf-16 or cp1252."
            ) from None
        try:
            ZoneInfo(self.tz or "UTC")
        except (ZoneInfoNotFoundError, ValueError, OSError):
            raise UsageError(
                f"There is no time zone {self.tz!r}. Give --tz a name like UTC or America/New_York."
            ) from None
