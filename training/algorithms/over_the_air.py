"""What a server makes of updates that were sent at once, as analog values: a noisy sum that lacks some of them."""

import math
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gradwave.harness.kernel.node import Node
from gradwave.harness.kernel.recorder import Row
from gradwave.harness.networks.protocol import Sum
from gradwave.harness.settings.run import RunSettings
from gradwave.harness.support.nanoseconds import HORIZON_NS, to_ns
from gradwave.harness.support.seeds import Seeds
from gradwave.training.algorithms.aggregation import Update
from gradwave.training.tasks.task import Task


class Received(NamedTuple):
    """
    Attributes:
        error: Its squared distance from the exact mean, over that one's squared norm.
        noise: The same for the noise alone.
    """

    mean: Tensor
    truncated_share: float
    error: float
    noise: float


def receive(updates: Iterable[Update], sums: Sequence[Sum], analog: int, rng: np.random.Generator) -> Received:
    """The mean, weighted by samples, as the server receives it. It does not know what was left out.

    All workers divide by one scale, which gives the largest weighted update the power 1. Only the first `analog`
    values suffer: noise would ruin a counter or a variance, so buffers arrive exactly, as under a codec.
    """
    exact = left_out = torch.zeros(0)
    samples = count = truncated = 0
    largest = 0.0
    for update in updates:
        weighted = update.values * update.samples
        if not count:
            exact, left_out = torch.zeros_like(weighted), torch.zeros_like(weighted[:analog])
        exact += weighted
        samples, count = samples + update.samples, count + 1
        largest = max(largest, _norm(weighted[:analog]))
        if share := sums[0].truncated_share:
            faded = rng.random(analog, np.float32) < share
            left_out.addcmul_(weighted[:analog], torch.from_numpy(faded.view(np.uint8)).to(weighted))
            truncated += int(np.count_nonzero(faded))
    deviation = largest * math.sqrt(sum(1 / one.receive_snr for one in sums) / analog)
    noise = torch.from_numpy(deviation * rng.standard_normal(analog)).to(exact)
    norm, error = _norm(exact[:analog]) or math.nan, noise - left_out
    exact[:analog] += error
    shares = (_norm(part) / norm for part in (error, noise))
    return Received(exact.div_(max(1, samples)), truncated / (count * analog), *(share * share for share in shares))


def _norm(values: Tensor) -> float:
    return float(torch.linalg.vector_norm(values, dtype=torch.float64))


class OverTheAir:
    """The server's side, which adds its own columns to the `rounds` table.

    Attributes:
        symbols: How many an update takes: one for each value, stretched by `messages.size_bytes`.
    """

    _server: Node

    def __init__(self, settings: RunSettings, task: Task, model_bytes: int, seeds: Seeds) -> None:
        layout = task.layout
        self.symbols = -(-layout.count * model_bytes // layout.size_bytes)
        self._analog, self._seeds = layout.trainable if task.trains else 0, seeds
        self._louder = "tx_power_dbm" if getattr(settings.network, "uplink_snr_db", None) is None else "uplink_snr_db"
        self._round = 0
        self._sums: list[Sum] = []
        self._columns: Row = {}
        self._has_warned = False

    def call(self, server: Node, round: int, workers: Collection[int], deadline_s: float | None) -> None:
        """Have these workers send their updates of this round together. A later call takes this one's place."""
        if not self._round:
            self._server = server
            server._course.gauges.append(self._take_columns)
        if round != self._round:
            self._round, self._sums = round, []
        server._exchange.network.gather(round, workers, HORIZON_NS if deadline_s is None else to_ns(deadline_s))

    def mean(self, updates: Iterable[Update]) -> Tensor:
        """Of all that has arrived in the round. Call it before the round is recorded."""
        self._listen()
        if not self._analog:
            return next(iter(updates)).values
        received = receive(updates, self._sums, self._analog, self._seeds.generator("over the air", self._round))
        self._columns |= {"aggregation_error": received.error, "truncated_share": received.truncated_share}
        if received.noise > 1 and not self._has_warned:
            self._has_warned, weakest = True, min(self._sums, key=lambda one: one.receive_snr).weakest
            self._server.note(
                f"Over the air, the noise outweighed the mean update, first in round {self._round}. Worker {weakest} "
                f"had the weakest channel, which sets the noise for all. Raise network.{self._louder}."
            )
        return received.mean

    def _listen(self) -> None:
        for one in self._server._exchange.network.take_sums():
            if one.round == self._round:  # A round whose workers all dropped out may leave its sum on the air.
                self._sums.append(one)
                self._columns["receive_snr_db"] = 10 * math.log10(one.receive_snr)

    def _take_columns(self) -> Row:
        self._listen()
        columns, self._columns = self._columns, {}
        return dict.fromkeys(("aggregation_error", "truncated_share", "receive_snr_db")) | columns
