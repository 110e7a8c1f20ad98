"""Results as terminal charts and text, for both the command line and the terminal UI."""
