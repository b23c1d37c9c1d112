"""`algorithm.kind = "programs"`: real programs, each in a network namespace, whose packets cross the cell."""
