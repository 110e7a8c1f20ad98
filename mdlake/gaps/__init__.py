"""Missing bars and stale series: which they are, why, and which of them a provider may still fill."""
