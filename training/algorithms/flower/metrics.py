"""An app's metrics as columns, and which of them are its loss and its accuracy."""

import math
import numbers
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord

from gradwave.harness.devices.work import FLOAT_BYTES
from gradwave.harness.kernel.recorder import Row
from gradwave.harness.settings.algorithms.flower import STAGES, FlowerSettings
from gradwave.harness.settings.stop import StopSettings
from gradwave.harness.support.errors import suggest
from gradwave.training.algorithms.flower.internals import Findings

_EXAMPLES = ("num-examples", "num_examples")
_NAMES = {"loss": re.compile(r"[\W_]loss$", re.I), "accuracy": re.compile(r"[\W_]acc(uracy)?$", re.I)}


def metrics_of(reply: Message) -> dict[str, Any]:
    records = reply.content.values() if reply.has_content() else ()
    return {key: value for record in records if isinstance(record, MetricRecord) for key, value in record.items()}


def weight_bytes(message: Message) -> int:
    """The size of its arrays, and of the bytes in its config records, where masked or encrypted weights travel."""
    size = 0
    for record in message.content.values() if message.has_content() else ():
        if isinstance(record, ArrayRecord):
            size += sum(len(array.data) for array in record.values())
        elif isinstance(record, ConfigRecord):
            items = (item for value in record.values() for item in (value if isinstance(value, list) else [value]))
            size += sum(len(item) for item in items if isinstance(item, bytes))
    return size


def parameters_in(message: Message) -> int:
    """How many numbers it carries. Where shapes are not given, as in the older style, each counts as four bytes."""
    records = message.content.values() if message.has_content() else ()
    arrays = [array for record in records if isinstance(record, ArrayRecord) for array in record.values()]
    if arrays and all(array.dtype for array in arrays):
        return sum(math.prod(array.shape) for array in arrays)
    return weight_bytes(message) // FLOAT_BYTES


def examples_in(metrics: dict[str, Any], own_key: str | None = None) -> float | None:
    counts = (metrics.get(key) for key in ([own_key] if own_key else _EXAMPLES))
    return next((count for count in counts if isinstance(count, int | float) and 0 <= count < math.inf), None)


class Metrics:
    """
    Attributes:
        chosen: The metric that stands for the `loss`, and for the `accuracy`. It stays the same throughout a run.
    """

    def __init__(self, own: FlowerSettings, stop: StopSettings, findings: Findings) -> None:
        self.chosen = {"loss": own.loss_metric, "accuracy": own.accuracy_metric}
        self._stop, self._findings = stop, findings
        self._known: set[str] = set()
        self._is_share = True
        self._replies: dict[str, list[dict[str, Any]]] = defaultdict(list)
        self._read: dict[int, tuple[Any, int]] = {}

    def note_reply(self, stage: str, reply: Message) -> None:
        if not self._findings.has_strategy:
            self._replies[stage].append(metrics_of(reply))

    def take_new(self) -> Row:
        """What the strategy has aggregated since the last call; or with no strategy, the means of the replies."""
        metrics: Row = {}
        for stage, replies in self._replies.items():
            metrics |= {f"{stage}.{key}": mean for key, mean in _means(replies)}
        self._replies.clear()
        for stage, (series, mark), values in self._findings.latest_metrics():
            if self._read.get(id(series), (None, None))[1] != mark:
                self._read[id(series)] = series, mark  # The series is held, so that its id is not used again.
                metrics |= {f"{stage}.{key}": cell for key in values if (cell := _cell(values[key])) is not None}
        self._known.update(metrics)
        return metrics

    def measures(self, metrics: Row) -> tuple[float | None, float | None]:
        """The loss and the accuracy among them."""
        numeric = {key: value for key, value in metrics.items() if isinstance(value, float)}
        for name, pattern in _NAMES.items():
            ranked = (key for stage in STAGES for key in numeric if key.startswith(f"{stage}."))
            self.chosen[name] = self.chosen[name] or next(filter(pattern.search, ranked), None)
        loss, accuracy = (numeric.get(self.chosen[name] or "") for name in _NAMES)
        if accuracy is not None and (accuracy < 0 or accuracy > 1 + 1e-6):
            self._is_share = False
        return loss, accuracy if self._is_share else None

    def notes(self) -> Iterator[str]:
        if not self._is_share:
            yield (
                f"The app's {self.chosen['accuracy']} is not between 0 and 1, so it is not used as the accuracy. "
                "Let the app report a share, not a percentage."
            )
        for name, key in self.chosen.items():
            if key and key not in self._known:
                hint = suggest(key, self._known) if self._known else "it reported no metric at all"
                yield f"algorithm.{name}_metric: the app never reported {key!r}; {hint}"
            elif not key and getattr(self._stop, name) is not None:
                remedy = f"Set algorithm.{name}_metric to one of {', '.join(sorted(self._known)[:8])}."
                yield (
                    f"stop.{name} had no effect, since the app reported no {name}. "
                    + (remedy if self._known else f"Let it report a metric named {name}.")
                )


def _means(replies: list[dict[str, Any]]) -> Iterator[tuple[str, float]]:
    """Weighted by examples, as Flower's strategies do it."""
    weights = [1 if count is None else count for count in map(examples_in, replies)]
    for key in {key: None for reply in replies for key in reply if key not in _EXAMPLES}:
        pairs = [(reply[key], weight) for reply, weight in zip(replies, weights, strict=True) if key in reply]
        total = sum(weight for _, weight in pairs)
        if total and all(isinstance(value, numbers.Real) for value, _ in pairs):
            yield key, sum(value * weight for value, weight in pairs) / total


def _cell(value: Any) -> float | str | None:
    """Numbers become floats, so that a column has one type in every round. Lists and bytes have no column."""
    value = value.item() if getattr(value, "shape", None) == () else value
    return float(value) if isinstance(value, numbers.Real) else value if isinstance(value, str) else None
