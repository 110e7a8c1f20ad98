"""`rename`, `merge`, `delist` and `universe`."""
