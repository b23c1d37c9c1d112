"""The results folder: writing it safely, and reading it back."""
