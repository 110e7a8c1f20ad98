"""Parsing the files that people have. A file is read correctly, or refused with the option that will read it.

Start at `reader.py`, which lists the steps from a path to its rows. `frames.py` takes frames from Python,
`lists.py` reads lists of symbols and `fundamentals.py` reads tables of company figures.
"""
