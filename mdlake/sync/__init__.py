"""Copies of the lake's data for other programs."""
