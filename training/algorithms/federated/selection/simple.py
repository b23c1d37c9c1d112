"""Selection at random, in turn, and by link."""

import bisect
import math

import numpy as np

from gradwave.training.algorithms.federated.selection.seen import Candidate, Candidates

_TURNS_REMEMBERED = 10


def uniform(workers: int, count: int, rng: np.random.Generator) -> list[int]:
    """So many of the workers' numbers, without replacement."""
    return sorted((1 + rng.choice(workers, count, replace=False)).tolist())


def best_link(seen: Candidates) -> list[int]:
    """The highest SNR; with no radio the highest rate; with no link state the shortest upload. Ties fall at random.

    A worker of which nothing is known comes first until it has been tried, and last after that.
    """

    def quality(own: Candidate) -> float:
        if own.link is not None:
            return own.link.rate_bps if own.link.snr_db is None else own.link.snr_db
        if own.upload_s is not None:
            return -own.upload_s
        return -math.inf if own.selected else math.inf

    shuffled = (seen.workers[index] for index in seen.rng.permutation(len(seen.workers)))
    return [own.worker for own in sorted(shuffled, key=quality, reverse=True)[: seen.count]]


class RoundRobin:
    """The next workers by their numbers, starting again after the last."""

    def __init__(self) -> None:
        self._last = 0

    def __call__(self, seen: Candidates) -> list[int]:
        following = bisect.bisect(seen.workers, self._last, key=lambda own: own.worker)
        chosen = [own.worker for own in [*seen.workers[following:], *seen.workers[:following]][: seen.count]]
        self._last = chosen[-1] if chosen else self._last
        return chosen


class ProportionalFair:
    """The highest ratio of a link's present rate to the mean rate at which its worker has been served.

    That mean counts a round in which the worker was passed over as 0, and forgets over about ten turns of every worker.
    A rate that is not known counts as unchanged, which leaves only the turns. Ties go to the higher rate.
    """

    def __init__(self) -> None:
        self._served = np.zeros((2, 0))  # By worker: the rates of its turns, and its turns at unknown rates.

    def __call__(self, seen: Candidates) -> list[int]:
        workers = np.array([own.worker for own in seen.workers])
        rates_bps = np.array([math.nan if own.link is None else own.link.rate_bps for own in seen.workers])
        self._served = np.pad(self._served, ((0, 0), (0, max(0, workers.max() + 1 - self._served.shape[1]))))
        (served_bps, turns), is_unknown = self._served[:, workers], np.isnan(rates_bps)
        turns += np.divide(served_bps, rates_bps, out=np.where(is_unknown, 0, math.inf), where=rates_bps > 0)
        best = np.lexsort((seen.rng.random(len(workers)), -rates_bps, turns))[: seen.count]
        self._served *= 1 - len(best) / len(workers) / _TURNS_REMEMBERED
        self._served[:, workers[best]] += np.nan_to_num(rates_bps[best]), is_unknown[best]
        return [int(worker) for worker in workers[best]]
