"""Questions about scans and instruments: explanations, studies, pairs, breadth and profiles."""
