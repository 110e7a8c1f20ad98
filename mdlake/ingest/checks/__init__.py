"""The quality gate: the checks that a bar or an action must pass before it is stored."""
