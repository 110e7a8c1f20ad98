"""Expressions as the screens handle them: in lists that users type, and as short headings."""

import ast
import re

_NAMED = re.compile(r"(\w+)\s*=(?!=)(.*)", re.DOTALL)
_PIECE = re.compile(r"""  "[^"]*" | '[^']*' | .  """, re.VERBOSE | re.DOTALL)
_SHORT_NAMES = {
    "returns": "ret",
    "percentile": "pct",
    "relative_volume": "rvol",
    "dollar_volume": "$vol",
    "volume": "vol",
    "highest": "max",
    "lowest": "min",
    "volatility": "volat",
    "drawdown": "dd",
    "strength": "rs",
    "weekly": "wk",
    "monthly": "mo",
    "benchmark": "bench",
}
_CHANGES = {"returns", "gap", "strength", "drawdown"}  # their values are fractions of a price
_WRAPPERS = {"lag", "daily", "weekly", "monthly", "benchmark", "highest", "lowest", "sma", "peer_mean"}
_LONGEST_HEADING = 16


def split_list(text: str) -> list[str]:
    """Split a list at the commas that are outside brackets and quotes."""
    items, depth = [""], 0
    for piece in _PIECE.findall(text):
        depth += (piece in ("(", "[")) - (piece in (")", "]"))
        if piece == "," and depth <= 0:
            items.append("")
        else:
            items[-1] += piece
    return [item.strip() for item in items if item.strip()]


def name_and_text(column: str) -> tuple[str, str]:
    """Split `name=expression`. An expression without a name stands for both."""
    named = _NAMED.fullmatch(column)
    return (named[1], named[2].strip()) if named else (column, column)


def short_heading(text: str) -> str:
    """Abbreviate an expression, so that `lag(sma(close, 200), 21)` becomes `sma200[21]`."""
    call = _parsed(text)
    short = _abbreviated(call) if isinstance(call, ast.Call) else text
    return short if len(short) <= _LONGEST_HEADING else short[: _LONGEST_HEADING - 1] + "…"


def is_change(text: str) -> bool:
    """Tell whether an expression gives a change in price as a fraction, which reads best as a percentage."""
    call = _parsed(text)
    while isinstance(call, ast.Call) and ast.unparse(call.func) in _WRAPPERS and call.args:
        call = call.args[0]
    return isinstance(call, ast.Call) and ast.unparse(call.func) in _CHANGES


def _parsed(text: str) -> ast.expr | None:
    try:
        return ast.parse(text, mode="eval").body
    except (SyntaxError, ValueError):
        return None


def _abbreviated(node: ast.expr) -> str:
    if not isinstance(node, ast.Call):
        return _SHORT_NAMES.get(text := ast.unparse(node).strip("'"), text)
    name = ast.unparse(node.func)
    if name == "lag" and len(node.args) == 2:
        return f"{_abbreviated(node.args[0])}[{ast.unparse(node.args[1])}]"
    parts = [_abbreviated(each) for each in node.args if ast.unparse(each) != "close"]
    numbers = [each for each in parts if each.replace(".", "").isdigit()]
    return " ".join(
        [_SHORT_NAMES.get(name, name) + ",".join(numbers), *(p for p in parts if p not in numbers)]
    )
