"""`explain`, `study`, `pairs` and `show`."""
