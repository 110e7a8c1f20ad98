"""A copy of the lake in TimescaleDB. Start at `sync`; `transfer` lists the steps that keep it current."""
