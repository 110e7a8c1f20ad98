"""Instruments, their provider mappings and universes."""
