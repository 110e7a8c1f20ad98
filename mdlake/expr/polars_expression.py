"""`mdlake.expression`, which brings the language to a user's own Polars frames."""

from collections.abc import Sequence

import polars as pl

from mdlake.expr.compiler import Expression, compile_expression
from mdlake.expr.graph import NUMBER, walk
from mdlake.expr.parser import Source
from mdlake.expr.plan import Plan
from mdlake.expr.terms import COLUMNS

_UNADJUSTED = {"forward": 1.0, "forward_split": 1.0}
_NEEDS = {
    "symbol": "another instrument's bars",
    "benchmark": "the benchmark's bars",
    "period": "the market's calendar",
    "month end": "the market's calendar",
    "rate": "exchange rates",
    "company": "fundamentals",
    "metric": "fundamentals",
    "member": "a universe",
    "dividends": "dividends",
    "catalog": "the catalog of instruments",
}


def expression(text: str) -> pl.Expr:
    """Compile `text` to a Polars expression over a frame's own `open`, `high`, `low`, `close` and `volume`.

    The rows must be in time order, and the prices are taken as they are, so adjust them first. If the frame
    has several instruments, add `.over("symbol")`. Anything that needs a lake, such as a rank, a benchmark or
    a fundamental, raises an `ExpressionError`.
    """
    source = Source(text, None)
    root = compile_expression(source, _NoNames()).term.node
    if root.ranked:
        raise source.whole_error(
            "A rank needs a lake, which knows each instrument's peers. Use `lake.features`, or rank the "
            'result yourself, as in `pl.col("x").rank().over("date")`.'
        )
    for each in walk([root]):
        if each.external:
            needed = _NEEDS[each.external.kind]
            raise source.whole_error(f"`{source.text}` needs {needed} from a lake. Use `lake.features`.")
    plan = Plan({"value": root})
    inputs = {name: _column(name) for name in plan.columns if name not in _UNADJUSTED}
    inputs = inputs or {"_length": pl.int_range(pl.len())}

    # As one tree of expressions, a shared node would be computed again for each use. So the plan runs inside.
    def compute(columns: Sequence[pl.Series]) -> pl.Series:
        rows = pl.DataFrame(dict(zip(inputs, columns, strict=True)))
        return plan.apply(rows.with_columns(**_UNADJUSTED))["value"]

    return pl.map_batches([*inputs.values()], compute, root.dtype).alias(source.text)


def _column(name: str) -> pl.Expr:
    if name not in COLUMNS:
        return pl.col(name).dt.date()  # a cast would take a number such as 20240105 for a count of days
    number = pl.col(name).cast(NUMBER)
    return pl.when(number.is_finite()).then(number)


class _NoNames:
    """Without a lake there are no features or saved scans to refer to."""

    def known(self) -> list[str]:
        return []

    def resolve(self, name: str, depth: int) -> Expression | None:
        return None
