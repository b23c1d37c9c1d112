"""How models and updates become bytes."""
