"""Encode frames in PostgreSQL's binary COPY format, a column at a time. This needs NumPy and PyArrow."""

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from mdlake.sync.timescale.database import sql_type

HEADER, TRAILER = b"PGCOPY\n\xff\r\n\0" + bytes(8), b"\xff\xff"

_NULL = pa.scalar(b"\xff" * 4, pa.large_binary())
_NOTHING = pa.scalar(b"", pa.large_binary())
_DAYS_TO_2000 = 10_957  # PostgreSQL counts from there, and Arrow from 1970
_EPOCHS = {"date": _DAYS_TO_2000, "timestamptz": _DAYS_TO_2000 * 86_400_000_000}
_LAYOUTS = {
    "boolean": "?",
    "smallint": ">i2",
    "integer": ">i4",
    "bigint": ">i8",
    "double precision": ">f8",
    "date": ">i4",
    "timestamptz": ">i8",
}


def encode(rows: pl.DataFrame) -> memoryview:
    """Encode what goes between header and trailer: each row's width, then each value's size and bytes."""
    width = pa.scalar(rows.width.to_bytes(2), pa.large_binary())
    joined = pc.binary_join_element_wise(width, *map(_fields, rows), _NOTHING)
    _, offsets, content = joined.buffers()
    return memoryview(content).cast("B")[: np.frombuffer(offsets, np.int64)[rows.height]]


def _fields(column: pl.Series) -> pa.Array | pa.Scalar:
    """Encode each value of a column with its size."""
    if column.null_count() == len(column):
        return _NULL
    kind = sql_type(column.dtype)
    if kind == "text":
        sizes = _packed(column.str.len_bytes().fill_null(0).to_numpy().astype(">i4"))
        text = column.rechunk().to_arrow().cast(pa.large_binary())
        return pc.binary_join_element_wise(sizes, text, _NOTHING).fill_null(_NULL)
    values = column.to_physical().fill_null(strategy="zero").to_numpy()
    fields = np.empty(len(column), [("size", ">i4"), ("value", _LAYOUTS[kind])])
    fields["size"] = fields.itemsize - 4
    fields["value"] = values - _EPOCHS[kind] if kind in _EPOCHS else values
    packed = _packed(fields)
    return pc.if_else(column.is_null().to_numpy(), _NULL, packed) if column.has_nulls() else packed


def _packed(values: np.ndarray) -> pa.Array:
    """Return each element's bytes, as they lie in memory."""
    offsets = np.arange(len(values) + 1, dtype=np.int64) * values.itemsize
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(values.view(np.uint8))]
    return pa.Array.from_buffers(pa.large_binary(), len(values), buffers)
