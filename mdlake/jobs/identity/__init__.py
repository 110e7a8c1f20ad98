"""Changes to who an instrument is, and to what it belongs."""
