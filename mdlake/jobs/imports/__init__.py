"""Bars, actions and trades that the user supplies."""
