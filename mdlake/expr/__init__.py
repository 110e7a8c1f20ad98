"""The expression language, compiled to a graph of formulas on arrays. Nothing here reads the lake."""
