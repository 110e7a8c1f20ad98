"""One expression language, and the features and scans that are written in it."""
