"""`quarantine`, `fix`, `undo`, `verify` and `backup`."""
