"""Databento's historical API: US shares and CME futures, billed by the byte."""

from mdlake.providers.databento.provider import Databento

__all__ = ["Databento"]
