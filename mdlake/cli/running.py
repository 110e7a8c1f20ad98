"""`schedule` and `events`."""
