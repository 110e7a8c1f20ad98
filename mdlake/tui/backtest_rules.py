"""The rules of a backtest, typed on one line as `name=value` pairs."""

from collections.abc import Callable
from typing import Any

from mdlake.model.errors import UsageError, suggest
from mdlake.tui.expressions import name_and_text, split_list

USUAL_RULES = "top=10, hold=10"


def _yes_or_no(text: str) -> bool:
    return ["false", "no", "true", "yes"].index(text.lower()) >= 2


# How to read each argument of `Lake.backtest`, and what to ask for if that fails.
_RULES: dict[str, tuple[Callable[[str], object], str]] = {
    **dict.fromkeys(["top", "hold"], (int, "a whole number")),
    **dict.fromkeys(["rank", "rebalance", "exit", "stop", "target", "start", "end"], (str, "")),
    **dict.fromkeys(["cost_bps", "cash"], (float, "a number")),
    "short": (_yes_or_no, "yes or no"),
}
QUESTION = (
    "This buys the scan's hits at the next open. List the rules, such as top=5, rank=returns(126), "
    f"stop=2 * atr(14), exit=rsi(2) > 70. They are {', '.join(_RULES)}."
)


def parse_rules(text: str) -> dict[str, Any]:
    rules = {}
    for item in split_list(text):
        name, value = name_and_text(item)
        if name == item or not value:
            raise UsageError(f"Write each rule as NAME=VALUE, such as hold=10, not {item!r}.")
        if name not in _RULES:
            raise UsageError(f"There is no rule {name!r}.{suggest(name, _RULES)}")
        if name in rules:
            raise UsageError(f"{name} is given twice. Keep one.")
        read, wanted = _RULES[name]
        try:
            rules[name] = read(value)
        except ValueError:
            raise UsageError(f"{name} must be {wanted}, not {value!r}.") from None
    return rules
