"""Features and scans: expressions evaluated on the lake's bars."""
