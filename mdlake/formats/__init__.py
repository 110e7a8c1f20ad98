"""Parsing the files that people have. A file is read right, or refused with the option that settles it."""
