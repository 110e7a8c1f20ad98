"""The expression language, which compiles text to a graph of formulas. Nothing here reads the lake."""
