"""Check and compile the rules of a trade, and read the signals that they give, for studies and backtests."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from numbers import Real

import numpy as np
import polars as pl

from mdlake.expr.compiler import Expression
from mdlake.expr.graph import Node, constant_value
from mdlake.expr.parser import substitute
from mdlake.model.enums import AssetClass
from mdlake.model.errors import UsageError
from mdlake.model.schemas import ID
from mdlake.research.definitions import Definitions
from mdlake.studies.parameters import Combination
from mdlake.studies.price_grid import FORWARD, Batch, Grid, Numbers
from mdlake.studies.simulation import Exits, Reason

REASONS = pl.Enum([each.name.lower().replace("_", " ") for each in Reason if each])
_HIGHEST_COST_BPS = 1_000
_MANY_SKIPPED, _MANY_EARLY = 0.2, 0.05
_READ_TOGETHER = 25  # different signals, and as many exits; more would take too much memory
_PERCENTAGE = re.compile(r"(?<![\w.])(\d+\.?\d*|\.\d+)\s*%(?! ?[\d(])")
_TOO_NEAR = 0.005  # of a stock's price; a fixed distance under this was surely meant as a fraction


@dataclass(frozen=True)
class Rules:
    """The rules as the user gave them. The expressions may still hold the names of parameters."""

    entry: str
    exit: str | None
    stop: str | float | None
    target: str | float | None
    short: bool
    cost_bps: float
    rank: str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.entry, str | bool):
            raise UsageError(f'The scan must be text, such as "rsi(14) < 30", not {self.entry!r}.')
        if not isinstance(self.cost_bps, Real) or not 0 <= float(self.cost_bps) <= _HIGHEST_COST_BPS:
            raise UsageError(
                f"The cost is in basis points of each side's value, from 0 to {_HIGHEST_COST_BPS:,}. "
                "For 0.05%, give 5."
            )

    @property
    def side(self) -> float:
        return -1.0 if self.short else 1.0

    @property
    def cost(self) -> float:
        return self.cost_bps / 10_000

    @property
    def can_end_early(self) -> bool:
        return any(each is not None for each in (self.exit, self.stop, self.target))

    @property
    def texts(self) -> dict[str, str]:
        given = {name: getattr(self, name) for name in ("entry", "rank", "exit", "stop", "target")}
        return {name: str(text) for name, text in given.items() if text is not None}

    def compile(self, known: Definitions, combination: Combination) -> "CompiledRules":
        values = {name: str(value) for name, value in combination.items()}
        found = {}
        for name, text in self.texts.items():
            text = substitute(text, values)
            own_exit = name == "exit" and text.strip() not in known.scans
            if own_exit and not known.value(text, "The exit").term.condition:
                raise UsageError(
                    f"The exit must be a condition, such as `close > sma(close, 5)`, not `{text}`. To leave "
                    "after some sessions or at a distance in price, use a time limit, a stop or a target."
                )
            if name in ("entry", "exit"):
                found[name] = known.scan(text)
                continue
            text = text if name == "rank" else _as_distance(name, text)
            value = found[name] = known.value(text, f"The {name}")
            if value.term.text or (value.term.condition and name != "rank"):
                example = "returns(126)" if name == "rank" else "2 * atr(14)` or `0.08 * close"
                meaning = "a number" if name == "rank" else "a distance in price from the entry"
                raise UsageError(f"The {name} must be {meaning}, such as `{example}`, not `{value.text}`.")
        return CompiledRules(**found)

    def net_return(self, entry: pl.Expr, exit: pl.Expr) -> pl.Expr:
        """Express a trade's return on its entry's value, after the costs of both sides."""
        return self.side * (exit / entry - 1) - self.cost * (1 + exit / entry) + 0.0  # never -0.0


def _as_distance(name: str, text: str) -> str:
    """Turn a percentage into that share of the close.

    One inside a longer text is refused here. The parser would advise a bare fraction, which means cents.
    """
    if not (percent := _PERCENTAGE.search(text)):
        return text
    share = f"{float(percent[1]) / 100:.12g} * close"
    if percent[0] == text.strip().removeprefix("+"):
        return share
    raise UsageError(
        f"The {name} is a distance in price from the entry, so it has no sign, and a percentage must stand "
        f"alone. Write `{percent[1]}%`, or `{share}` inside an expression, not `{text.strip()}`."
    )


@dataclass(frozen=True)
class CompiledRules:
    entry: Expression
    rank: Expression | None = None
    exit: Expression | None = None
    stop: Expression | None = None
    target: Expression | None = None

    @property
    def expressions(self) -> list[Expression]:
        return [each for each in vars(self).values() if each]

    @property
    def texts(self) -> dict[str, str]:
        return {name: each.text for name, each in vars(self).items() if each}

    @property
    def exit_node(self) -> Node | None:
        return self.exit.term.node if self.exit else None

    @property
    def signal_nodes(self) -> tuple[Node | None, ...]:
        """List what is evaluated on the signal's day."""
        return tuple(
            each.term.node if each else None for each in (self.entry, self.rank, self.stop, self.target)
        )

    @property
    def warm_up(self) -> int:
        return max(node.warmup for node in self.signal_nodes if node)


