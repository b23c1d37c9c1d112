"""The schema of an experiment. It imports neither torch nor ns-3, so mistakes are found at once."""
