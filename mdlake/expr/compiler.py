"""Compile an expression's text to a term. The syntax is Python's, but nothing is ever run as Python.

`Source.parse` builds the syntax tree, and `_Compiler` turns each of its nodes into a `Term`. An error points
at the part of the text that caused it.
"""

import ast
import inspect
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import reduce
from itertools import product
from typing import Protocol

from mdlake.expr import terms
from mdlake.expr.fields import FIELDS
from mdlake.expr.functions import FUNCTIONS, INDICATORS, Function, find_function
from mdlake.expr.graph import constant_value
from mdlake.expr.parser import MAX_DEPTH, MAX_WINDOW, TOO_DEEP, Source
from mdlake.expr.terms import COLUMNS, Term, TermError
from mdlake.model.errors import suggest

_OPERATORS: dict[type[ast.AST], Callable[..., Term]] = {
    ast.Add: terms.add,
    ast.Sub: terms.subtract,
    ast.Mult: terms.multiply,
    ast.Div: terms.divide,
    ast.Pow: terms.exponentiate,
    ast.USub: terms.negate,
    ast.UAdd: lambda x: x,
    ast.Not: terms.opposite,
    ast.And: lambda *clauses: reduce(terms.both, clauses),
    ast.Or: lambda *clauses: reduce(terms.either, clauses),
    ast.Gt: terms.above,
    ast.Lt: lambda a, b: terms.above(b, a),
    ast.GtE: lambda a, b: terms.opposite(terms.above(b, a)),
    ast.LtE: lambda a, b: terms.opposite(terms.above(a, b)),
    ast.Eq: terms.equal,
    ast.NotEq: lambda a, b: terms.opposite(terms.equal(a, b)),
}
_ADVICE: dict[type[ast.AST], str] = {
    ast.BitAnd: "Write `and` instead of `&`, which would be applied before the comparisons around it.",
    ast.BitOr: "Write `or` instead of `|`, which would be applied before the comparisons around it.",
    ast.Invert: "Write `not` instead of `~`.",
    ast.BitXor: "Write `**` for a power.",
    ast.Tuple: "A comma can only separate arguments. Write a large number as in 1_000_000 or 1e6.",
    ast.Subscript: "For an earlier bar, write `lag(close, 1)`.",
}
# What other scanners call our functions.
_OTHER_NAMES = {
    **dict.fromkeys(["ref", "shift", "delay", "prev"], "lag"),
    **dict.fromkeys(["ma", "mean", "avg"], "sma"),
    **dict.fromkeys(["cross", "crossover"], "crosses_above"),
    "crossunder": "crosses_below",
    "hhv": "highest",
    "llv": "lowest",
    "roc": "returns",
    "adr": "adr_percent",
    "ath": "all_time_high",
    "crsi": "connors_rsi",
    **dict.fromkeys(["avwap", "anchored_vwap"], "vwap_since"),
}
# What a user means who gives a number of bars to a function that takes none.
_OVER_BARS = {
    "all_time_high": "highest(high, 252)",
    "all_time_low": "lowest(low, 252)",
    "highest_since": "highest(high, 252)",
    "lowest_since": "lowest(low, 252)",
    "rank": "percent_rank(close, 252)",
    "percentile": "percent_rank(close, 252)",
    "peer_zscore": "zscore(close, 252)",
    "peer_mean": "sma(close, 252)",
}
# What they call our columns and fundamentals.
_OTHER_FIELDS = {
    **dict.fromkeys(["price", "last", "adj_close"], "close"),
    **dict.fromkeys(["market_cap", "marketcap", "mcap"], "market_value"),
    "ticker": "symbol",
    "sales": "revenue",
    "roe": "return_on_equity",
}
_GRAMMAR = (
    "This is not part of the language. You can use numbers, text, names, functions, + - * / **, "
    "comparisons, `x in (a, b)`, `and`, `or`, `not` and `x if c else y`."
)


@dataclass(frozen=True)
class Expression:
    """A compiled expression."""

    text: str
    term: Term
    mentions: dict[str, Term]  # the columns, features and indicators to show beside a scan's hits
    depth: int
    compared: frozenset[tuple[str, str]]  # (field, text) pairs, such as ("sector", "Energy")


class Names(Protocol):
    """The features and saved scans that an expression may refer to."""

    def known(self) -> Iterable[str]: ...

    def resolve(self, name: str, depth: int) -> Expression | None:
        """Compile a name that is used at this nesting `depth`. Raise TermError if it refers to itself."""


