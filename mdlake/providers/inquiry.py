"""Asking a provider for one company's facts."""

from dataclasses import dataclass
from datetime import datetime

from mdlake.model.facts import Facts
from mdlake.model.listing import Listing
from mdlake.providers.contract import Provider, ProviderError
from mdlake.providers.errand import Errand


@dataclass(frozen=True)
class Answer:
    inquiry: "Inquiry"
    facts: Facts | None  # None, with no error, if the provider has none
    error: ProviderError | None = None
    halted: bool = False


class Inquiry(Errand[Answer]):
    reveals_quota = False  # fundamentals may have a lower limit of their own

    def __init__(self, provider: Provider, listing: Listing, symbol: str, now: datetime) -> None:
        super().__init__(provider, symbol)
        self.listing, self.now = listing, now

    def advance(self) -> Answer:
        return Answer(self, self.provider.facts(self.listing, self.symbol, self.now))

    def result(self, error: ProviderError, halted: bool = False) -> Answer:
        return Answer(self, None, error, halted)
