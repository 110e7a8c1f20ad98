"""Yahoo Finance: shares, indices, yields, FX and futures."""
