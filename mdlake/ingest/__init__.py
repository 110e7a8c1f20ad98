"""The one path into the lake: plan, gate, merge, and the ledger that accounts for every row."""
