"""A seeded market that needs no network, and has the faults of a real feed."""

from mdlake.providers.simulated.provider import Simulated

__all__ = ["Simulated"]
