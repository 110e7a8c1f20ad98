"""Correcting, checking and backing up a lake."""
