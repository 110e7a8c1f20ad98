"""Evaluate compiled expressions on the lake, from stored features or else from as few bars as possible."""
