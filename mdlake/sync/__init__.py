"""Copies of the lake's data for other programs: exports, mirrors, TimescaleDB, Redis and `on_finish`."""
