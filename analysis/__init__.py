"""Formulas, statistics and figures. All of it works from stored tables, never from a live run."""
