"""What a lane queues: a piece of work that takes one or more calls to a provider."""

from abc import ABC, abstractmethod
from typing import ClassVar, Generic, TypeVar

from mdlake.providers.contract import Provider, ProviderError

Result = TypeVar("Result")


class Errand(ABC, Generic[Result]):
    reveals_quota: ClassVar[bool] = True  # a cut-off of this work means that requests for bars are cut off

    def __init__(self, provider: Provider, symbol: str) -> None:
        self.provider = provider
        self.symbol = symbol
        self.failures = 0  # of the call now due

    def begin(self) -> Result | None:
        """The result, if no call is needed."""
        return None

    @abstractmethod
    def advance(self) -> Result | None:
        """Make one call. The result, if it was the last."""

    @abstractmethod
    def result(self, error: ProviderError, halted: bool = False) -> Result:
        """The result of giving up."""
