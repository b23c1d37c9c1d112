"""A module's state as one flat vector, which is what algorithms add, scale and send."""

import itertools

import torch
from torch import Tensor, nn

from gradwave.harness.support.errors import InputError

Runs = list[tuple[int, int]]
"""Fields in order, as (how many, bytes each)."""

_EXACT_IN_FLOAT32 = 2**20
"""Well under 2**24, so that counters have room to grow."""


class Layout:
    """Trainable parameters come first, then persistent buffers.

    A tied tensor has one place. Frozen parameters have none: every node holds them from the start.

    Attributes:
        size_bytes: Of the tensors in their own types.
        count: How many entries the vector has.
        trainable: How many leading entries are parameters.

    >>> layout = Layout(nn.BatchNorm1d(3))
    >>> layout.trainable, len(layout.read()), layout.size_bytes
    (6, 13, 56)
    """

    def __init__(self, module: nn.Module) -> None:
        self._module = module
        self.parameters = [parameter for parameter in module.parameters() if parameter.requires_grad]
        # By name, since a forward pass may put a new tensor in a buffer's place.
        self._buffer_counts = {name: buffer.numel() for name, buffer in persistent_buffers(module).items()}
        tensors = self.tensors()
        if not self.parameters:
            raise InputError("task.model: it has no parameter to train")
        if any(tensor.is_complex() or tensor.is_sparse for tensor in tensors):
            raise InputError("task.model: complex and sparse tensors are not supported; store them as real, dense ones")
        self._counts = [tensor.numel() for tensor in tensors]
        self.count = sum(self._counts)
        self.trainable = sum(self._counts[: len(self.parameters)])
        self.size_bytes = sum(tensor.numel() * tensor.element_size() for tensor in tensors)
        self.dtype = torch.float64 if any(map(_needs_float64, tensors)) else torch.float32

    def tensors(self) -> list[Tensor]:
        buffers = [self._module.get_buffer(name) for name in self._buffer_counts]
        for buffer, (name, count) in zip(buffers, self._buffer_counts.items(), strict=True):
            if buffer.numel() != count:
                raise InputError(
                    f"task.model: its buffer {name!r} changed from {count} to {buffer.numel()} values, so it cannot "
                    "be averaged; keep its size, or register it with persistent=False"
                )
        return [*self.parameters, *buffers]

    @torch.no_grad()
    def read(self) -> Tensor:
        return self.join(self.tensors())

    def join(self, tensors: list[Tensor]) -> Tensor:
        return torch.cat([tensor.reshape(-1).to(self.dtype) for tensor in tensors])

    @torch.no_grad()
    def write(self, weights: Tensor) -> None:
        for tensor, values in zip(self.tensors(), weights.split(self._counts), strict=True):
            tensor.copy_((values if tensor.is_floating_point() else values.round()).view(tensor.shape))

    def difference(self, new: Tensor, old: Tensor) -> Tensor:
        """`new - old`, with 0 where a buffer is unchanged: masks hold infinities, whose difference is NaN."""
        change, buffers = new - old, slice(self.trainable, None)
        if self.trainable < self.count:
            change[buffers].masked_fill_(new[buffers] == old[buffers], 0)
        return change

    def state_dict(self, weights: Tensor) -> dict[str, Tensor]:
        """What `load_state_dict` takes, on the CPU. A tied tensor stands under each of its names."""
        self.write(weights)
        entries = self._module.state_dict().items()
        return {name: value.cpu().contiguous().clone() for name, value in entries if isinstance(value, Tensor)}

    def runs(self, start: int, end: int) -> tuple[Runs, Runs]:
        """The parameters and the buffers in this part of the vector."""
        edges = itertools.pairwise([0, *itertools.accumulate(self._counts)])
        widths = (tensor.element_size() for tensor in self.tensors())
        runs = [(min(last, end) - max(first, start), width) for (first, last), width in zip(edges, widths, strict=True)]
        parameters, buffers = runs[: len(self.parameters)], runs[len(self.parameters) :]
        return [run for run in parameters if run[0] > 0], [run for run in buffers if run[0] > 0]


def persistent_buffers(module: nn.Module) -> dict[str, Tensor]:
    persistent = module.state_dict().keys()
    return {name: buffer for name, buffer in module.named_buffers() if name in persistent}


def _needs_float64(tensor: Tensor) -> bool:
    if tensor.is_floating_point():
        return tensor.dtype == torch.float64
    return bool(tensor.numel()) and bool(tensor.double().abs().max() > _EXACT_IN_FLOAT32)
