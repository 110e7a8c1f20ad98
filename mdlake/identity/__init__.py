"""Changes to what an instrument is: renames, merges and delistings."""
