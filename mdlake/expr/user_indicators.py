"""`@mdlake.indicator`, which lets expressions call a user's own function of arrays.

The lake gives the function adjusted prices, and as few earlier bars as it says it needs. That is right only
if the function keeps three rules, so each new call is first tried on a made-up history:

1. No value depends on a later bar.
2. No value depends on more bars than the function declares.
3. Scaling its inputs, as a split does, scales its result by some power.
"""

import inspect
import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache, partial
from itertools import count
from typing import Any, TypeVar, overload

import numpy as np

from mdlake.expr import arithmetic, terms
from mdlake.expr.fields import FIELDS
from mdlake.expr.functions.registry import FUNCTIONS, INDICATORS, Function
from mdlake.expr.graph import Array, Dependency, State, constant, node
from mdlake.expr.parser import MAX_WINDOW
from mdlake.expr.terms import CLOSE, COLUMNS, PLAIN, PRICE, Power, Term, TermError
from mdlake.model.errors import UsageError
from mdlake.prices.segments import Index

Formula = TypeVar("Formula", bound=Callable[..., Any])
History = int | Callable[..., int] | None
Arrays = Mapping[str, Array]
_TRIAL_BARS = 400  # besides those that the function needs to warm up
_CUTS = 60
_SHOCKS = (0.25, 4.0)  # later bars are multiplied by these, so that a signal of a rare move fires
_SCALES = (2.0**-8, 2.0**10)  # which change no digit of a price
_calls = count()


@overload
def indicator(formula: Formula, /) -> Formula: ...
@overload
def indicator(*, history: History = None, power: float | None = None) -> Callable[[Formula], Formula]: ...
def indicator(formula: Any = None, /, *, history: History = None, power: float | None = None) -> Any:
    """Register a function of NumPy arrays, so that expressions can call it by its name.

    It gets one instrument's bars in time order, and returns a number or a condition for each. Parameters
    named `open`, `high`, `low`, `close` or `volume` are filled in. One that is an `int` or a `float`, by its
    annotation or its default, is a constant. Any other is an expression.

    `history` is how many bars one value needs, or a function that works that out from the constants. The
    default is all earlier bars. `power` says how the result scales with price: 1 for a price, and 0 for a
    ratio. The default is to measure it. Both are checked, and a function that looks ahead is refused.
    """
    if formula is None:
        return partial(indicator, history=history, power=power)
    name = getattr(formula, "__name__", "")
    if not name.isidentifier():
        raise UsageError("An indicator must be a function with a name. Define it with `def`.")
    if name in FUNCTIONS or name in COLUMNS or name in FIELDS:
        raise UsageError(f"Expressions already have the name {name}. Give the indicator another.")
    parameters = inspect.signature(formula).parameters.values()
    if any(each.kind not in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY) for each in parameters):
        raise UsageError(f"The indicator {name} must take each argument by name, with no *, ** or /.")
    columns = {each.name: COLUMNS[each.name] for each in parameters if each.name in COLUMNS}
    signature = inspect.Signature([_written(each) for each in parameters if each.name not in COLUMNS])

    @cache
    def build(*positional: Any, **keywords: Any) -> Term:
        bound = signature.bind(*positional, **keywords)
        bound.apply_defaults()
        return _Call(formula, columns | bound.arguments, history).term(power)

    build.__doc__ = inspect.getdoc(formula)
    needed = [each for each in signature.parameters.values() if each.default is each.empty]
    example = ", ".join(f"{each.name}={'close' if each.annotation is Term else 20}" for each in needed)
    INDICATORS[name] = Function(name, build, f"{name}({example})", signature, shown=True, reads=())
    return formula


def _written(parameter: inspect.Parameter) -> inspect.Parameter:
    """Give a parameter the type by which the compiler checks its argument."""
    declared = getattr(parameter.annotation, "__name__", parameter.annotation)
    kinds = [kind for kind in (int, float) if declared == kind.__name__]
    kinds += [kind for kind in (int, float) if type(parameter.default) is kind]
    if kinds:
        return parameter.replace(annotation=kinds[0])
    if parameter.default not in (parameter.empty, None):
        raise UsageError(f"An indicator takes arrays and numbers only, and {parameter.name} is neither.")
    return parameter.replace(annotation=Term, default=CLOSE if parameter.default is None else parameter.empty)


