"""Vectors that have a name before they are computed, and are computed only if something needs them.

A step's name is a digest of what it does and of its inputs' names. So a run can pass through stored rounds by
reading their few numbers alone, and load only the weights that it goes on from.
"""

import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from gradwave.harness.kernel.recorder import Row
from gradwave.training.execution.naming import name_of, name_of_tensor
from gradwave.training.execution.spill import Spill
from gradwave.training.execution.trainer import Trainer

Give = Callable[[int, Tensor], None]
"""Takes a step's output of that number."""


@dataclass(eq=False)
class Value:
    """
    Attributes:
        step: What makes it, for as long as this process does not hold it.
        waits_on_disk: Whether it is kept out of memory.
        is_finite: For weights, where their step has told.
    """

    name: str
    vector: Tensor | None = None
    step: "_Step | None" = None
    waits_on_disk: bool = False
    is_finite: bool | None = None


@dataclass(eq=False)
class _Step:
    inputs: Sequence[Value]
    make: Callable[[Give], Any]
    outputs: list["weakref.ref[Value]"]


class Values:
    """The values of one task. It is also the runtime's learner, whose models are values or plain vectors."""

    def __init__(self, trainer: Trainer, needs_every_round: bool = False) -> None:
        """With `needs_every_round`, a replay reads the weights of all rounds, so none is ever superseded."""
        self._trainer, self._task, self._needs_every_round = trainer, trainer.task, needs_every_round
        self.initial, self.samples = self._task.initial, self._task.samples
        self._spill = Spill()
        self._dropped: list[str] = []

    def of(self, vector: Tensor | Value) -> Value:
        """Named by its content."""
        if isinstance(vector, Value):
            return vector
        return Value(name_of_tensor(vector) if self._trainer.checkpoints else "", vector)

    def step(
        self, what: Any, inputs: Sequence[Value], on_disk: Sequence[bool], make: Callable[[Give], Any]
    ) -> tuple[list[Value], Any]:
        """A step's outputs, and the numbers that `make` returns. It is called now only if those are not stored.

        Args:
            what: All that decides the step besides the task and the inputs. With None, it cannot be told, and the
                step is always made.
            on_disk: For each output, whether it waits out of memory.
            make: It may be called much later, or twice, so it reads no state but its inputs.
        """
        trainer = self._trainer
        is_stored = what is not None and trainer.checkpoints is not None
        name = trainer.name(what, [value.name for value in inputs]) if is_stored else ""
        step = _Step(inputs, make, [])
        outputs = [Value(name and name_of(name, k), None, step, waits) for k, waits in enumerate(on_disk)]
        step.outputs = [weakref.ref(value) for value in outputs]
        for value in outputs if is_stored and not self._needs_every_round else ():
            weakref.finalize(value, self._dropped.append, value.name)
        self._let_go()
        return outputs, trainer.remembered(name, lambda: self._make(step)) if is_stored else self._make(step)

    def vector(self, value: Value | Tensor) -> Tensor:
        if not isinstance(value, Value):
            return value
        if value.step and not self._load(value):
            self._make(value.step)
        return self._spill[id(value)] if value.vector is None else value.vector

    def _make(self, last: _Step) -> Any:
        """After those before it whose outputs are not stored. They may be thousands, so this does not recurse."""
        steps = [(last, iter(last.inputs))]
        while True:
            step, inputs = steps[-1]
            lacking = next((value.step for value in inputs if value.step and not self._load(value)), None)
            if lacking:
                steps.append((lacking, iter(lacking.inputs)))
                continue
            numbers = step.make(lambda place, vector, step=step: self._give(step.outputs[place](), vector))  # type: ignore[misc]
            steps.pop()
            if not steps:
                return numbers
            self._let_go()

    def _give(self, value: Value | None, vector: Tensor) -> None:
        if value and value.step:
            if value.name:
                self._trainer.keep(value.name, vector)
            elif not value.waits_on_disk:
                value.name = self.of(vector).name
            self._hold(value, vector)

    def _load(self, value: Value) -> bool:
        if (vector := self._trainer.load(value.name)) is not None:
            self._hold(value, vector)
        else:
            self._trainer.require_the_named_task()
        return vector is not None

    def _hold(self, value: Value, vector: Tensor) -> None:
        value.step = None
        if value.waits_on_disk:
            self._spill[id(value)] = vector
            weakref.finalize(value, self._spill.discard, id(value))
        else:
            value.vector = vector

    def _let_go(self) -> None:
        """Only before a step, so that what a run still held at its end stays, for going on from there."""
        if self._dropped and (checkpoints := self._trainer.checkpoints):
            names = self._dropped.copy()
            del self._dropped[: len(names)]
            checkpoints.supersede(names)

    @property
    def notes(self) -> list[str]:
        return self._task.notes

    def evaluate(self, model: Value | Tensor, worker: int | None = None) -> Row:
        trainer = self._trainer
        name = trainer.name("evaluate", self.of(model).name, worker) if trainer.checkpoints else ""
        found = trainer.remembered(name, lambda: trainer.evaluate(self.vector(model), worker))
        if isinstance(model, Tensor):
            trainer.hold(model, training=False)
        return found

    def measure(self, model: Value | Tensor) -> tuple[float | None, float | None]:
        found = self.evaluate(model)
        return found["loss"], found["accuracy"]

    def is_finite(self, model: Value | Tensor) -> bool:
        known = model.is_finite if isinstance(model, Value) else None
        return self._task.is_finite(self.vector(model)) if known is None else known

    def export(self, model: Value | Tensor) -> bytes | None:
        return self._task.export(self.vector(model))
