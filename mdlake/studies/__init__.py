"""Analyses of scans and instruments: explanations, studies, pairs, breadth and profiles."""
