"""Running the live stream, and building its candles."""