class _Call:
    """A user's function, with the arguments of one call in an expression."""

    def __init__(self, formula: Callable[..., Any], arguments: Mapping[str, Any], history: History) -> None:
        self.formula, self.name = formula, formula.__name__
        self.inputs = {name: each for name, each in arguments.items() if isinstance(each, Term)}
        self.constants = {name: each for name, each in arguments.items() if name not in self.inputs}
        if not self.inputs:
            raise TermError(f"The indicator {self.name} takes no array. Give it a parameter such as `close`.")
        if callable(history):
            asked = inspect.signature(history).parameters.keys() & self.constants
            history = self._guarded(history, **{name: self.constants[name] for name in asked})
        if history is not None and not (isinstance(history, int) and 1 <= history <= 3 * MAX_WINDOW):
            raise TermError(
                f"The history of {self.name} must be a whole number of bars from 1 to {3 * MAX_WINDOW:,}, or "
                f"a function that gives one, such as `lambda n: n + 1`. It is {history!r}."
            )
        self.history = history

    def term(self, declared_power: float | None) -> Term:
        """Check the function, and build the term that runs it."""
        adjusted = [each.adjusted for each in self.inputs.values()]
        trial = self._trial_history()
        is_condition = self._raw(trial).dtype == bool
        self._check_cuts(trial)
        if not is_condition and declared_power is None and not (abs(self._values(trial)) > 0).any():
            raise TermError(
                f"The indicator {self.name} gave only zeros or no values on a made-up history, so mdlake "
                "cannot tell how a split changes it. Declare `power=1` for a price, or `power=0` for a ratio."
            )
        power = self._power(trial, declared_power)

        def loop(starts: Index, ends: Index, out: Array, *arrays: Array) -> None:
            for start, end in zip(starts, ends, strict=True):
                own = (each[start:end] for each in arrays[-len(self.inputs) :])
                out[start:end] = self._values(dict(zip(self.inputs, own, strict=True)))

        loop.__name__ = f"{self.name} {next(_calls)}"
        # The function can change between two processes, so its values are never stored.
        values = node(
            loop,
            *adjusted,
            lookback=(self.history or 1) - 1,
            dependency=Dependency.EXTERNAL,
            is_kernel=True,
            state=None if self.history else State(()),
        )
        if is_condition:
            return terms.condition(arithmetic.same, values, constant(1.0))
        return terms.in_own_prices(values, power)

    def _values(self, arrays: Arrays) -> Array:
        """Run the function on the bars that have all its inputs. A window that holds a null is null."""
        whole = np.isfinite(sum(arrays.values()))
        values, bars = np.full(len(whole), np.nan), self.history or 1
        if whole.sum() >= bars:
            values[whole] = self._raw({name: each[whole] for name, each in arrays.items()})
            places = np.arange(len(whole))
            in_a_row = places - np.maximum.accumulate(np.where(whole, -1, places))
            values[(in_a_row < bars) | np.isinf(values)] = np.nan
        return values

    def _raw(self, arrays: Arrays) -> Any:
        length = len(next(iter(arrays.values())))
        copies = {name: each.copy() for name, each in arrays.items()}
        with np.errstate(all="ignore"):
            result = np.asarray(self._guarded(self.formula, **copies, **self.constants))
        if result.shape != (length,) or result.dtype.kind not in "fiub":
            raise _Failure(
                f"The indicator {self.name} must return one number or condition for each bar, with NaN where "
                f"it has none. For {length} bars, it gave {result.dtype} values in the shape {result.shape}."
            )
        return result

    def _guarded(self, function: Callable[..., Any], /, **arguments: Any) -> Any:
        try:
            return function(**arguments)
        except Exception as error:
            problem = f"{type(error).__name__}: {error}"
            raise _Failure(f"The indicator {self.name} failed with {problem}. Correct its code.") from error

    def _trial_history(self) -> Arrays:
        """Make up bars with some large jumps, so that rare signals fire too."""
        longest = max((each for each in self.constants.values() if isinstance(each, int)), default=0)
        chance, length = np.random.default_rng(0), (self.history or 3 * longest) + _TRIAL_BARS

        def walk() -> Array:
            level = (0.02 * chance.standard_t(2, length)).clip(-0.4, 0.4).cumsum()
            return np.asarray(100 * np.exp(level / max(abs(level).max() / 2, 1)))

        close = walk()
        opening = close * chance.lognormal(0, 0.02, length)
        bars: dict[str, Any] = {
            "open": opening,
            "high": np.maximum(opening, close) * chance.uniform(1, 1.02, length),
            "low": np.minimum(opening, close) * chance.uniform(0.98, 1, length),
            "close": close,
            "volume": chance.lognormal(13, 1, length),
        }
        return {
            name: bars.get(each.node.key, 1.0 * (chance.random(length) < 0.3) if each.condition else walk())
            for name, each in self.inputs.items()
        }

    def _check_cuts(self, trial: Arrays) -> None:
        """Check that values stay the same without the later bars, and without the undeclared earlier ones."""
        whole = self._values(trial)

        def part(start: int, end: int) -> Array:
            return self._values({name: each[start:end] for name, each in trial.items()})

        def shocked(end: int, shock: float) -> Array:
            scale = np.where(np.arange(len(whole)) < end, 1.0, shock)
            numbers = {name: each * scale for name, each in trial.items() if not self.inputs[name].condition}
            return self._values({**trial, **numbers})[:end]

        def check_unchanged(values: Array) -> None:
            if not _same(values, whole[: len(values)]):
                raise TermError(
                    f"The indicator {self.name} looks ahead: its earlier values depend on later bars. Remove "
                    "any centred window, backward shift, backward fill or statistic of the whole array."
                )

        first = self.history or 1
        for end in range(first, first + _CUTS):
            with suppress(_Failure):  # it may refuse a short history, which misleads nobody
                check_unchanged(part(0, end))
            check_unchanged(shocked(end, _SHOCKS[end % 2]))
        for end in range(len(whole) - 1, len(whole) - 3 * _CUTS, -3):
            check_unchanged(part(0, end))
            check_unchanged(shocked(end, _SHOCKS[end % 2]))
            if self.history and not _same(part(end - self.history, end)[-1:], whole[end - 1 : end]):
                raise TermError(
                    f"The indicator {self.name} needs more than the {self.history} bars that it declares. "
                    "Raise its `history`, or leave that out if it depends on all earlier bars."
                )

    def _power(self, trial: Arrays, declared: float | None) -> Power:
        """Measure how the result scales with each factor that adjusts an input."""
        units = {name: dict((each.power or PLAIN).factors) for name, each in self.inputs.items()}
        base = self._values(trial)
        if not (np.abs(base) > 0).any() and declared is not None:
            return PRICE.times(declared)
        measured = []
        for factor in {factor for own in units.values() for factor in own}:
            results = [
                self._values(
                    {name: each * scale ** units[name].get(factor, 0) for name, each in trial.items()}
                )
                for scale in _SCALES
            ]
            growth = np.nansum(abs(results[1])) / (np.nansum(abs(base)) or math.inf)
            exponent = round(math.log(growth, _SCALES[1]), 3) if growth else 0.0
            if not all(
                _same(each / scale**exponent, base) for each, scale in zip(results, _SCALES, strict=True)
            ):
                raise TermError(
                    f"The indicator {self.name} cannot be adjusted for splits, because it mixes prices or "
                    "volumes with fixed amounts. Return a price or a ratio, and compare that in the scan."
                )
            measured.append((factor, exponent))
        power = Power.of(*measured)
        usual = all(name in COLUMNS or each.power == PRICE for name, each in self.inputs.items())
        if declared is not None and usual and abs(power.price - declared) > 1e-3:
            raise TermError(
                f"The indicator {self.name} declares power={declared:g}, but it scales with price to the "
                f"power {power.price:g}. Correct its `power`, or its code."
            )
        return power


class _Failure(TermError, UsageError):
    """The user's function failed, either in its trial or on the lake's bars."""


def _same(found: Array, expected: Array) -> bool:
    size = np.nanmax(abs(expected), initial=0)
    return bool(np.allclose(found, expected, rtol=1e-7, atol=1e-9 * size, equal_nan=True))
