"""The order in which the other packages run."""
