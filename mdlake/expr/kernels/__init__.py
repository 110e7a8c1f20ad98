"""The NumPy calculations from which every function of the language is built."""
