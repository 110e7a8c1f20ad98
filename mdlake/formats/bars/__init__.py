"""The steps that only tables of bars take: `layout.py`, then `conversion.py`, which calls the others."""
