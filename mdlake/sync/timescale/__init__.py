"""A copy of the lake in TimescaleDB. `transfer` opens with how it is kept current."""
