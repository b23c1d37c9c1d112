"""Where the workers of a macro cell are, and what the way to the base station takes from their signals."""

import math

import numpy as np

from gradwave.harness.networks.cellular.draws import Draws, Ints
from gradwave.harness.networks.places import Floats, disc_m, ring_m
from gradwave.harness.settings.networks.cellular import CARRIER_HZ, LIGHT_MPS, CellularSettings
from gradwave.harness.support.nanoseconds import NS_PER_S
from gradwave.harness.support.seeds import Seeds

_LOSS_AT_1_KM_DB = 128.1
"""3GPP's macro cell at 2 GHz."""


def positions_of(cellular: CellularSettings, workers: int, seeds: Seeds) -> Floats:
    """Where the nodes start: a row of x, y and z for each, the base station first."""
    if cellular.positions_m is not None:
        return np.array([[*point, 0.0][:3] for point in cellular.positions_m])
    positions_m = np.zeros((workers + 1, 3))
    if cellular.layout == "ring":
        positions_m[1:, :2] = ring_m(cellular.radius_m, workers)
    else:
        positions_m[1:, :2] = disc_m(cellular.radius_m, seeds.generator("position").random((workers, 2)))
    return positions_m


class MacroCell:
    """Path loss and shadowing, which are the same both ways.

    Attributes:
        starts_m: Where each node starts.
        changes: Whether the workers move.
    """

    def __init__(self, cellular: CellularSettings, workers: int, seeds: Seeds) -> None:
        self.starts_m = positions_of(cellular, workers, seeds)
        self.changes = cellular.speed_mps > 0
        self._exponent = cellular.path_loss_exponent
        self._shadowing_db = cellular.shadowing_db * seeds.generator("shadowing").standard_normal(workers + 1)
        self._walks = _Walks(self.starts_m - self.starts_m[0], cellular.speed_mps, seeds)

    def distances_m(self, workers: Ints, time_ns: int) -> Floats:
        return np.asarray(np.linalg.norm(self._walks.places_m(workers, time_ns / NS_PER_S), axis=1))

    def gains(self, workers: Ints, time_ns: int, uplink: bool) -> Floats:
        distances_m = np.maximum(1.0, self.distances_m(workers, time_ns))
        macro_db = _LOSS_AT_1_KM_DB + 10 * self._exponent * np.log10(distances_m / 1000)
        # Within some tens of metres the macro cell's line would fall below the loss of free space.
        free_space_db = 20 * np.log10(4 * math.pi * CARRIER_HZ / LIGHT_MPS * distances_m)
        return np.asarray(10 ** ((np.maximum(macro_db, free_space_db) + self._shadowing_db[workers]) / -10))


class _Walks:
    """Random waypoints around the base station, which stands at the origin. A walk is followed only when asked for."""

    def __init__(self, starts_m: Floats, speed_mps: float, seeds: Seeds) -> None:
        nodes = len(starts_m)
        self._speed_mps = speed_mps
        self._reach_m = max(1.0, np.linalg.norm(starts_m[:, :2], axis=1).max())
        self._draws = Draws(seeds.integer("waypoints"), nodes)
        self._from_m, self._to_m = starts_m, starts_m.copy()
        self._left_s, self._arrives_s = np.zeros(nodes), np.zeros(nodes)
        self._legs = np.zeros(nodes, np.int64)

    def places_m(self, workers: Ints, time_s: float) -> Floats:
        """The time must not go back from one call to the next."""
        if not self._speed_mps:
            return self._from_m[workers]
        while len(arrived := np.unique(workers[self._arrives_s[workers] <= time_s])):
            self._set_out(arrived)
        left_s, from_m = self._left_s[workers], self._from_m[workers]
        done = (time_s - left_s) / (self._arrives_s[workers] - left_s)
        return np.asarray(from_m + done[:, None] * (self._to_m[workers] - from_m))

    def _set_out(self, workers: Ints) -> None:
        draws = self._draws.uniform(workers[:, None], 2 * self._legs[workers, None] + np.arange(2))
        self._from_m[workers] = self._to_m[workers]
        self._to_m[workers, :2] = self._reach_m * (2 * draws - 1)
        lengths_m = np.linalg.norm(self._to_m[workers] - self._from_m[workers], axis=1)
        self._left_s[workers] = self._arrives_s[workers]
        self._arrives_s[workers] += lengths_m / self._speed_mps
        self._legs[workers] += 1
