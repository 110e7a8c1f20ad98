"""The record of each run: its counts, its report, its events and the doubts that it raised."""