def passes(variants: Sequence[CompiledRules]) -> Iterator[slice]:
    """Cut a grid into runs of combinations whose expressions can be evaluated in one pass over the bars."""
    start, signals, exits = 0, set(), set()
    for at, each in enumerate(variants):
        signals.add(each.signal_nodes)
        exits.add(each.exit_node)
        if max(len(signals), len(exits)) > _READ_TOGETHER:
            yield slice(start, at)
            start, signals, exits = at, {each.signal_nodes}, {each.exit_node}
    yield slice(start, len(variants))


class SignalReader:
    """Finds the members' hits. A hit is a signal only if its rank, stop and target have usable values."""

    def __init__(self, rules: CompiledRules) -> None:
        self.rules = rules
        self.nodes = [FORWARD, *filter(None, rules.signal_nodes)]
        self.hits = 0
        self._skipped_days = [np.zeros(0, np.int32)]  # of the hits that are not signals
        self._unusable = {"stop": 0, "target": 0}
        self._undecided = [pl.DataFrame(schema={ID: pl.Int32, "date": pl.Date})]

    def signals(self, batch: Batch, wanted: Numbers) -> tuple[Numbers, Numbers, Numbers]:
        """Find the signals among the `wanted` bars. Return their places, ranks and adjusted distances."""
        rules, entry = self.rules, self.rules.entry.term.node
        if batch.column(entry).has_nulls():
            lacking = np.flatnonzero(batch.column(entry).is_null().to_numpy() & wanted)
            last = lacking[np.diff(batch.row[lacking], append=-1) != 0]
            self._undecided.append(batch.values.select(ID, "date")[last])
        places = np.flatnonzero(batch.holds(entry) & wanted)
        self.hits += len(places)

        def values(rule: Expression) -> Numbers:
            return batch.column(rule.term.node).gather(places).cast(pl.Float64).to_numpy()

        ranks = values(rules.rank).copy() if rules.rank else np.zeros(len(places))
        usable, distances = np.isfinite(ranks), np.full((len(places), 2), np.nan)
        for at, (name, rule) in enumerate({"stop": rules.stop, "target": rules.target}.items()):
            if rule:
                distances[:, at] = values(rule) * batch.numbers(FORWARD)[places]
                self._unusable[name] += int((distances[:, at] <= 0).sum())
                usable &= distances[:, at] > 0
        if usable.all():
            return places, ranks, distances
        self._skipped_days.append(batch.day[places[~usable]])
        return places[usable], ranks[usable], distances[usable]

    @property
    def undecided(self) -> pl.DataFrame:
        """List each instrument's last `date` on which the entry had no value."""
        return pl.concat(self._undecided).group_by(ID).agg(pl.max("date"))

    def warnings(self, grid: Grid, signals: pl.DataFrame) -> Iterator[str]:
        """Point out skipped hits and unlikely distances, and refuse a fraction that was given as a distance.

        `signals` has `row, day, stop, target`.
        """
        rows, days = signals["row"].to_numpy(), signals["day"].to_numpy()
        closes = grid.prices.closes[grid.cells(rows, days)]
        skipped = np.concatenate(self._skipped_days)
        later = int((skipped >= days.min()).sum()) if len(days) else 0  # the earlier ones were warming up
        if later > _MANY_SKIPPED * (total := self.hits - len(skipped) + later):
            yield (
                f"{later:,} of {total:,} hits were not traded, because their rank, stop or target had no "
                "usable value. If the expression needs fundamentals or another series, load them for more "
                "instruments."
            )
        if (exit := self.rules.exit_node) and exit.warmup > self.rules.warm_up:
            early = int((days + 1 < grid.warmed_up(exit.warmup)[rows]).sum())
            if early > _MANY_EARLY * len(days):
                yield (
                    f"The exit needs {exit.warmup + 1:,} bars, and {early:,} of {len(days):,} signals came "
                    "before that. It cannot close a trade until it has warmed up. Give a later --start, or "
                    "shorten its longest window."
                )
        for name, rule in {"stop": self.rules.stop, "target": self.rules.target}.items():
            if not rule:
                continue
            meaning = f"The {name} is a distance in price from the entry"
            if count := self._unusable[name]:
                yield f"{meaning}, but `{rule.text}` is zero or less for {count:,} hits. They are not traded."
            usual = float(np.median(signals[name].to_numpy() / closes)) if len(closes) else math.nan
            if 0 < (number := constant_value(rule.term.node) or math.nan) < 1:
                advice = (
                    f"{meaning}, not a fraction. For {number * 100:g}%, write `{number * 100:g}%` or "
                    f"`{number:g} * close`."
                )
                stocks = grid.instruments["asset_class"].gather(rows) == AssetClass.EQUITY.value
                if usual < _TOO_NEAR and stocks.all():
                    raise UsageError(
                        f"{advice} As a distance, {number:g} is only {usual:.2%} of the usual price. If you "
                        f"mean that, write `{number:g} + 0 * close`."
                    )
                yield advice
            elif usual > 0.6:
                yield (
                    f"{meaning}, but `{rule.text}` is usually {usual:.0%} of the price. If it is a level, "
                    "give its distance from the close instead."
                )


