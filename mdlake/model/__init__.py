"""The types that every other package shares: schemas, symbols, timeframes, calendars, flags and errors."""
