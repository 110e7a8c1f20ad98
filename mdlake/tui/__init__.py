"""The terminal UI. It calls `Lake` and draws the results."""
