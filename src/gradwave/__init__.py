"""Train a PyTorch model while ns-3 carries its updates, on one simulated clock."""
