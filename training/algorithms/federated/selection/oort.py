"""Oort (Lai et al., 2021, Algorithm 1): workers whose data has much to teach, unless they are slow.

The paper's pseudocode adds a bonus below 1 to utilities in the hundreds. As in the authors' implementation, these are
first scaled to between 0 and 1, and a worker that missed its round is credited with that round's mean.
"""

import math
import statistics

import numpy as np

from gradwave.harness.settings.algorithms.selection import OortOptions
from gradwave.training.algorithms.federated.selection.seen import Candidate, Candidates

_CLIPPED_QUANTILE = 0.95


class Oort:
    """
    Attributes:
        preferred_s: The preferred duration of a round (T).
    """

    def __init__(self, options: OortOptions) -> None:
        self._options = options
        self._step_s = options.step_s
        self.preferred_s = options.step_s
        self._gained: list[float] = []  # The statistical utility of each past round.
        self._mean = 0.0  # Of a worker, in the last round in which any reported.
        self._credited: dict[int, float] = {}  # By worker, for the last round that it missed.

    def __call__(self, seen: Candidates) -> list[int]:
        options = self._options
        self._pace(seen)
        explored = [own for own in seen.workers if own.selected]
        new = [own for own in seen.workers if not own.selected]
        decayed = options.exploration * options.exploration_decay ** (seen.round - 1)
        share = max(decayed, min(options.exploration, options.least_exploration))
        explore = min(len(new), max(round(share * seen.count), seen.count - len(explored)))
        chosen = _sample({own.worker: _speed(own) for own in new}, explore, seen.rng)
        if exploit := seen.count - explore:
            utilities = self.utilities(explored, seen)
            least = options.cutoff * sorted(utilities.values(), reverse=True)[exploit - 1]
            chosen += _sample({key: value for key, value in utilities.items() if value >= least}, exploit, seen.rng)
        return chosen

    def utilities(self, explored: list[Candidate], seen: Candidates) -> dict[int, float]:
        """Eq. 1 for each worker, with a bonus that grows while it is passed over."""
        values = [self._credited.get(own.worker, self._mean) if own.missed else _statistical(own) for own in explored]
        ranked = sorted(values)
        most, least = ranked[int(_CLIPPED_QUANTILE * len(ranked))], 0.999 * ranked[0]
        spread, utilities = max(ranked[-1] - least, 1e-4), {}
        for own, value in zip(explored, values, strict=True):
            bonus = math.sqrt(0.1 * math.log(seen.round) / (own.last_round or 1))
            utilities[own.worker] = ((min(value, most) - least) / spread + bonus) * self._punctuality(own, seen)
        return utilities

    def _punctuality(self, own: Candidate, seen: Candidates) -> float:
        """A missed round has no measured duration. One may be chance; from the second in a row, it is the deadline."""
        duration_s = own.duration_s or own.compute_s
        if own.missed > 1:
            duration_s = max(duration_s, seen.deadline_s or 0)
        if self.preferred_s and duration_s > self.preferred_s:
            return float((self.preferred_s / duration_s) ** self._options.penalty)
        return 1.0

    def _pace(self, seen: Candidates) -> None:
        """Allow longer rounds when a window of rounds has gained less than the one before it."""
        last = [own for own in seen.everyone if own.last_round == seen.round - 1 and not own.missed]
        self._mean = statistics.fmean(map(_statistical, last)) if last else self._mean
        self._credited |= {own.worker: self._mean for own in seen.everyone if own.last_round == seen.round - 1}
        if last and not self._step_s:
            self.preferred_s = self._step_s = statistics.median(own.duration_s or 0 for own in last)
        if seen.round > 1:
            self._gained.append(sum(map(_statistical, last)))
        gained, window = self._gained, self._options.window
        is_due = len(gained) >= 2 * window and len(gained) % window == 0
        if is_due and self.preferred_s and self._step_s and sum(gained[-2 * window : -window]) > sum(gained[-window:]):
            self.preferred_s += self._step_s


def _statistical(own: Candidate) -> float:
    """|B| sqrt(mean(loss^2)). With nothing trained, every loss counts as 1."""
    return own.samples * (1 if own.rms_loss is None else own.rms_loss)


def _speed(own: Candidate) -> float:
    return own.samples / max(own.compute_s, 1e-12 * own.samples)


def _sample(weights: dict[int, float], count: int, rng: np.random.Generator) -> list[int]:
    """Without replacement, in proportion to the weights."""
    if not count:
        return []
    chances = np.fromiter(weights.values(), float)
    return rng.choice(list(weights), count, replace=False, p=chances / chances.sum()).tolist()  # type: ignore[no-any-return]
