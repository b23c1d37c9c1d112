"""FedCS (Nishio and Yonetani, 2019, Algorithm 3): as many workers as fit within the round's deadline."""

from typing import NamedTuple

from gradwave.training.algorithms.federated.selection.seen import Candidate, Candidates
from gradwave.training.algorithms.federated.selection.simple import uniform

_DEADLINES_FOR_A_MISS = 1.25
"""How long a round that missed an update is taken to have needed."""


class Times(NamedTuple):
    """A worker's estimated download, update (t_UD) and upload (t_UL)."""

    download_s: float
    compute_s: float
    upload_s: float


def greedy(times: dict[int, Times], deadline_s: float) -> tuple[list[int], float]:
    """The paper's rule: the workers in the order chosen, and the time that their round should take.

    The model is multicast at the slowest one's rate (T_S^d). They then train side by side, and upload one at a
    time; Theta is the time from the end of the download until the last upload ends.
    """
    left, chosen = dict(times), list[int]()
    download_s = theta_s = 0.0

    def with_worker(worker: int) -> tuple[float, float]:
        own = left[worker]
        return max(download_s, own.download_s), max(theta_s, own.compute_s) + own.upload_s

    while left:
        best = min(left, key=lambda worker: sum(with_worker(worker)))
        if chosen and sum(with_worker(best)) >= deadline_s:
            break  # The others would take longer still. The quickest of all is always taken, so that the run goes on.
        download_s, theta_s = with_worker(best)
        chosen.append(best)
        del left[best]
    return chosen, download_s + theta_s


class FedCs:
    """The paper knows each worker's throughput. A PHY rate leaves out contention, headers and unicast downloads.

    So transfer times are stretched by a factor, which follows how the last round compared with its estimate.
    """

    def __init__(self) -> None:
        self._stretch = 1.0
        # Of the last round's estimate: the longest training, and what the transfers added to it.
        self._compute_s = self._transfers_s = 0.0
        self._informed: list[int] = []  # The last round's workers whose times were no guess.

    def __call__(self, seen: Candidates) -> list[int]:
        assert seen.deadline_s is not None
        everyone = seen.everyone
        self._learn([everyone[worker - 1] for worker in self._informed], seen.deadline_s)
        known = _transfers_s(seen)
        quickest = min(known.values(), key=sum, default=(0, 0))  # Hope for the best, so that every worker gets tried.
        times = {}
        for place in uniform(len(seen.workers), seen.count, seen.rng):
            own = seen.workers[place - 1]
            worker = own.worker
            download_s, upload_s = (self._stretch * time_s for time_s in known.get(worker, quickest))
            times[worker] = Times(download_s, own.compute_s, upload_s * _doubt(own))
        chosen, estimate_s = greedy(times, seen.deadline_s)
        self._compute_s = max(times[worker].compute_s for worker in chosen)
        self._transfers_s = estimate_s - self._compute_s
        self._informed = [worker for worker in chosen if worker in known]
        return chosen

    def _learn(self, last: list[Candidate], deadline_s: float) -> None:
        if last and self._transfers_s > 0:
            took_s = max(_DEADLINES_FOR_A_MISS * deadline_s if own.missed else own.duration_s or 0 for own in last)
            self._stretch = max(1, self._stretch * (took_s - self._compute_s) / self._transfers_s)


def _transfers_s(seen: Candidates) -> dict[int, tuple[float, float]]:
    """The download and the upload of each worker of which anything is known."""
    known = {
        own.worker: (own.download_s, own.upload_s)
        for own in seen.workers
        if own.download_s is not None and own.upload_s is not None
    }
    links = [(own.worker, own.link) for own in seen.workers if own.link is not None and own.link.rate_bps]
    rate_bps = 0.0
    for worker, link in sorted(links, key=lambda pair: pair[1].snr_db or 0):
        # Rate control starts low, and that reading would keep a worker out for good. It can match any weaker link.
        rate_bps = link.rate_bps if link.snr_db is None else max(rate_bps, link.rate_bps)
        known[worker] = 8 * seen.download_bytes / rate_bps, 8 * seen.upload_bytes / rate_bps
    return known


def _doubt(own: Candidate) -> float:
    """A worker that has gone should not be asked for ever. But one miss may be the fault of a crowded round."""
    return 2.0 ** min(max(0, own.missed - 1), 64)
