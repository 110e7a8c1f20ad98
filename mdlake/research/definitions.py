"""Compile the named features and saved scans of lake.toml, and the expressions that refer to them."""

import keyword
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from mdlake.config import FILE_NAME, SavedScan, Settings
from mdlake.expr.compiler import Expression, compile_expression
from mdlake.expr.functions import INDICATORS
from mdlake.expr.parser import Source, substitute
from mdlake.expr.statements import metric
from mdlake.expr.terms import COLUMNS, TermError
from mdlake.model.errors import UsageError
from mdlake.model.schemas import ID

DEFAULT_FEATURES = {
    "sma_20": "sma(close, 20)",
    "sma_50": "sma(close, 50)",
    "sma_200": "sma(close, 200)",
    "ema_20": "ema(close, 20)",
    "ema_50": "ema(close, 50)",
    "rsi_14": "rsi(14)",
    "atr_14": "atr(14)",
    "macd": "macd()",
    "macd_signal": "macd_signal()",
    "stddev_20": "stddev(close, 20)",
    "high_252": "highest(high, 252)",
    "low_252": "lowest(low, 252)",
    "return_1": "returns(1)",
    "return_20": "returns(20)",
    "avg_volume_20": "sma(volume, 20)",
}
_CONDITIONS = {
    # Long
    "oversold": "rsi(14) < 30",
    "pullback": "sma(close, 200) < close < sma(close, 50) and rsi(14) < 45",
    "new_high": "high >= highest(high, 252)",
    "golden_cross": "crosses_above(sma(close, 50), sma(close, 200))",
    "gap_up": "gap() > 0.03 and close >= open",
    "leaders": "percentile(returns(126), among=liquid()) >= 98 and close > sma(close, 50)",
    # Short
    "overbought": "rsi(14) > 70",
    "weak_bounce": "sma(close, 50) < close < sma(close, 200) and rsi(14) > 55",
    "new_low": "low <= lowest(low, 252)",
    "death_cross": "crosses_below(sma(close, 50), sma(close, 200))",
    "gap_down": "gap() < -0.03 and close <= open",
    # Either way
    "volume_surge": "volume > 2 * sma(volume, 20) and abs(returns(1)) > 0.03",
    "squeeze": "bb_width(20) <= lowest(bb_width(20), 126)",
}
DEFAULT_SCANS = {name: f"{condition} and liquid()" for name, condition in _CONDITIONS.items()}
# The features that a call asks for: expressions, with or without names, or None for the lake's own.
Features = Mapping[str, str] | str | Sequence[str] | None
_LONGEST_NAME = 63
_NAMED_COLUMN = re.compile(r"\s*(\w+)\s*=(?!=)(.*)", re.DOTALL)
# The columns of a scan's hits that are not computed. They can be asked for and sorted by.
HIT_KEYS = ("symbol", "date", "ts", "status")
MENTIONED = "*"  # among a scan's columns, it adds the values that the condition mentions, after the others
# Reserved names: the views' columns, those that they use internally, and the export's partition folders.
VIEW_COLUMNS = {
    *COLUMNS,
    ID,
    *"symbol date ts adj_close factor forward forward_split scale changed_from timeframe period".split(),
}


@dataclass(frozen=True)
class _Entry:
    name: str
    source: Source
    scan: bool = False


class _Scope:
    """A set of names, each compiled on first use. Other names are looked up in the `outer` scope."""

    def __init__(
        self, entries: Iterable[_Entry], outer: "_Scope | None" = None, own_names: Iterable[str] = ()
    ) -> None:
        self.own_names: set[str] = outer.own_names if outer else set(own_names)  # the user's columns
        self.entries, self.outer = {entry.name: entry for entry in entries}, outer
        self.compiled: dict[_Entry, Expression] = {}
        self.pending: list[_Entry] = []

    def known(self) -> list[str]:
        return [*self.entries, *(self.outer.known() if self.outer else sorted(self.own_names))]

    def resolve(self, name: str, depth: int) -> Expression | None:
        entry = self.entries.get(name)
        if self.outer and name in self.outer.entries and (not entry or entry in self.pending[-1:]):
            return self.outer.resolve(name, depth)
        if entry in self.pending:
            cycle = [each.name for each in self.pending[self.pending.index(entry) :]]
            raise TermError(
                f"{name} is defined in terms of itself: {' -> '.join([*cycle, name])}. Change one of these "
                "definitions."
            )
        if not entry and name in self.own_names:
            return Expression(name, metric(name), {name: metric(name)}, 0, frozenset())
        return self.compile(entry, depth) if entry else None

    def compile(self, entry: _Entry, depth: int = 0) -> Expression:
        if entry not in self.compiled:
            self.pending.append(entry)
            self.compiled[entry] = compile_expression(entry.source, self, entry.scan, depth)
            self.pending.pop()
        return self.compiled[entry]