class ExitReader:
    """Marks the cells at whose close the exit condition holds."""

    def __init__(self, grid: Grid, condition: Node | None) -> None:
        self.nodes = [condition] if condition else []
        # Only members are ranked, so a ranked exit also closes a position that has left the universe.
        ranked = condition is not None and condition.ranked
        self._signalled = (
            ~grid.prices.member if ranked else np.zeros(len(grid.prices.member) * len(self.nodes), bool)
        )

    def take(self, batch: Batch) -> None:
        for node in self.nodes:
            self._signalled[batch.cell] = batch.holds(node)

    def exits(self, side: float) -> Exits:
        return Exits(side, self._signalled)


def describe_exits(texts: Mapping[str, str]) -> list[str]:
    """Put the exit, the stop and the target into words, each to follow a verb such as "sell"."""
    forms = {"exit": "when `{}`", "stop": "at a stop `{}` away", "target": "at a target `{}` away"}
    return [form.format(texts[name]) for name, form in forms.items() if name in texts]


def named_reasons(codes: Numbers) -> pl.Series:
    """Turn the codes of `Reason` into words, with null for none."""
    return pl.Series([None, *REASONS.categories], dtype=REASONS).gather(codes)


def check_dates(dates: tuple[date | None, date | None]) -> None:
    if dates[0] and dates[1] and dates[0] > dates[1]:
        raise UsageError(f"The start, {dates[0]}, is after the end, {dates[1]}. Swap them.")


def trade_statistics(outcome: pl.Expr) -> list[pl.Expr]:
    """Describe trades by their returns or profits. Without a loss, there is no profit factor."""
    gains, losses = outcome.clip(0).sum(), -outcome.clip(None, 0).sum()
    return [
        (outcome > 0).mean().alias("hit_rate"),
        pl.col("return").mean().alias("expectancy"),
        pl.when(losses > 0).then(gains / losses).alias("profit_factor"),
    ]
