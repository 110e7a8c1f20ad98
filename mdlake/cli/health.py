"""`status` and `gaps`."""
