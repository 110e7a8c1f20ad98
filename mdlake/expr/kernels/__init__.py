"""The loops that Polars has no quick equal for. Numba compiles them, and Polars plans call them."""
