"""Make a lazy frame that produces its rows a batch at a time, so that a query runs in bounded memory."""

import threading
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping

import polars as pl
from polars.io.plugins import register_io_source

# It gets the columns that the query uses, and filters that it may apply to save work.
Batches = Callable[[set[str], list[pl.Expr]], Iterable[pl.DataFrame]]


def streamed(name: str, schema: Mapping[str, pl.DataType], batches: Batches) -> pl.LazyFrame:
    def source(
        columns: list[str] | None, predicate: pl.Expr | None, limit: int | None, _batch_size: int | None
    ) -> Iterator[pl.DataFrame]:
        columns, tests = columns or list(schema), _conjuncts(predicate)
        # A limit counts the rows before any test.
        made = iter(batches({*columns, *names_in(*tests)}, tests if limit is None else []))
        try:
            for rows in made:
                if limit is not None:
                    rows, limit = rows.head(limit), max(limit - rows.height, 0)
                yield (rows.filter(tests) if tests else rows)[columns]
                if limit == 0:
                    return
        except GeneratorExit:
            # Polars drops an unfinished source on any thread, even one that closing it must wait for.
            if isinstance(made, Generator) and threading.main_thread().is_alive():
                threading.Thread(target=made.close).start()
            raise

    return register_io_source(source, schema=schema, is_pure=True, explain_name=f"mdlake {name}")


def names_in(*expressions: pl.Expr) -> set[str]:
    return {name for each in expressions for name in each.meta.root_names()}


def _conjuncts(predicate: pl.Expr | None) -> list[pl.Expr]:
    """Split a predicate into the tests that it joins with `&`."""
    if predicate is None:
        return []
    parts = predicate.meta.pop()
    if len(parts) == 2 and predicate.meta.eq(parts[1] & parts[0]):
        return [each for part in parts for each in _conjuncts(part)]
    return [predicate]
