"""`fundamentals`."""
