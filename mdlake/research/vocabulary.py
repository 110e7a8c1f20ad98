"""The names that complete an expression."""

from functools import cache

from mdlake.config import Settings
from mdlake.research.definitions import definitions
from mdlake.research.reference import function_table


def vocabulary(settings: Settings) -> dict[str, str]:
    known = definitions(settings)
    own = {name: f"{name} = {each.text}" for name, each in (known.features | known.scans).items()}
    return _built_in() | own


@cache
def _built_in() -> dict[str, str]:
    rows = function_table().select("name", "function", "meaning").rows()
    return {name + "(" * ("(" in usage): f"{usage}  {meaning}" for name, usage, meaning in rows}
