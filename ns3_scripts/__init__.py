"""All that touches ns-3: the compiled bridges, their loading, and the scenarios."""
