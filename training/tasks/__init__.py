"""A model with its loss and its data, and how it is measured."""