class Definitions:
    """A lake's features and saved scans, compiled. None stands for the default set."""

    def __init__(
        self,
        features: Mapping[str, str] | None,
        scans: Mapping[str, str | SavedScan] | None,
        own_names: Iterable[str] = (),
    ) -> None:
        self.layouts = {
            name: SavedScan(scan) if isinstance(scan, str) else scan
            for name, scan in (DEFAULT_SCANS if scans is None else scans).items()
        }
        conditions = {name: spell_out(scan.when, scan.columns) for name, scan in self.layouts.items()}
        feature_entries = _entries("features", DEFAULT_FEATURES if features is None else features)
        scan_entries = _entries("scans", conditions)
        _check_names(feature_entries)
        for entry in feature_entries:
            if len(entry.name.encode()) > _LONGEST_NAME:
                raise entry.source.whole_error(
                    f"Shorten this name to {_LONGEST_NAME} bytes, which is PostgreSQL's limit."
                )
        for entry in scan_entries:
            if not re.fullmatch(r"\w[\w-]*", entry.name) or entry.name in COLUMNS:
                raise entry.source.whole_error(
                    "A scan's name can only have letters, digits, _ and -, and cannot be that of a column."
                )
            if scans and entry.name in (features or {}):
                raise entry.source.whole_error("A feature has this name too. Rename one of them.")
        # If a default has the same name as one of the user's definitions, the user's wins.
        by_priority = (
            [*scan_entries, *feature_entries] if scans is None else [*feature_entries, *scan_entries]
        )
        self._scope = _Scope(by_priority, own_names=own_names)
        self.features = {entry.name: self._scope.compile(entry) for entry in feature_entries}
        self.scans = {entry.name: self._scope.compile(entry) for entry in scan_entries}
        for name, scan in self.layouts.items():
            self.columns(scan.columns or (), f"{FILE_NAME}, [scans] {name}")
            if scan.sort is not None and scan.sort not in HIT_KEYS:
                self.value(spell_out(scan.sort, scan.columns), f"{FILE_NAME}, [scans] {name}")

    def scan(self, name_or_expression: str) -> Expression:
        source = Source(name_or_expression, None)
        return self.scans.get(source.text) or compile_expression(source, self._scope, condition=True)

    def value(self, text: str, origin: str | None = None) -> Expression:
        """Compile any expression. It may use the lake's features and saved scans."""
        return compile_expression(Source(text, origin), self._scope)

    def columns(self, texts: Sequence[str], origin: str | None = None) -> dict[str, Expression]:
        """Compile a result's columns, by their headings. `name=expression` gives a column a name.

        A column may use the names of those before it. The keys that every result has are left out.
        """
        compiled, named = {}, []
        for at, text in enumerate(texts):
            name, expression = _split_name(text)
            if name:
                named.append(_Entry(name, Source(expression, origin or f"Column {name!r}")))
                _check_names(named, "column", HIT_KEYS)
            if expression not in (*HIT_KEYS, MENTIONED) or name:
                value = self.value(
                    spell_out(expression, texts[:at]), named[-1].source.origin if name else origin
                )
                compiled[name or Source(expression, origin).text] = value
        return compiled

    def named(self, name: str) -> Expression | None:
        return self._scope.resolve(name, 0)

    def chosen_features(self, expressions: Features) -> dict[str, Expression]:
        """Compile the features of one call. They may use the lake's names, and if named, each other's."""
        if expressions is None:
            return self.features
        listed = expressions if isinstance(expressions, list | tuple) else [expressions]
        texts = list(expressions.values() if isinstance(expressions, Mapping) else listed)
        if wrong := [each for each in texts if not isinstance(each, str)]:
            raise UsageError(f'An expression must be text, such as "rsi(14)", not {wrong[0]!r}.')
        if not isinstance(expressions, Mapping):
            # Every result has the close already.
            return {
                name: each for name, each in self.columns(list(map(str, texts))).items() if name != "close"
            }
        entries = [_Entry(name, Source(text, f"Feature {name!r}")) for name, text in expressions.items()]
        _check_names(entries)
        scope = _Scope(entries, self._scope)
        return {entry.name: scope.compile(entry) for entry in entries}


def spell_out(text: str, columns: Sequence[str] | None) -> str:
    """Replace the names that `columns` define with their expressions."""
    for name, expression in map(_split_name, reversed(columns or ())):
        if name and isinstance(text, str):
            text = substitute(text, {name: expression})
    return text


def _split_name(column: str) -> tuple[str | None, str]:
    named = _NAMED_COLUMN.fullmatch(column) if isinstance(column, str) else None
    return (named[1], named[2].strip()) if named else (None, column)


def definitions(settings: Settings) -> Definitions:
    """Compile the features and scans of these settings. The result is cached."""
    features, scans = settings.features, settings.scans
    sections = (None if each is None else tuple(each.items()) for each in (features, scans))
    return _definitions(tuple(each.build for each in INDICATORS.values()), settings.own_names, *sections)


def check_definitions(settings: Settings) -> None:
    """Raise a UsageError that names the first invalid key of `[features]` or `[scans]`."""
    definitions(settings)


@lru_cache(maxsize=8)
def _definitions(
    _indicators: object, own_names: tuple[str, ...], *sections: tuple[tuple[str, Any], ...] | None
) -> Definitions:
    """Compile the sections. A notebook can define an indicator again, so those are in the cache's key."""
    features, scans = (None if pairs is None else dict(pairs) for pairs in sections)
    return Definitions(features, scans, own_names)


def _entries(section: str, texts: Mapping[str, str]) -> list[_Entry]:
    return [
        _Entry(name, Source(text, f"{FILE_NAME}, [{section}] {name}"), section == "scans")
        for name, text in texts.items()
    ]


def _check_names(features: list[_Entry], noun: str = "feature", reserved: Iterable[str] = ()) -> None:
    """Check that the features' names are valid and distinct as SQL columns, which ignore letter case."""
    taken = {name: f"the column {name!r}" for name in (*VIEW_COLUMNS, *reserved)}
    for entry in features:
        name = str(entry.name)
        usable = name.isidentifier() and unicodedata.is_normalized("NFKC", name)
        if not usable or keyword.iskeyword(name) or name.startswith("_"):
            raise entry.source.whole_error(
                f"A {noun}'s name must start with a letter and have only letters, digits and _. It cannot "
                "be a keyword such as `and`."
            )
        if other := taken.get(name.lower()):
            raise entry.source.whole_error(f"This name clashes with {other}. Choose another.")
        taken[name.lower()] = f"the {noun} {name!r} (SQL ignores letter case)"
