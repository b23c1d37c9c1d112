"""Subset benchmarking of a real model on this host, by the wall clock. A run reads only the profile that results."""

import statistics
import time
from collections.abc import Iterable

import numpy as np
import torch

from gradwave.harness.devices.states import model_name
from gradwave.harness.settings.profiles import STRESSOR_BYTES, STRESSOR_SIDE, DeviceState, Profile
from gradwave.harness.settings.run import RunSettings
from gradwave.harness.settings.task import TaskSettings
from gradwave.harness.support.errors import InputError
from gradwave.harness.support.seeds import Seeds
from gradwave.training.execution.job import Job, Recipe
from gradwave.training.execution.local import train_locally
from gradwave.training.execution.optimizers import choose_optimizer
from gradwave.training.tasks.build import build_task

_SGD_RATE = 0.01
_PASSES = 3
"""The subset is timed in this many parts. The median counts, so one interruption does not."""


def measure_profile(points: Iterable[RunSettings], samples: int, busy: bool) -> Profile:
    """Time each model of these points, as the first that has it would train it.

    Args:
        busy: Add the two busy states of Mays, Elsayed and Hassanein.
    """
    idle_s: dict[str, float] = {}
    training_s: dict[str, float] = {}
    for settings in points:
        if settings.algorithm.kind in ("none", "cocoa"):
            raise InputError(f'algorithm.kind: "{settings.algorithm.kind}" trains no torch model to profile')
        models = [model_name(task) for task in settings.named_tasks.values()]
        for (name, task), model in zip(settings.named_tasks.items(), models, strict=True):
            # Two tasks with one model may differ in their data, and so in their speed.
            key = name if name and models.count(model) > 1 else model
            if key not in idle_s:
                timer = _Timer(settings, task, samples)
                idle_s[key] = timer.sample_time_s(stressed=False)
                if busy:
                    training_s[key] = timer.sample_time_s(stressed=True)
    states = [_state("idle", idle_s)]
    if busy:
        states += [_state("training", training_s), _state("downloading", idle_s, STRESSOR_BYTES)]
    return Profile(states=states)


def _state(name: str, by_model: dict[str, float], download_bytes: int = 0) -> DeviceState:
    rounded = {model: float(f"{seconds:.4g}") for model, seconds in by_model.items()}
    first_s = next(iter(rounded.values()))
    return DeviceState(name=name, sample_time_s=first_s, by_model=rounded, download_bytes=download_bytes)


class _Timer:
    """One task's work on a worker: minibatch steps, or under `windowed_gd` the gradient of its whole share."""

    def __init__(self, settings: RunSettings, task: TaskSettings, samples: int) -> None:
        own, self._samples = settings.algorithm, -(-samples // _PASSES)
        self._whole_shares = own.kind == "windowed_gd"
        plain = task.model_copy(update={"train": True, "partition": "iid"})
        self._task = build_task(plain, settings.workers.count if self._whole_shares else 1, Seeds(settings.seed, 0))
        self._matrix = torch.rand(STRESSOR_SIDE, STRESSOR_SIDE, device=self._task.device)
        if not self._whole_shares:
            # A user's own algorithm has none of these settings.
            choice, options = getattr(own, "optimizer", "sgd"), getattr(own, "optimizer_options", {})
            rate = getattr(own, "learning_rate", None) or (_SGD_RATE if choice == "sgd" else None)
            self._optimizer = choose_optimizer(
                choice, options | ({"lr": rate} if rate else {}), self._task.layout.parameters
            )
            self._batch_size = min(getattr(own, "batch_size", 32), len(self._task.data.train))

    def sample_time_s(self, stressed: bool) -> float:
        """Stressed, it multiplies two matrices beside each step, as a learner in the paper's training state does."""
        self._work(1, stressed)  # The first step pays for imports, allocation and the choice of kernels.
        times_s = []
        for _ in range(_PASSES):
            began_s = time.perf_counter()
            samples = self._work(self._samples, stressed)
            times_s.append((time.perf_counter() - began_s) / samples)
        return statistics.median(times_s)

    def _work(self, least_samples: int, stressed: bool) -> int:
        task = self._task
        step_samples = task.samples(1) if self._whole_shares else self._batch_size
        steps = -(-least_samples // step_samples)
        if self._whole_shares:
            for round in range(steps):
                task.gradient(1, task.initial.clone(), round)
        else:
            examples = np.arange(steps * step_samples) % len(task.data.train)
            train_locally(task, Job(Recipe(self._optimizer, False, 1, step_samples), task.initial, examples, ()))
        for _ in range(steps if stressed else 0):
            (self._matrix @ self._matrix)[0, 0].item()
        return steps * step_samples
