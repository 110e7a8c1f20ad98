"""The refresh, and what follows it."""
