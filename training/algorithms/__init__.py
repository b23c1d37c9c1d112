"""The training algorithms, one to a file."""
