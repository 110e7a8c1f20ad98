"""The runs that write to the lake. `run.py` owns the order of their steps."""
