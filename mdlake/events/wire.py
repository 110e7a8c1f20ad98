"""Events as JSON: one flat object, with `type` and the event's own fields."""

import math
from dataclasses import dataclass
from datetime import datetime
from numbers import Integral, Real

import msgspec

from mdlake.events import KINDS, FillEvent, GapFillRequest, Shared
from mdlake.model.errors import UsageError, suggest
from mdlake.model.timeframes import Timeframe

_MOST_BYTES = 64 * 1024
_YEARS = range(1870, 2070)  # the years that the calendars cover


@dataclass(frozen=True)
class Envelope:
    event: Shared
    lake: str | None = None  # the id of the lake that recorded it, or None if another program sent it
    origin: str | None = None  # the bus that it was first published on


class _Header(msgspec.Struct):
    type: str | None = None
    lake: str | None = None
    origin: str | None = None


def kind_named(name: str) -> type[Shared]:
    if name.upper() not in KINDS:
        raise UsageError(f"There is no event {name!r}.{suggest(name, KINDS)} They are {', '.join(KINDS)}.")
    return KINDS[name.upper()]


def encode(event: Shared, /, **labels: object) -> str:
    return msgspec.json.encode({"type": event.kind, **vars(event), **labels}, enc_hook=_plain).decode()


def accepted(event: Shared) -> Shared:
    """Validate a program's event and convert its values to plain types, which a dataclass does not do."""
    _check_values(event)  # JSON would turn a NaN into null
    return decode(encode(event)).event


def decode(text: str | bytes, kind: str | None = None) -> Envelope:
    """Parse an event. `kind` is the channel's name, which `type` must match. Unknown fields are ignored."""
    if len(text) > _MOST_BYTES:
        raise UsageError(f"An event has at most {_MOST_BYTES:,} bytes, and this one has {len(text):,}.")
    try:
        header = msgspec.json.decode(text, type=_Header)
        wanted = kind_named(kind or header.type or "")
        if header.type and kind_named(header.type) is not wanted:
            raise UsageError(f"A {header.type} was sent as {wanted.kind}. Make the two agree.")
        event = msgspec.json.decode(text, type=wanted)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        problem = str(error).replace("`$.", "`")
        raise UsageError(
            f"This is not a valid {kind or 'event'}: {problem}. See docs/automation.md."
        ) from None
    check(event)
    return Envelope(event, header.lake, header.origin)


def _plain(value: object) -> object:
    """Convert NumPy's numbers and text, and pandas' timestamps, to types that JSON has."""
    if isinstance(value, Real):
        return int(value) if isinstance(value, Integral) else float(value)
    if isinstance(value, datetime):
        return value.isoformat(timespec="microseconds")
    if isinstance(value, str):
        return str(value)
    raise UsageError(f"An event cannot hold a {type(value).__name__}. Give a number, text or a datetime.")


def _check_values(event: Shared) -> None:
    for name, value in vars(event).items():
        if isinstance(value, datetime) and (value.tzinfo is None or value.year not in _YEARS):
            raise UsageError(f"A {event.kind} needs `{name}` with its time zone, like 2026-03-02T14:30:00Z.")
        if isinstance(value, Real) and not isinstance(value, Integral) and not math.isfinite(value):
            raise UsageError(f"A {event.kind} needs a finite number for `{name}`.")


def check(event: Shared) -> None:
    """Check the rules that the field types cannot express."""
    _check_values(event)
    if isinstance(event, GapFillRequest):
        Timeframe(event.timeframe)
        if event.first > event.last:
            raise UsageError("A fill request needs `first` and `last` in order, each with its time zone.")
    if isinstance(event, FillEvent) and not (event.quantity > 0 and event.fill_id and event.symbol.strip()):
        raise UsageError("A FILL_EVENT needs a `symbol`, a `fill_id` and a `quantity` above zero.")
