"""Runs graphs on the lake: from stored features where they serve, and else from as few bars as will do."""
