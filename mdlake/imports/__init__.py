"""Loading bars, actions and trades from the user's files and frames."""
