"""Running unattended."""
