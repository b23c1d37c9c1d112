"""How the uplink's band, and each sender's power, are shared out."""

import reprlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from gradwave.harness.networks.cellular.draws import Ints
from gradwave.harness.networks.places import Floats
from gradwave.harness.settings.networks.cellular import CellularSettings
from gradwave.harness.support.errors import InputError
from gradwave.harness.support.naming import named_nodes
from gradwave.harness.support.nanoseconds import NS_PER_S
from gradwave.harness.usercode.references import Reference

Grant = tuple[Floats | float, Floats | float]
"""Each sender's share of the band, and the fraction of its full power. One number stands for all."""
Allocation = Callable[[Ints, Floats, Floats, int], Grant]
"""A function of the senders, their SNRs, their bits left and the time."""

_ROUNDING = 1e-6
"""How far a user's answer may pass a limit, so that shares worked out in float32 are taken."""
_MOST_STEPS = 200


@dataclass(frozen=True)
class Senders:
    """What your own allocation is given. Each array has an entry for each worker that is sending, the earliest first.

    With the share `a` and the power `p`, a worker sends at `a * bandwidth_hz * log2(1 + snrs * p / max_powers_w / a)`.

    Attributes:
        workers: Their numbers.
        snrs: Linear, over the whole band and at full power, with the present fade and less `snr_gap_db`.
        bits_left: Of the message that each is sending.
        max_powers_w: `network.tx_power_dbm`, in watts.
        worker_count: `workers.count`, those that are not sending included.
    """

    workers: Ints
    snrs: Floats
    bits_left: Floats
    max_powers_w: Floats
    bandwidth_hz: float
    time_s: float
    worker_count: int


def equal(workers: Ints, snrs: Floats, bits_left: Floats, now_ns: int) -> Grant:
    return 1 / len(workers), 1.0


def in_turn(workers: Ints, snrs: Floats, bits_left: Floats, now_ns: int) -> Grant:
    shares = np.zeros(len(workers))
    shares[0] = 1
    return shares, 1.0


def finish_together(workers: Ints, snrs: Floats, bits_left: Floats, now_ns: int) -> Grant:
    """The shares under which all would finish at once if the channels stayed, which is the soonest that the last can.

    It takes Newton's steps on the logarithms of the shares. The logarithm of a pace, which is a sender's rate over
    its bits, is concave in them, with a slope between 0 and 1.

    >>> finish_together(np.array([1, 2]), np.array([0.75, 0.75]), np.array([1.0, 1.5]), 0)[0].round(3).tolist()
    [0.25, 0.75]
    """
    shares = bits_left / np.log1p(len(snrs) * snrs)
    shares = bits_left / np.log1p(snrs * shares.sum() / shares)  # Twice as a fixed point, which is cheaper than a step.
    for _ in range(_MOST_STEPS):
        shares /= shares.sum()
        nats = np.log1p(snrs / shares)
        paces = np.log(shares * nats / bits_left)
        slopes = np.maximum(1 - snrs / ((shares + snrs) * nats), 1e-15)
        weights = shares / slopes
        paces -= paces[weights.argmax()]  # That pace hardly moves, and its step must not be made of rounding.
        steps = (weights @ paces / weights.sum() - paces) / slopes
        squared = steps @ steps
        shares *= np.exp(steps if squared < 9 else steps.clip(-3, 3))
        if squared < 1e-10:  # What is left is about the square of the last step.
            break
    return shares / shares.sum(), 1.0


class _Own:
    """Calls the user's allocation, and holds it to the band and to the power limits."""

    def __init__(self, own: Reference, cellular: CellularSettings, max_powers_w: Floats) -> None:
        self._allocate = own.load_function("network.allocation", "allocate", cellular.allocation_options)
        self._bandwidth_hz, self._max_powers_w = cellular.bandwidth_hz, max_powers_w

    def __call__(self, workers: Ints, snrs: Floats, bits_left: Floats, now_ns: int) -> Grant:
        limits_w, time_s = self._max_powers_w[workers], now_ns / NS_PER_S
        arrays = workers.copy(), snrs.copy(), bits_left.copy(), limits_w.copy()
        answer = self._allocate(Senders(*arrays, self._bandwidth_hz, time_s, len(self._max_powers_w) - 1))
        shares, powers_w = _read(answer, limits_w)

        def refuse(fault: str) -> NoReturn:
            raise InputError(f"network.allocation: at {time_s:g} s {fault}")

        if (wrong := ~((shares >= 0) & (powers_w >= 0))).any():
            refuse(f"it gives {named_nodes(workers[wrong].tolist())} a negative share or power, or NaN; give 0 or more")
        if (total := shares.sum()) > 1 + _ROUNDING:
            refuse(f"its shares sum to {total:.7g}, which is more than the band; they must sum to at most 1")
        if (over := powers_w > limits_w * (1 + _ROUNDING)).any():
            refuse(
                f"it gives worker {workers[over][0]} {powers_w[over][0]:.7g} W, and the limit is "
                f"{limits_w[over][0]:.7g} W; keep within max_powers_w, or raise network.tx_power_dbm"
            )
        return shares / max(1, total), np.minimum(1, powers_w / limits_w)


def _read(answer: Any, limits_w: Floats) -> tuple[Floats, Floats]:
    try:
        values = np.array(answer, float)
    except (TypeError, ValueError, RuntimeError):
        values = np.empty(0)
    if values.shape == limits_w.shape:
        return values, limits_w
    if values.shape == (2, len(limits_w)):
        return values[0], values[1]
    raise InputError(
        f"network.allocation: it returns {reprlib.repr(answer)} for {len(limits_w)} sending; return a share for each "
        "of its argument's workers, or a pair of such shares and powers in watts"
    )


def allocation_of(cellular: CellularSettings, max_powers_w: Floats) -> Allocation:
    if isinstance(cellular.allocation, Reference):
        return _Own(cellular.allocation, cellular, max_powers_w)
    return {"equal": equal, "in_turn": in_turn, "finish_together": finish_together}[cellular.allocation]
