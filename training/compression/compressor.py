"""A run's codecs at work: sizes on the network, error feedback, and what each receiver of a model holds."""

import math
from collections.abc import Hashable, Iterable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from gradwave.harness.kernel.messages import Message
from gradwave.harness.kernel.node import Node
from gradwave.harness.settings.messages import MessagesSettings
from gradwave.training.compression.codecs import WHOLE, Codec, Encoded, OwnCodec, build_codec
from gradwave.training.execution.spill import Spill
from gradwave.training.tasks.task import Task


class Compressor:
    """The codec that one setting names, for the weights or any slice of them.

    Attributes:
        model_bytes: The size of the weights with no codec.
        is_eager: Whether a vector has to be encoded when it is sent, and cannot wait until it is read.
    """

    def __init__(self, settings: MessagesSettings, key: str, task: Task, feeds_back: bool = False) -> None:
        choice = getattr(settings, key)
        self._choice = choice if isinstance(choice, str) else choice.load_function(f"messages.{key}", "compress")
        self._key, self._fraction, self._task = f"messages.{key}", settings.topk_fraction, task
        self._feeds_back = feeds_back
        self._codecs: dict[tuple[int, int], Codec] = {}
        self._residuals = Spill()
        self.model_bytes = settings.size_bytes or task.layout.size_bytes
        self.is_eager = task.trains and (feeds_back or not isinstance(choice, str))

    def size_bytes(self, part: slice = WHOLE, encoded: Encoded | None = None) -> int:
        """On the network. `messages.size_bytes` stretches every message in one proportion."""
        codec = self._codec(part)
        real = codec.size_bytes if encoded is None else codec.size_of(encoded)
        return max(1, -(-real * self.model_bytes // self._task.layout.size_bytes))

    def encode(self, values: Tensor, part: slice = WHOLE, feedback: Hashable = None) -> Encoded:
        """What the codec leaves out is added to the next vector that has the same `feedback`, unless that is None."""
        if not self._feeds_back or feedback is None:
            return self._codec(part).encode(values)
        residual = self._residuals[feedback] if feedback in self._residuals else None  # noqa: SIM401 - it has no get
        encoded, self._residuals[feedback] = self.encode_with(values, residual, part)
        return encoded

    def encode_with(self, values: Tensor, residual: Tensor | None, part: slice = WHOLE) -> tuple[Encoded, Tensor]:
        """Encode the values plus an earlier residual. Also returns the new one: what the codec left out."""
        codec, values = self._codec(part), values if residual is None else values + residual
        encoded = codec.encode(values)
        return encoded, values - codec.decode(encoded)[0]

    def decode(self, encoded: Encoded, message: Message) -> tuple[Tensor, Tensor | None]:
        """As `Codec.decode`, less what the message lost. A stretched packet stands for its share of the bytes."""
        codec, sent = self._codec(WHOLE), message.size_bytes
        real = codec.size_of(encoded)
        return codec.decode(encoded, [(a * real // sent, -(-b * real // sent)) for a, b in message.lost_ranges])

    def compress(self, values: Tensor, part: slice = WHOLE, feedback: Hashable = None) -> tuple[Tensor, int]:
        """The values as a receiver decodes them, and their size on the network."""
        if not self._task.trains:
            return values, self.size_bytes(part)
        encoded = self.encode(values, part, feedback)
        return self._codec(part).decode(encoded)[0], self.size_bytes(part, encoded)

    def _codec(self, part: slice) -> Codec:
        layout = self._task.layout
        bounds = part.indices(layout.count)[:2]
        if bounds not in self._codecs:
            runs = layout.runs(*bounds)
            if isinstance(self._choice, str):
                self._codecs[bounds] = build_codec(self._choice, *runs, self._fraction)
            else:
                self._codecs[bounds] = OwnCodec(*runs, self._choice, self._key)
        return self._codecs[bounds]


class ModelCompressor(Compressor):
    """`messages.model_codec`, applied to the weights themselves."""

    def __init__(self, settings: MessagesSettings, task: Task) -> None:
        super().__init__(settings, "model_codec", task)

    def prepare(self, node: Node, weights: Tensor, to: Iterable[int], round: int) -> tuple[Tensor, int]:
        """The model that the receivers will hold, and the size of the message that gives it to them."""
        return self.compress(weights)


class ModelDifferences(ModelCompressor):
    """For codecs that would ruin the weights themselves (EF21-P: Gruntkowska, Tyurin and Richtarik, 2023).

    A sender keeps the model as its receivers know it, and sends the encoded difference between the true one and that.
    A receiver that has missed some differences needs them all, or the whole model if that is smaller.
    """

    def __init__(self, settings: MessagesSettings, task: Task) -> None:
        super().__init__(settings, task)
        self._latest: dict[int, _Version] = {}
        self._numbers = WeakIdKeyDictionary()  # Of the models under way.
        self._held: dict[tuple[int, int], int] = {}  # By sender and receiver.

    def prepare(self, node: Node, weights: Tensor, to: Iterable[int], round: int) -> tuple[Tensor, int]:
        if not self._latest:
            node._exchange.on_arrival.append(self._note_arrival)
        latest = self._latest.get(node.id)
        if latest is None:
            latest = _Version(0, round, weights, weights)
        elif round != latest.round or not torch.equal(weights, latest.true):
            known = latest.known + self.compress(self._task.layout.difference(weights, latest.known))[0]
            known[self._task.buffers] = weights[self._task.buffers]
            latest = _Version(latest.number + 1, round, weights, known)
        self._latest[node.id] = latest
        model = latest.known.clone()
        self._numbers[model] = latest.number
        missed = max((latest.number - self._held.get((node.id, dst), -math.inf) for dst in to), default=1)
        return model, int(min(self.model_bytes, max(1, missed) * self.size_bytes()))

    def _note_arrival(self, dst: int, message: Message) -> None:
        if isinstance(message.payload, Tensor) and message.payload in self._numbers:
            self._held[message.src, dst] = self._numbers[message.payload]


class _Version(NamedTuple):
    number: int
    round: int
    true: Tensor
    known: Tensor
