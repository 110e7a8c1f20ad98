"""Correcting and checking a lake."""
