"""How bars and actions get into the lake. Start with `merge.py`, which runs the steps in order."""
