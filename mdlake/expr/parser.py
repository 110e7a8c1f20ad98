"""Parse an expression's text, and build errors that point into it."""

import ast
import re
import warnings
from collections.abc import Mapping
from contextlib import suppress

from mdlake.model.errors import ExpressionError

MAX_LENGTH = 2_000
MAX_DEPTH = 64
MAX_WINDOW = 10_000
TOO_DEEP = (
    f"This is nested more than {MAX_DEPTH} deep, including the features and scans that it uses. Simplify it."
)
_CONTEXT = 60  # characters shown on each side of an error
_QUOTED = r"""("[^"]*"|'[^']*')"""
_PER_CENT = re.compile(r"(?<![\w.])(\d+\.?\d*|\.\d+) ?%(?! ?[\d(])")
_BARE_DAY = re.compile(r"(?<![\w.])(19|20)\d\d-\d\d?-\d\d?(?![\w.])")
# Text in quotes, or a name that is neither a function's nor a keyword argument's.
_TEXT_OR_NAME = re.compile(_QUOTED + r"|\b([^\W\d]\w*)\b(?!\s*(\(|=(?!=)))")


def substitute(text: str, values: Mapping[str, str]) -> str:
    """Replace names in an expression with other expressions. A text that is too long to parse is left."""
    if len(text) > MAX_LENGTH:
        return text

    def replacement(found: re.Match[str]) -> str:
        if (value := values.get(found[2])) is None:
            return found[0]
        return value if found[0] == text.strip() or _is_one_operand(value) else f"({value})"

    return _TEXT_OR_NAME.sub(replacement, text)


def _is_one_operand(text: str) -> bool:
    with suppress(ExpressionError):  # the mistake is reported when the text is compiled
        return isinstance(Source(text, None).parse(), ast.Call | ast.Name | ast.Constant)
    return False


class Source:
    """An expression's text. `origin` says where it was written, such as `lake.toml, [features] rsi_14`."""

    def __init__(self, text: str, origin: str | None) -> None:
        self.origin, self._written = origin, str(text)
        if not isinstance(text, str):
            raise self.whole_error(f'An expression must be text, such as "close > 5", not {text!r}.')
        self.text = " ".join(text.split())

    def parse(self) -> ast.expr:
        if not self.text:
            raise self.whole_error("The expression is empty. Write one such as `rsi(14) < 30`.")
        if len(self.text) > MAX_LENGTH:
            raise self.whole_error(
                f"The expression is over {MAX_LENGTH:,} characters long. Define parts of it as features in "
                "lake.toml, and use their names."
            )
        for at, character in enumerate(self.text):
            # Python would ignore everything after a #.
            if character == "#" or not character.isprintable():
                raise self._error_at(f"The character {character!r} has no meaning here.", at, at + 1)
        unquoted = re.sub(_QUOTED, lambda text: "_" * len(text[0]), self.text)
        if day := _BARE_DAY.search(unquoted):
            raise self._error_at(f'Put a day in quotes: "{day[0]}".', *day.span())
        if percent := _PER_CENT.search(unquoted):
            raise self._error_at(
                f"Write {percent[0]} as {float(percent[1]) / 100:g}, because returns and other changes are "
                "fractions. Only percentiles and oscillators such as rsi run from 0 to 100.",
                *percent.span(),
            )
        try:
            with warnings.catch_warnings(action="ignore"):
                return ast.parse(self.text, mode="eval").body
        except SyntaxError as error:
            at = error.offset - 1 if error.offset else len(self.text)
            raise self._error_at(f"Cannot read this: {error.msg}.{self._hint(at)}", at, at + 1) from None
        except (RecursionError, MemoryError):
            raise self.whole_error(TOO_DEEP) from None

    def error(self, message: str, place: ast.expr | ast.keyword) -> ExpressionError:
        """Build an error that points at a node of the syntax tree."""
        return self._error_at(message, self._index(place.col_offset), self._index(place.end_col_offset))

    def error_between(self, message: str, left: ast.expr, right: ast.expr) -> ExpressionError:
        """Build an error that points at the operator between two nodes."""
        start, end = self._index(left.end_col_offset), self._index(right.col_offset)
        operator = self.text[start:end].strip("() ")
        start = self.text.index(operator, start)
        return self._error_at(message, start, start + len(operator))

    def whole_error(self, message: str, picture: str = "") -> ExpressionError:
        """Build an error about the whole expression."""
        error = ExpressionError((f"{self.origin}: " if self.origin else "") + message + picture)
        error.problem, error.origin, error.text = message, self.origin, self._written
        error.start, error.end = 0, len(self._written)
        return error

    def _index(self, offset: int | None) -> int:
        """Convert an `ast` offset, which counts bytes, to a position in the text."""
        return len(self.text.encode()[:offset].decode())

    def _hint(self, at: int) -> str:
        rest = self.text[at:]
        if re.search(r"\d[kKmMbB]\b", self.text[max(at - 1, 0) : at + 3]):
            return " Write numbers in full, as in 1_000_000 or 1e6."
        if rest.startswith(("&", "|", "!", "AND", "OR", "NOT")):
            return " Join conditions with `and`, `or` and `not`, in lower case."
        return " Compare with `==`, `<=` or `>=`." if rest.startswith("=") else ""

    def _error_at(self, message: str, start: int, end: int) -> ExpressionError:
        left, right = max(start - _CONTEXT, 0), min(end, start + _CONTEXT)
        shown = self.text[left : right + _CONTEXT].encode(errors="replace").decode()
        error = self.whole_error(message, f"\n  {shown}\n  {' ' * (start - left)}{'^' * (right - start)}")
        # Map each character of `text` to its position before the whitespace was normalized.
        places = [
            at for word in re.finditer(r"\S+", self._written) for at in range(word.start(), word.end() + 1)
        ]
        error.start, error.end = (places[min(at, len(places) - 1)] for at in (start, end))
        return error
