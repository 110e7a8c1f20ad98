"""The parts of `Lake`, one for each kind of work."""
