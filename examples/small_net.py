"""The model of the example studies: 4,810 parameters, or 19 kB, for the 8 x 8 digits."""

from torch import nn


def build():
    return nn.Sequential(nn.Flatten(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10))
