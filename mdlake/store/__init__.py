"""Parquet tables with all-or-nothing commits, and the DuckDB views over them."""
