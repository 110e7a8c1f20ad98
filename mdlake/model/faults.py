"""Every reason for which a row is skipped, quarantined or flagged, and the check that it belongs to."""

from enum import Enum, IntFlag, auto

import polars as pl

SKIPPED, QUARANTINED, FLAGGED = "skipped", "quarantined", "flagged"

_UNIT_ADVICE = (
    "Later refreshes take them once the provider has corrected itself. If the move is real, run "
    "`mdlake quarantine SYMBOL --release`."
)
_SPLIT_ADVICE = (
    "Later refreshes take them once the provider has corrected itself. If the split is wrong, run "
    "`mdlake fix SYMBOL --on DAY --remove split`; for a file, check --basis."
)
_RESCALED_ADVICE = (
    "A provider's new scale is taken once its whole history has shown it on two nights. If a split or "
    "spin-off is not listed, give it with `mdlake fix SYMBOL --on DAY --split RATIO` or `--factor F`. To "
    "take the new history now, run `mdlake refresh SYMBOL --start FIRST_STORED_DAY`; for a file, check "
    "--basis."
)
_UNRELATED_ADVICE = (
    "If the ticker now belongs to another company, end the old one with `mdlake delist SYMBOL --on DAY`. "
    "If the source spells it otherwise, correct that with `mdlake map`. If the stored bars are the wrong "
    "ones, run `mdlake refresh SYMBOL --start FIRST_STORED_DAY`."
)


class Fault(Enum):
    """A row's outcome, the check that decided it, the reason, and advice if the fault blocks a series."""

    EMPTY_ROW = SKIPPED, "completeness", "empty placeholder row"
    UNFINISHED = SKIPPED, "freshness", "bar has not closed yet"
    REPEATED = SKIPPED, "consistency", "repeated row"
    OUTRANKED = SKIPPED, "source", "a preferred source has this bar"
    DEGRADED = SKIPPED, "source", "the stored bar is sounder"
    COVERED = SKIPPED, "source", "a preferred source covers this time on another grid"
    UNCONFIRMED = SKIPPED, "source", "changes stored history, and waits for a second night"
    REMOVED = SKIPPED, "source", "removed by a fix"
    SEEN_BEFORE = SKIPPED, "quarantine", "already in quarantine"

    MISSING_PRICE = QUARANTINED, "completeness", "missing price"
    FUTURE = QUARANTINED, "freshness", "dated in the future"
    ANCIENT = QUARANTINED, "freshness", "dated before 1870"
    AMBIGUOUS_TIME = QUARANTINED, "freshness", "ambiguous local time at a clock change"
    FILLER = QUARANTINED, "freshness", "flat bar with no volume on a closed day"
    HIGH_BELOW_LOW = QUARANTINED, "validity", "high below low"
    BAD_VOLUME = QUARANTINED, "validity", "negative or infinite volume"
    NOT_POSITIVE = QUARANTINED, "validity", "price at or below zero"
    BAD_ACTION = QUARANTINED, "validity", "action value is not a positive number"
    OUTSIDE_RANGE = QUARANTINED, "consistency", "open or close outside low..high"
    CONTRADICTED = QUARANTINED, "consistency", "a later row for the same bar differs"
    CONFLICTING_RATIOS = QUARANTINED, "consistency", "the source gives two ratios for one day"
    STRAY_TIME = QUARANTINED, "consistency", "does not start on its timeframe's grid"
    OFF_GRID = QUARANTINED, "consistency", "overlaps a stored bar that opens at another time"
    LOW_VOLUME = QUARANTINED, "volume", "volume below the minimum"
    UNIT_FLIP = QUARANTINED, "continuity", "price is 100 times off its neighbours", _UNIT_ADVICE
    SPLIT_MISMATCH = QUARANTINED, "continuity", "prices contradict a split", _SPLIT_ADVICE
    SPLIT_UNSHOWN = QUARANTINED, "continuity", "the stored prices do not show a split"
    HUGE_DIVIDEND = QUARANTINED, "continuity", "dividend at or above the price"
    UNPAID_DIVIDEND = QUARANTINED, "continuity", "prices contradict a dividend"
    DUPLICATE_ACTION = QUARANTINED, "continuity", "repeats an action of a nearby day"
    RESCALED = QUARANTINED, "continuity", "overlap came back rescaled", _RESCALED_ADVICE
    UNRELATED = QUARANTINED, "continuity", "overlap does not match the stored bars", _UNRELATED_ADVICE

    # Under `gate.strict`, in place of the flag of the same name.
    NO_VOLUME = QUARANTINED, "completeness", "no volume"
    NO_OPEN = QUARANTINED, "completeness", "no opening price"
    REPEATED_BAR = QUARANTINED, "freshness", "repeats the bar before it"
    CLOSED_DAY = QUARANTINED, "freshness", "traded on a closed day"
    ZERO_VOLUME = QUARANTINED, "volume", "zero volume"
    LARGE_MOVE = QUARANTINED, "continuity", "large move with no action"
    SCALE_IN_DOUBT = QUARANTINED, "continuity", "may be on a wrong scale"
    UNCHECKED_JOIN = QUARANTINED, "continuity", "follows a long hole, so its scale and company are unchecked"

    def __init__(self, outcome: str, check: str, reason: str, advice: str | None = None) -> None:
        self.outcome, self.check, self.reason, self.advice = outcome, check, reason, advice

    @property
    def blocks_series(self) -> bool:
        """Return whether this fault on a series' newest bar keeps its later bars out too."""
        return self.advice is not None

    @property
    def mark(self) -> pl.Expr:
        """Give this fault as a value of the `fault` column."""
        return pl.lit(self.name, FAULT)


