"""Watches the user's code for state outside the weights, such as a counter of steps.

With such state, a training depends on all that ran before it, so it cannot be stored, batched or moved. The same holds
where other code of the user's, such as a selection, changes the model or the data between two trainings.
"""

import collections
import contextlib
import io
import threading
import types
import weakref
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import Tensor

from gradwave.harness.usercode.fingerprint import state_digest
from gradwave.training.execution.job import Recipe
from gradwave.training.tasks.task import Task

_MODEL, _DATA = "task.model, task.loss or task.metrics", "task.dataset or task.collate"
_INERT = (weakref.ref, type(threading.Lock()), type(threading.RLock()))


def _attributes(layer: torch.nn.Module) -> dict[str, Any]:
    """Read directly, since some modules refuse to be pickled. Hooks' keys count all that the process has made."""
    return {
        name: list(value.values()) if "_hooks" in name and isinstance(value, dict) else value
        for name, value in vars(layer).items()
    }


class HiddenState:
    """
    Attributes:
        changed: The setting whose code was seen to change its state, if any was.
        is_tied_to_process: Whether the code holds something that a fork would share, such as a file that it reads.
    """

    def __init__(self, task: Task, is_lent: bool, trainer: object) -> None:
        """`is_lent` if a user's algorithm has the task, and so may change it between any two calls."""
        self.changed: str | None = None
        self.is_tied_to_process = False
        self._task, self._is_lent = task, is_lent
        # An optimizer's closure may reach these through its algorithm. What they hold is named elsewhere.
        self._apart = [weakref.ref(part) for part in (trainer, task, task.objective, task.data, task.module)]
        self._model: str | None = None
        self._sample: object = None
        self._calls = collections.Counter[bool]()
        self._recipes = weakref.WeakKeyDictionary[Recipe, str]()
        objective = task.objective
        self._is_watched = objective.is_own and not (
            task.is_stock and objective.own_loss is None and not task.measurer.metrics
        )

    @property
    def has_seen_training(self) -> bool:
        return self._calls[True] > 0

    def of_model(self) -> str:
        """A digest of the model, its loss and its metrics, apart from the weights."""
        if self._model is None or self._is_lent:
            self._model = self._digest_of_model()
        return self._model

    def look(self) -> None:
        """Notice what other code has changed since the first look. A lent model may change: that enters its names."""
        task = self._task
        if self.changed or not (self._is_lent or task.objective.is_own):
            return
        sample = [
            split.writes if isinstance(split.inputs, Tensor) else self._digest(_DATA, split, sampling=True)
            for split in (task.data.train, task.data.test)
            if split
        ]
        self._sample = self._sample or sample
        if sample != self._sample:
            self.changed = _DATA
        elif self._is_watched and not self._is_lent and self.of_model() != self._digest_of_model():
            self.changed = _MODEL

    def of_recipe(self, recipe: Recipe) -> str:
        if recipe not in self._recipes:
            self._recipes[recipe] = self._digest_of_recipe(recipe)
        return self._recipes[recipe]

    @contextlib.contextmanager
    def watching(self, trains: bool = False, recipe: Recipe | None = None) -> Iterator[None]:
        """Around a training or a measurement."""
        if self.changed:
            yield
            return
        self._calls[trains] += 1
        model = self.of_model() if self._is_watched else None
        # A data set can take long to walk, so it is looked at ever more rarely.
        data = self._digest_of_data() if self._calls[trains].bit_count() == 1 else None
        optimizer = self.of_recipe(recipe) if recipe and recipe.is_own else None
        yield
        if model and self._digest_of_model() != model:
            self.changed = _MODEL
        elif data and self._digest_of_data() != data:
            self.changed = _DATA
        elif recipe and optimizer and self._digest_of_recipe(recipe) != optimizer:
            self.changed = "The optimizer"

    def _digest_of_model(self) -> str:
        task = self._task
        layers = [*task.module.modules()]
        task.module.eval()  # Each use sets the mode anew, and some models note it in further attributes.
        held = [(type(layer), _attributes(layer)) for layer in layers]
        trained = [parameter.requires_grad for parameter in task.module.parameters()]
        far = [parameter for parameter in task.module.parameters() if not parameter.is_cpu]
        norms = [torch.linalg.vector_norm(parameter) for parameter in far if not parameter.requires_grad]
        casts = torch.is_autocast_enabled(task.device.type) and torch.get_autocast_dtype(task.device.type)
        root = [held, trained, norms, task.measurer, casts]
        return self._digest("task.model", root, [*layers, *far, *task.layout.tensors()])

    def _digest_of_recipe(self, recipe: Recipe) -> str:
        apart = [*(part() for part in self._apart), self._task.shares, *self._task.layout.parameters]
        return self._digest("The optimizer", vars(recipe), apart)

    def _digest_of_data(self) -> str | None:
        data = self._task.data
        lazy = [split.inputs for split in (data.train, data.test) if split and not isinstance(split.inputs, Tensor)]
        return self._digest("task.dataset", lazy) if lazy else None

    def _digest(self, key: str, root: Any, without: Iterable[Any] = (), sampling: bool = False) -> str:
        try:
            digest, unreadable = state_digest(root, without, sampling)
        except Exception:  # Such as a tensor of a kind that has no plain bytes.
            self.changed = key
            return ""
        for value in unreadable:
            if isinstance(value, types.GeneratorType):  # It cannot be seen to advance.
                self.changed = key
            is_log = isinstance(value, io.IOBase) and (value.closed or not value.readable())
            self.is_tied_to_process |= not is_log and not isinstance(value, _INERT)
        return digest
