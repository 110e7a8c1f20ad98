"""Live ticks: feeds, the normalizer, the stream and its consumers."""
