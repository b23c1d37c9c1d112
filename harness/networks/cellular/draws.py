"""Random numbers that can be looked up, in any order and for many workers at once."""

import numpy as np
from numpy.typing import NDArray

from gradwave.harness.networks.places import Floats

Ints = NDArray[np.int64]

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_ROUNDS = ((np.uint64(30), np.uint64(0xBF58476D1CE4E5B9)), (np.uint64(27), np.uint64(0x94D049BB133111EB)))


class Draws:
    """A SplitMix64 stream (Steele, Lea and Flood, 2014) for each node, whose n-th number is a formula of n.

    So an idle worker costs nothing, and a worker meets the same fades whoever else is sending. numpy's generators can
    jump ahead too, but only one stream at a time.

    >>> draws, both = Draws(seed=1, nodes=3), np.array([1, 2])
    >>> bool(draws.uniform(both, np.array([[5], [6]]))[1, 0] == draws.uniform(both[:1], np.array([6]))[0])
    True
    """

    def __init__(self, seed: int, nodes: int) -> None:
        self._starts = np.random.default_rng(seed).bit_generator.random_raw(nodes)

    def uniform(self, nodes: Ints, numbers: Ints) -> Floats:
        """Strictly between 0 and 1. The two arrays broadcast."""
        bits = self._starts[nodes] + numbers.astype(np.uint64) * _GOLDEN
        for shift, factor in _ROUNDS:
            bits ^= bits >> shift
            bits *= factor
        bits ^= bits >> np.uint64(31)
        return np.asarray(((bits >> np.uint64(12)) + 0.5) * 2.0**-52)
