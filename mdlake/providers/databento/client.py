"""Databento's three calls. The key goes into one header, and is taken out of whatever comes back."""

import os
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any, TypeVar

import msgspec

from mdlake.config import ProviderSettings
from mdlake.providers.contract import Cause, ProviderError
from mdlake.providers.http import Http, Reply

KEY_VARIABLE = "DATABENTO_API_KEY"

_REFUSALS = {
    401: f"Check the key in {KEY_VARIABLE}.",
    402: "Check the account's payment details and its own spending limit.",
    403: "Check that the account is licensed for the dataset.",
    451: "It does not serve this region.",
}
_PATIENCE = 5  # makes 100 s, as the vendor's client waits: a reply that is given up is billed again
_EXCERPT = 200
_Shape = TypeVar("_Shape")


class _Range(msgspec.Struct):
    start: datetime
    end: datetime


class _Ranges(_Range):
    schema: dict[str, _Range] = {}


class _Payload(msgspec.Struct):
    available_end: datetime | None = None


class _Detail(msgspec.Struct):
    case: str = ""
    message: str = ""
    payload: _Payload | None = None


class _Failure(msgspec.Struct):
    detail: _Detail | str


class EndsEarlier(ProviderError):
    """The data stops before the end that was asked for."""

    def __init__(self, end: datetime) -> None:
        super().__init__(
            Cause.UNAVAILABLE, f"databento's data ends at {end:%Y-%m-%d %H:%M} UTC. Try again later."
        )
        self.end = end


class Client:
    def __init__(self, settings: ProviderSettings) -> None:
        self.http = Http("databento", "https://hist.databento.com", settings, largest_mb=2048)
        self._key = os.environ.get(KEY_VARIABLE, "").strip()

    def available(self, dataset: str, schema: str) -> tuple[datetime, datetime]:
        reply = self._call("GET", "metadata.get_dataset_range", params={"dataset": dataset})
        whole = self._decode(reply, _Ranges)
        found = whole.schema.get(schema, whole)
        return _utc(found.start), _utc(found.end)

    def cost(self, query: dict[str, str]) -> Decimal:
        """In US dollars. Asking is free."""
        cost = self._decode(self._call("POST", "metadata.get_cost", data=query), Decimal)
        if not cost.is_finite() or cost < 0:
            raise self.http.unreadable(f"quoted a cost of {cost}")
        return cost

    def bars(self, query: dict[str, str]) -> Reply:
        """Billed."""
        form = {"stype_out": "instrument_id", "encoding": "csv", "compression": "none", "map_symbols": "true"}
        return self._call("POST", "timeseries.get_range", data=query | form, patience=_PATIENCE)

    def _call(self, method: str, name: str, **options: Any) -> Reply:
        if not self._key:
            message = f"databento needs a key. Put it in the environment variable {KEY_VARIABLE}."
            raise ProviderError(Cause.REFUSED, message)
        reply = self.http.call(method, f"/v0/{name}", auth=(self._key, ""), **options)
        if reply.status not in (200, 206):
            raise self._failure(reply, options.get("data", {}).get("symbols"))
        return reply

    def _decode(self, reply: Reply, shape: type[_Shape]) -> _Shape:
        try:
            return msgspec.json.decode(reply.body, type=shape)
        except msgspec.DecodeError:
            raise self.http.unreadable("sent a reply that cannot be read") from None

    def _failure(self, reply: Reply, symbol: str | None) -> ProviderError:
        detail = _Detail()
        with suppress(msgspec.DecodeError):
            sent = msgspec.json.decode(reply.body, type=_Failure).detail
            detail = _Detail(message=sent) if isinstance(sent, str) else sent
        if end := _available_end(detail):
            return EndsEarlier(end)
        if symbol and (reply.status == 404 or detail.case.startswith("symbology")):
            return unresolved(symbol)
        # A refusal of a key may quote it, whole or in part.
        said = "" if reply.status == 401 else detail.message.replace(self._key, "***")[:_EXCERPT]
        answered = f"databento answered HTTP {reply.status}" + (f": {said!r}." if said else ".")
        if reply.status in _REFUSALS:
            return ProviderError(Cause.REFUSED, f"{answered} {_REFUSALS[reply.status]}")
        return ProviderError(
            Cause.BAD_REPLY, f"{answered} Check dataset under [providers.databento] in lake.toml."
        )


def unresolved(symbol: str) -> ProviderError:
    message = f"databento knows no {symbol} on these dates. Give its symbol there with `mdlake map`."
    return ProviderError(Cause.UNKNOWN_SYMBOL, message)


def _available_end(detail: _Detail) -> datetime | None:
    """Read where the data ends, or where the part ends that needs no licence."""
    if not detail.case.startswith(("data_end_", "dataset_unavailable_range")):
        return None
    if detail.payload and detail.payload.available_end:
        return _utc(detail.payload.available_end)
    with suppress(ValueError):
        return _utc(datetime.fromisoformat(detail.message.partition("end time before ")[2][:19]))
    return None


def _utc(instant: datetime) -> datetime:
    return instant.astimezone(UTC) if instant.tzinfo else instant.replace(tzinfo=UTC)
