"""How the training of a worker is carried out."""
