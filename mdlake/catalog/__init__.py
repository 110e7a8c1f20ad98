"""Instruments, their tickers over time, provider routing, universes and fundamentals."""
