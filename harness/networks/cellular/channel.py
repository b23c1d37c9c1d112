"""Each worker's SNR in one direction, over the whole band and at full power. It changes only from block to block."""

import math
from typing import Protocol

import numpy as np

from gradwave.harness.networks.cellular.draws import Draws, Ints
from gradwave.harness.networks.places import Floats, noise_dbm
from gradwave.harness.settings.base import per_worker
from gradwave.harness.settings.networks.cellular import CellularSettings
from gradwave.harness.support.nanoseconds import HORIZON_NS, to_ns
from gradwave.harness.support.seeds import Seeds

_SERVER_NOISE_FIGURE_DB, _WORKER_NOISE_FIGURE_DB = 5.0, 9.0
_LEAST_SNR = 1e-40


class Losses(Protocol):
    """What lies between the base station and the workers, apart from the built-in fading.

    Attributes:
        changes: Whether it may depend on the time.
    """

    changes: bool

    def gains(self, workers: Ints, time_ns: int, uplink: bool) -> Floats:
        """Linear power gains. The time never goes back, and the same question has the same answer."""


class Channel:
    """
    Attributes:
        block_ns: The coherence time; the horizon if nothing ever changes.
        is_foreseeable: Whether `snrs` may be asked about blocks that have not begun.
    """

    def __init__(
        self, snrs_db: Floats, losses: Losses | None, uplink: bool, nakagami_m: float | None, block_s: float, seed: int
    ) -> None:
        """`snrs_db` is by node, and before `losses`."""
        self._snrs = 10 ** (snrs_db / 10)
        if losses is not None and not losses.changes:
            self._snrs, losses = self._snrs * losses.gains(np.arange(len(snrs_db)), 0, uplink), None
        self._losses, self._uplink, self._nakagami_m = losses, uplink, nakagami_m
        self._draws = Draws(seed, len(snrs_db))
        self.block_ns = to_ns(block_s) if losses or nakagami_m else HORIZON_NS
        self.is_foreseeable = losses is None

    def means(self, workers: Ints, now_ns: int) -> Floats:
        """Linear, and without the fades."""
        if self._losses is None:
            return self._snrs[workers]
        gains = self._losses.gains(workers, now_ns - now_ns % self.block_ns, self._uplink)
        return np.maximum(self._snrs[workers] * gains, _LEAST_SNR)

    def snrs(self, workers: Ints, now_ns: int, blocks: int = 1) -> Floats:
        """Linear, with a row for the block of this time and for each that follows."""
        means, shape = self.means(workers, now_ns), self._nakagami_m
        if shape is None:
            return np.tile(means, (blocks, 1))
        first = now_ns // self.block_ns
        chances = self._draws.uniform(workers, np.arange(first, first + blocks)[:, None])
        if shape == 1:
            return np.asarray(-means * np.log(chances))
        from scipy.special import gammainccinv

        return np.asarray(means / shape * gammainccinv(shape, chances))


def channels_of(
    cellular: CellularSettings, workers: int, losses: Losses | None, seeds: Seeds
) -> tuple[Channel, Channel]:
    """The uplink and the downlink."""
    powers_dbm = np.array(cellular.tx_powers_dbm(workers))
    up_db = powers_dbm - noise_dbm(cellular.bandwidth_hz, _SERVER_NOISE_FIGURE_DB)
    down_db = np.full(workers + 1, powers_dbm[0] - noise_dbm(cellular.bandwidth_hz, _WORKER_NOISE_FIGURE_DB))
    down_losses = losses
    if cellular.uplink_snr_db is not None:
        given_db = np.array(per_worker(cellular.uplink_snr_db, workers))
        down_db[1:] += given_db - up_db[1:]
        up_db[1:] = given_db
    if cellular.downlink_snr_db is not None:
        down_db[1:] = per_worker(cellular.downlink_snr_db, workers)
        down_losses = losses if cellular.scenario else None
    shape = cellular.nakagami_m if cellular.fades else None
    # Over the air each value meets a fade of its own, so the band as a whole has the mean SNR.
    up_shape = shape if cellular.access == "digital" else None
    return (
        Channel(up_db, losses, True, up_shape, cellular.block_s, seeds.integer("uplink fades")),
        Channel(down_db, down_losses, False, shape, cellular.block_s, seeds.integer("downlink fades")),
    )


def shannon_bps(width_hz: Floats | float, snrs: Floats) -> Floats:
    """
    >>> shannon_bps(1e6, np.array([3.0])).round().tolist()
    [2000000.0]
    """
    return np.asarray(width_hz / math.log(2) * np.log1p(snrs))
