"""Backtests of whole portfolios. `run.py` drives one from its rules to its result."""
