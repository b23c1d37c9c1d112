"""The clock, the seam between algorithms and networks, and the networks that need no ns-3."""
