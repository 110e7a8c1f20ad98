"""How much a file may ask of the machine."""

from mdlake.model.errors import InputError

MB = 2**20
GB = 2**30

FILE_BYTES = 256 * GB
WHOLE_BYTES = 1 * GB  # a JSON document or a workbook, which cannot be read a piece at a time
EXPANSION = 200  # prices pack about 5 to 1, and flat ones 30 to 1
ARCHIVE_DEPTH = 2
COLUMNS = 50_000
LINE_CHARS = 4 * MB
CHUNK_BYTES = 64 * MB  # this much is read at a time, of one large file or of many small ones
CHUNK_ROWS = 3_000_000


def check_size(size: int, limit: int, what: str, advice: str = "Split it into smaller files.") -> None:
    if size > limit:
        raise InputError(f"It is larger than {limit // GB} GB, the limit for {what}. {advice}")


def check_whole(size: int) -> None:
    check_size(size, WHOLE_BYTES, "a workbook or JSON document", "Save it as CSV, JSON Lines or Parquet.")


def check_expansion(unpacked: int, packed: int) -> None:
    check_size(unpacked, FILE_BYTES, "a file")
    if unpacked > max(packed * EXPANSION, CHUNK_BYTES):
        raise InputError(
            f"It unpacks to more than {EXPANSION} times its size, which price files do not. "
            "If you trust it, unpack it yourself and import the result."
        )


def check_columns(count: int) -> None:
    if count > COLUMNS:
        raise InputError(f"It has {count:,} columns and the limit is {COLUMNS:,}. Save one bar a row.")
