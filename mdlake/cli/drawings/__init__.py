"""How the results of research look in a terminal."""
