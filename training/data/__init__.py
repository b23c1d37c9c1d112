"""Data sets: the built-in ones, files and users' own objects, all loaded into one form."""

from gradwave.training.data.loading import load_data
from gradwave.training.data.split import Data, Split
from gradwave.training.download import BUILT_IN, fetch

__all__ = ["BUILT_IN", "Data", "Split", "fetch", "load_data"]
