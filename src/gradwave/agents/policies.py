"""What an agent sees and what its actions mean. The environment and a policy plugged back in share this code."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gradwave.harness.support.errors import InputError

Observation = NDArray[np.float32]
"""A row for each worker, and a column for each feature."""
Policy = Callable[[Observation], ArrayLike]

_WHEN = ("round", "time_s")
_LINK = ("snr_db", "rate_bps")
_QUEUE = ("queue_packets", "persistence", "attempts", "failures", "delay_s")
_HISTORY = ("samples", "compute_s", "selected", "missed", "last_round", "loss", "download_s", "upload_s", "duration_s")
CONTROLLER_FEATURES = (*_WHEN, *_QUEUE, *_LINK)
SELECTION_FEATURES = (*_WHEN, *_HISTORY, *_LINK)
ALLOCATION_FEATURES = ("time_s", "sending", "bits_left", "snr_db")
_LEAST_POWER = 1e-3
LARGEST = float(np.finfo(np.float32).max)


def as_controller(policy: Policy) -> type:
    """A value for `controller.kind` that acts as `policy` would in `make_env`'s environment.

    Args:
        policy: From an observation to each worker's persistence.
    """

    class Learned:
        def update_all(self, seen: list[Any]) -> list[float]:
            observation = _observation(_columns((*_WHEN, *_QUEUE), seen) + _columns(_LINK, [one.link for one in seen]))
            return checked_action(policy(observation), len(seen), "controller.kind")

    return Learned


def as_selection(policy: Policy) -> Callable[[Any], list[int]]:
    """A value for `algorithm.selection` that acts as `policy` would in `make_env(..., agent="selection")`.

    Args:
        policy: From an observation to a score for each worker.
    """

    def learned(seen: Any) -> list[int]:
        workers = seen.everyone
        links = _columns(_LINK, [one.link for one in workers])
        observation = _observation(_columns(_WHEN, [seen] * len(workers)) + _columns(_HISTORY, workers) + links)
        scores = checked_action(policy(observation), len(workers), "algorithm.selection")
        present = [one.worker for one in seen.workers]
        return [present[place - 1] for place in chosen_by([scores[worker - 1] for worker in present], seen.count)]

    return learned


def as_allocation(policy: Policy) -> Callable[[Any], tuple[ArrayLike, ArrayLike]]:
    """A value for `network.allocation` that acts as `policy` would in `make_env(..., agent="allocation")`.

    Args:
        policy: From an observation to a row for each worker: its claim on the band, and its fraction of full power.
    """

    def learned(seen: Any) -> tuple[ArrayLike, ArrayLike]:
        observation, rows = np.zeros((seen.worker_count, len(ALLOCATION_FEATURES)), np.float32), seen.workers - 1
        observation[:, 0] = seen.time_s
        observation[rows, 1:] = np.stack([np.ones(len(rows)), seen.bits_left, 10 * np.log10(seen.snrs)], axis=1)
        action = checked_action(policy(observation), seen.worker_count, "network.allocation", each=2)
        claims, powers = np.reshape(action, (-1, 2))[rows].clip([0, _LEAST_POWER], 1).T
        claims = claims if claims.any() else np.ones(len(rows))  # So every action gets somewhere.
        return claims / claims.sum(), powers * seen.max_powers_w

    return learned


def chosen_by(scores: list[float], most: int) -> list[int]:
    """The workers whose score is at least a half: `most` of them at most, the best first, and never none.

    >>> chosen_by([0.6, 0.1, 0.9, 0.7], most=2), chosen_by([0, 0.2, 0], most=2)
    ([3, 4], [2])
    """
    ranked = sorted(range(len(scores)), key=lambda at: -scores[at])
    return [at + 1 for at in [at for at in ranked[:most] if scores[at] >= 0.5] or ranked[:1]]


def checked_action(action: ArrayLike, workers: int, key: str, each: int = 1) -> list[float]:
    try:
        values: list[float] = np.asarray(action, float).ravel().tolist()
    except (TypeError, ValueError):
        values = []
    if len(values) != workers * each or any(value != value for value in values):
        wanted = f"{workers} numbers" if each == 1 else f"{workers} rows of {each} numbers"
        raise InputError(f"{key}: {action!r:.100} is not an action; give {wanted}, one for each worker")
    return values


def _observation(columns: list[list[Any]]) -> Observation:
    """What has not been measured yet is None, and becomes 0."""
    observation = np.array(columns, float).T
    observation[np.isnan(observation)] = 0
    return observation.clip(-LARGEST, LARGEST).astype(np.float32, order="C")


def _columns(features: tuple[str, ...], sources: list[Any]) -> list[list[Any]]:
    return [[getattr(source, feature) if source else None for source in sources] for feature in features]
