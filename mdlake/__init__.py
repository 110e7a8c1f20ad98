"""A market-data workstation in a folder."""
