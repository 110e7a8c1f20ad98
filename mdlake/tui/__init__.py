"""The terminal UI: it calls the public API and draws."""