class Flag(IntFlag):
    """The marks that a stored bar can have. The store has their names, joined by commas."""

    NO_VOLUME = auto()
    CLOSED_DAY = auto()
    OUTSIDE_RANGE = auto()
    ZERO_VOLUME = auto()
    LARGE_MOVE = auto()
    CONTRADICTED = auto()
    EXTENDED_HOURS = auto()
    RELEASED = auto()
    SCALE_IN_DOUBT = auto()
    UNCHECKED_JOIN = auto()
    NO_OPEN = auto()
    REPEATED_BAR = auto()
    HOURLY_CLOSE = auto()
    INFERRED_CLOSE = auto()

    @property
    def is_set(self) -> pl.Expr:
        return (pl.col("flags") & self.value) != 0

    @property
    def is_absent(self) -> pl.Expr:
        """Test that a stored bar, whose flags are text, lacks this flag."""
        return ~pl.col("flags").str.contains(str(self.name).lower(), literal=True).fill_null(False)

    def where(self, condition: pl.Expr) -> pl.Expr:
        return condition.fill_null(False).cast(MASK) * self.value


# These depend on the bar before.
STEP_FLAGS = Flag.LARGE_MOVE | Flag.UNCHECKED_JOIN | Flag.REPEATED_BAR
REGULAR = Flag.EXTENDED_HOURS.is_absent
FAULT = pl.Enum([fault.name for fault in Fault])
MASK = pl.UInt16()
FAULTS = pl.DataFrame(
    [(fault.name, fault.outcome, fault.check, fault.reason) for fault in Fault],
    {"fault": FAULT, "outcome": pl.String, "check_name": pl.String, "reason": pl.String},
    orient="row",
)
# The flags that a strict gate turns into faults.
DOUBTS = {flag: Fault[str(flag.name)] for flag in Flag if flag.name in Fault.__members__}


def _as_text(masks: pl.Series) -> pl.Series:
    found = masks.unique().drop_nulls()
    texts = [",".join(str(flag.name).lower() for flag in Flag(mask)) or None for mask in found]
    return masks.replace_strict(
        found, pl.Series(texts, dtype=pl.String), default=None, return_dtype=pl.String
    )


def _as_mask(texts: pl.Series) -> pl.Series:
    found = texts.drop_nulls().unique()
    masks = [sum(Flag[name.upper()] for name in text.split(",")) for text in found]
    return texts.replace_strict(found, pl.Series(masks, dtype=MASK), default=0, return_dtype=MASK)


# Few combinations of flags occur, so each is converted once.
FLAGS_AS_TEXT = pl.col("flags").map_batches(_as_text, pl.String, is_elementwise=True)
FLAGS_AS_MASK = pl.col("flags").map_batches(_as_mask, MASK, is_elementwise=True)


def first_fault(*tests: tuple[Fault, pl.Expr]) -> pl.Expr:
    """Give the fault of the first test that holds, or null."""
    verdict = pl.lit(None, FAULT)
    for fault, holds in reversed(tests):
        verdict = pl.when(holds).then(fault.mark).otherwise(verdict)
    return verdict.alias("fault")


def set_aside(rows: pl.DataFrame, fault: pl.Expr) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the rows for which `fault` is null, and the others with their `fault`."""
    verdicts = rows.with_columns(fault.alias("fault"))
    if verdicts["fault"].null_count() == rows.height:
        return rows, verdicts.clear()
    valid = pl.col("fault").is_null()
    return verdicts.filter(valid).select(rows.columns), verdicts.filter(~valid)


def set_aside_matching(
    rows: pl.DataFrame, others: pl.DataFrame, key: list[str], fault: Fault
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the rows whose `key` is not among `others`, and those whose key is, with `fault`."""
    if others.is_empty():
        return set_aside(rows, first_fault())
    matching = rows.join(others, key, "semi").with_columns(fault=fault.mark)
    return rows.join(others, key, "anti", maintain_order="left"), matching
