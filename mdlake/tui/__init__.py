"""The terminal UI: a thin layer over the public API."""
