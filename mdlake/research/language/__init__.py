"""From text to a graph of Polars formulas. Nothing here reads the lake."""
