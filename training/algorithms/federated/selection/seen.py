"""What a client selection sees."""

from dataclasses import dataclass, field

import numpy as np

from gradwave.harness.networks.protocol import Link


@dataclass(frozen=True)
class Candidate:
    """A worker, as the server knows it. What has not been measured yet is None.

    The loss and the times are those of its last update that arrived, and travel beside that at no cost.

    Attributes:
        worker: Its number.
        samples: How many training examples it holds.
        compute_s: The time that its local training takes. Before its first update, the time that it declares.
        link: The link to it, as the server last measured it.
        selected: In how many rounds it has been selected.
        missed: How many of those in a row, up to the last, ended without its update.
        last_round: The last round in which it was selected.
        loss: The mean loss of the samples in its local training.
        rms_loss: The root mean square of those losses.
        download_s: From the start of the round until it had the model.
        upload_s: From the end of its training until the server had the update.
        duration_s: From the start of the round until the server had the update.
    """

    worker: int
    samples: int
    compute_s: float
    link: Link | None = None
    selected: int = 0
    missed: int = 0
    last_round: int | None = None
    loss: float | None = None
    rms_loss: float | None = None
    download_s: float | None = None
    upload_s: float | None = None
    duration_s: float | None = None


@dataclass(frozen=True)
class Candidates:
    """What a client selection is given at the start of each round.

    Attributes:
        workers: Those that are present, in order.
        count: `algorithm.workers_per_round`, or the number of those workers if that is lower or there is none.
        round: Counted from 1.
        deadline_s: `algorithm.deadline_s`.
        download_bytes: The size of a model on the network; 0 where the downlink is instant.
        upload_bytes: The size of an update.
        rng: A generator that follows the run's seed and the round.
        absent: The workers that are away, and so cannot be chosen.
    """

    workers: list[Candidate]
    count: int
    round: int
    time_s: float
    deadline_s: float | None
    download_bytes: int
    upload_bytes: int
    rng: np.random.Generator
    absent: list[Candidate] = field(default_factory=list)

    @property
    def everyone(self) -> list[Candidate]:
        """Present or not, in order."""
        return sorted([*self.workers, *self.absent], key=lambda own: own.worker) if self.absent else self.workers
