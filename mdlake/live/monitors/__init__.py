"""Three monitors over the stream. Each names the faults that hold now; times are seconds since 1970."""