def compile_expression(source: Source, names: Names, condition: bool = False, depth: int = 0) -> Expression:
    """Compile `source`. With `condition`, reject an expression that is not true or false."""
    tree, compiler = source.parse(), _Compiler(source, names, depth)
    term = compiler.visit(tree)
    if condition and not term.condition:
        raise source.error(
            "A scan must be a condition, but this is a value. Compare it with something, as in `x > 5`.", tree
        )
    compared = frozenset(compiler.compared)
    return Expression(source.text, term, compiler.mentions, compiler.deepest - depth, compared)


class _Compiler:
    def __init__(self, source: Source, names: Names, depth: int) -> None:
        self.source, self.names = source, names
        self.depth = self.deepest = depth
        self.mentions: dict[str, Term] = {}
        self.compared: set[tuple[str, str]] = set()
        self.places: dict[Term, ast.expr] = {}

    def visit(self, tree: ast.expr) -> Term:
        """Compile one node of the syntax tree, and add its position to any error."""
        self.depth += 1
        try:
            self._check_depth(self.depth)
            term = self._translate(tree)
        except TermError as misuse:
            place = self.places.get(misuse.culprit, tree) if misuse.culprit else tree
            raise self.source.error(str(misuse), place) from None
        self.depth -= 1
        self.places[term] = tree
        return term

    def _check_depth(self, depth: int) -> None:
        self.deepest = max(self.deepest, depth)
        if depth > MAX_DEPTH:
            raise TermError(TOO_DEEP)

    def _translate(self, tree: ast.expr) -> Term:
        match tree:
            case ast.Constant(str(value)) if not value.isprintable():
                raise TermError("This text has a character that cannot be printed. Remove its `\\` escape.")
            case ast.Constant(bool(value) | str(value)):
                return terms.literal(value)
            case ast.Constant(int(value) | float(value)):
                if value > sys.float_info.max:
                    raise TermError("This number is too large.")
                return terms.literal(float(value))
            case ast.Name(name):
                return self._name(name)
            case ast.Call(ast.Name() as name):
                return self._call(tree, name)
            case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
                return _OPERATORS[type(op)](self.visit(operand))
            case ast.BinOp(left, op, right):
                return self._operator(op, left, right)(self.visit(left), self.visit(right))
            case ast.BoolOp(op, clauses):
                return _OPERATORS[type(op)](*map(self.visit, clauses))
            case ast.Compare(x, [ast.In() | ast.NotIn() as op], [ast.Tuple(options) | ast.List(options)]) if (
                options
            ):
                self._note_texts([x, *options])
                among = reduce(
                    terms.either, [terms.equal(self.visit(x), self.visit(each)) for each in options]
                )
                return among if isinstance(op, ast.In) else terms.opposite(among)
            case ast.Compare(first, ops, others):
                places = [first, *others]
                self._note_texts(places)
                tests = list(map(self._operator, ops, places, others))
                sides = list(map(self.visit, places))
                return reduce(terms.both, [test(*sides[at : at + 2]) for at, test in enumerate(tests)])
            case ast.IfExp(test, yes, no):
                return terms.choose(self.visit(yes), self.visit(test), self.visit(no))
        raise TermError(_ADVICE.get(type(getattr(tree, "op", tree)), _GRAMMAR))

    def _note_texts(self, sides: list[ast.expr]) -> None:
        """Record which fields are compared with which texts, so that a scan can warn of a misspelling."""
        for pair in product(sides, sides):
            match pair:
                case ast.Name(name), ast.Constant(str(text)) if name in FIELDS:
                    self.compared.add((name, text))

    def _operator(self, op: ast.AST, left: ast.expr, right: ast.expr) -> Callable[..., Term]:
        if type(op) not in _OPERATORS:
            raise self.source.error_between(_ADVICE.get(type(op), _GRAMMAR), left, right)
        return _OPERATORS[type(op)]

    def _name(self, name: str) -> Term:
        if name in COLUMNS:
            return self.mentions.setdefault(name, COLUMNS[name])
        if named := self.names.resolve(name, self.depth):
            self._check_depth(self.depth + named.depth)
            self.mentions |= named.mentions if named.term.condition else {name: named.term}
            self.compared |= named.compared
            return named.term
        if name in FIELDS:
            return self.mentions.setdefault(name, FIELDS[name].term)
        if function := FUNCTIONS.get(name) or INDICATORS.get(name):
            raise TermError(f"{name} is a function. Call it, as in `{function.example}`.")
        hint = suggest(
            _OTHER_FIELDS.get(name.lower(), name), [*COLUMNS, *self.names.known(), *FIELDS, *FUNCTIONS]
        )
        listing = f" The columns are {', '.join(COLUMNS)}; features and scans are named in lake.toml."
        raise TermError(f"There is no column, feature or scan {name!r}.{hint or listing}")

    def _call(self, call: ast.Call, name: ast.Name) -> Term:
        if not (function := find_function(name.id)):
            if name.id in FIELDS:
                raise TermError(f"{name.id} is not a function. Write it without parentheses.")
            ours = FUNCTIONS.get(_OTHER_NAMES.get(name.id.lower(), ""))
            hint = (
                f" Write it as in `{ours.example}`." if ours else suggest(name.id, [*FUNCTIONS, *INDICATORS])
            )
            raise self.source.error(f"There is no function {name.id!r}.{hint} See `mdlake functions`.", name)
        outer = dict(self.mentions)
        try:
            keywords = {str(each.arg): each.value for each in call.keywords}
            bound = function.signature.bind(*call.args, **keywords)
        except TypeError:
            bound = None
        if not bound or len(keywords) < len(call.keywords):
            raise TermError(
                f"The arguments do not match {function.usage}. An example is `{function.example}`."
            )
        parameters = function.signature.parameters
        if corrected := _in_order(call, function):
            raise TermError(f"The arguments of {function.usage} are in another order. Write `{corrected}`.")
        for key, given in bound.arguments.items():
            bound.arguments[key] = self._argument(function, parameters[key], given)
        term = function.build(*bound.args, **bound.kwargs)
        if function.shown:
            self.mentions = outer | {ast.unparse(call): term}
        return term

    def _argument(
        self, function: Function, parameter: inspect.Parameter, given: ast.expr | tuple[ast.expr, ...]
    ) -> Term | float | str | tuple[Term, ...]:
        """Compile an argument, and check it against the type that its parameter declares."""
        if isinstance(given, tuple):
            return tuple(map(self.visit, given))
        if parameter.annotation is str and isinstance(given, ast.Name):
            raise self.source.error(f'Put {parameter.name} in quotes: "{given.id}".', given)
        term = self.visit(given)
        number = None if term.condition else constant_value(term.node)
        if parameter.annotation is int:
            if number is not None and number % 1 == 0 and 1 <= number <= MAX_WINDOW:
                return int(number)
            wanted = f"a whole number of bars from 1 to {MAX_WINDOW:,}"
            if number is not None and number < 0:
                wanted += ". Bars are counted back with no minus sign, and later bars cannot be read"
        elif parameter.annotation is float:
            if number is not None and number >= 0:
                return number
            wanted = "a plain number, zero or more"
        elif parameter.annotation is str:
            if isinstance(given, ast.Constant) and isinstance(given.value, str):
                return given.value
            wanted = "text in quotes"
        elif number is not None and parameter.default in COLUMNS.values():
            # `high >= all_time_high(252)` would compare the high with 252.
            wanted = f"a value that changes from bar to bar, such as `{parameter.default.node.key}`"
        elif parameter.name == "condition" and isinstance(given, ast.Constant) and term.text:
            wanted = 'true or false. For a certain day, write `date == "2024-03-01"`'
        else:
            return term
        if number is not None and function.name in _OVER_BARS:
            wanted += f". For a window of bars, write it as in `{_OVER_BARS[function.name]}`"
        raise TermError(f"In {function.usage}, {parameter.name} must be {wanted}.", term)


def _in_order(call: ast.Call, function: Function) -> str | None:
    """Correct a call whose value is swapped with its number of bars or condition, as in `rsi(close, 14)`."""
    kinds = [parameter.annotation for parameter in function.signature.parameters.values()][:2]
    match kinds, call.args:
        case [first, second], [ast.Name(name), ast.Constant(int())] if (first, second) == (int, Term):
            swapped = name in COLUMNS
        case [first, second], [ast.Constant(int()), ast.Name(name)] if (first, second) == (Term, int):
            swapped = name in COLUMNS
        case [_, _], [ast.Name(name), ast.Compare() | ast.BoolOp()]:
            swapped = name in COLUMNS and next(iter(function.signature.parameters)) == "condition"
        case _:
            swapped = False
    return ast.unparse(ast.Call(call.func, call.args[::-1], call.keywords)) if swapped else None
