"""An app's model and measurements, as the recorder sees them."""

import contextlib
import io
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from gradwave.harness.settings.stop import StopSettings
from gradwave.training.algorithms.flower import internals
from gradwave.training.algorithms.flower.internals import Model


@dataclass(frozen=True)
class Outcome:
    """The global model after a round, where it is known, and what the app measured of it."""

    model: Model | None = None
    loss: float | None = None
    accuracy: float | None = None


class AppLearner:
    """The app measures its own model.

    Attributes:
        examples: By worker, as it last reported them after training.
        failed: The workers that have answered with an error.
        is_timed: Whether the work of any client's training is known.
        notes: What is missing from the results, as of the last round.
    """

    initial = Outcome()

    def __init__(self, stop: StopSettings) -> None:
        self.examples: dict[int, float] = {}
        self.failed: set[int] = set()
        self.is_timed = False
        self.notes: list[str] = []
        # To the recorder, None would mean a task that has no accuracy, and not one round without an evaluation.
        self._no_accuracy = None if stop.accuracy is None else math.nan

    def samples(self, worker: int) -> int:
        return int(self.examples.get(worker, 0))

    def measure(self, outcome: Outcome) -> tuple[float | None, float | None]:
        return outcome.loss, self._no_accuracy if outcome.accuracy is None else outcome.accuracy

    def is_finite(self, outcome: Outcome) -> bool:
        """Infinity alone is allowed, since masks and observers' buffers hold it on purpose."""
        arrays = _arrays(outcome.model or {}).values()
        return not any(array.dtype.kind == "f" and np.isnan(array).any() for array in arrays)

    def export(self, outcome: Outcome) -> bytes | None:
        return safetensors.numpy.save(_arrays(outcome.model)) if outcome.model else None


def _arrays(model: Model) -> dict[str, NDArray[Any]]:
    """What is not an array of real numbers, such as XGBoost's trees, stays as its bytes."""
    arrays = {}
    for name, (serialization, content) in model.items():
        arrays[name] = np.frombuffer(content, np.uint8)
        if serialization == internals.NUMPY:
            with contextlib.suppress(ValueError, EOFError):
                if (array := np.load(io.BytesIO(content))).dtype.kind in "biuf":
                    arrays[name] = np.asarray(array, order="C")
    return arrays
