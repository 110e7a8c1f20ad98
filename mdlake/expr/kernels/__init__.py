"""The calculations on arrays from which every function of the language is made."""
