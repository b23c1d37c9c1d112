"""The figures and verdicts of the three papers, from stored tables."""
