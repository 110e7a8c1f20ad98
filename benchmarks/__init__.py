"""Timings against targets. `just bench` runs them all, and `just bench NAME` one module."""
