"""Data, models, codecs, allocation and the training algorithms."""
