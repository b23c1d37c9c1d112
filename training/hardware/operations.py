"""The work in each of torch's operations, seen as they reach its dispatcher."""

import bisect
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence
from torch.utils._python_dispatch import TorchDispatchMode

from gradwave.harness.devices.work import FLOAT_BYTES, Work

Formula = Callable[[Sequence[Any], Any], Work]
"""From an operation's arguments and result, its work apart from the call itself and the bytes that it writes."""

_FREE = ("_unsafe_view", "_local_scalar_dense", "is_same_size", "set_", "resize_")
_READING_VALUES = (
    *("_local_scalar_dense", "nonzero", "masked_select", "_pack_padded_sequence", "equal", "_unique2", "unique_dim"),
    *("unique_consecutive", "repeat_interleave", "bincount"),
)
"""After these, what a model does may depend on the values of its inputs, and not only on their shapes."""
_INDEX = torch.ops.aten.index.Tensor
_SERIAL = ("pool", "bernoulli", "native_dropout")
_GRU_OPERATIONS = 9
"""In one pass over one time step of a recurrent layer that torch does not fuse."""


def tensors_in(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, tuple | list | dict):
        for part in value.values() if isinstance(value, dict) else value:
            yield from tensors_in(part)


def _values(tensor: Tensor) -> int:
    """How many it stores."""
    if tensor.layout == torch.strided:
        return tensor.numel()
    return (tensor._values() if tensor.is_sparse else tensor.values()).numel()


def _product(first: int) -> Formula:
    """Of the argument at this place with the next, which are vectors, matrices or batches of matrices."""

    def formula(arguments: Sequence[Any], result: Any) -> Work:
        left, right = arguments[first : first + 2]
        return Work(matmul_flops=2 * _values(left) * (right.shape[-1] if right.dim() > 1 else 1))

    return formula


def _convolving(inputs: Tensor, weight: Tensor, outputs: Tensor, transposed: bool, groups: int, passes: int) -> Work:
    flops = 2 * passes * (inputs if transposed else outputs).numel() * math.prod(weight.shape[1:])
    if groups > 1:
        return Work(convolutions=passes, grouped_flops=flops)
    moved_bytes = passes * (inputs.numel() + outputs.numel()) * inputs.element_size()
    return Work(convolutions=passes, convolution_flops=flops, convolution_bytes=moved_bytes)


def _convolution(arguments: Sequence[Any], result: Any) -> Work:
    return _convolving(arguments[0], arguments[1], result, arguments[6], arguments[8], 1)


def _convolution_backward(arguments: Sequence[Any], result: Any) -> Work:
    """One pass for the input's gradient and one for the weight's, where each is wanted."""
    outputs, inputs, weight = arguments[:3]
    return _convolving(inputs, weight, outputs, arguments[7], arguments[9], sum(arguments[10][:2]))


def _attention(first: int, passes: int) -> Formula:
    """As when it is not fused: two products, with the scores and their softmax written in between."""

    def formula(arguments: Sequence[Any], result: Any) -> Work:
        query, key, value = arguments[first : first + 3]
        scores = math.prod(query.shape[:-1]) * key.shape[-2]
        flops = 2 * passes * scores * (query.shape[-1] + value.shape[-1])
        return Work(operations=2 * passes, matmul_flops=flops, written_bytes=2 * scores * query.element_size())

    return formula


def _fused_layer(arguments: Sequence[Any], result: Any) -> Work:
    """Multi-head attention, or a whole encoder layer, as torch runs them in evaluation."""
    inputs = arguments[0]
    sequences = inputs.unbind() if inputs.is_nested else [inputs]
    pairs = sum(part.numel() * part.shape[-2] for part in sequences)
    tokens = inputs.numel() // inputs.size(-1)
    weights = [part for part in tensors_in(arguments) if isinstance(part, nn.Parameter) and part.dim() == 2]
    return Work(
        operations=3 * len(weights),
        matmul_flops=4 * pairs + 2 * tokens * sum(weight.numel() for weight in weights),
        written_bytes=2 * tokens * sum(len(weight) for weight in weights) * inputs.element_size(),
    )


def _bilinear(arguments: Sequence[Any], result: Any) -> Work:
    factors = list(zip(arguments[:3], arguments[3:6], strict=True))
    shapes = [list(factor.shape) for factor, _ in factors]
    for shape, (_, places) in zip(shapes, factors, strict=True):
        for place in sorted(places):
            shape.insert(place, 1)
    return Work(matmul_flops=2 * math.prod(map(max, *shapes)))


def _distances(arguments: Sequence[Any], result: Any) -> Work:
    return Work(matmul_flops=2 * result.numel() * arguments[0].shape[-1])


def _serial(arguments: Sequence[Any], result: Any) -> Work:
    return Work(serial_values=max(part.numel() for part in tensors_in((arguments[0], result))))


_FORMULAS: dict[str, Formula] = {
    **dict.fromkeys(("mm", "bmm", "mv", "dot", "vdot", "_int_mm"), _product(0)),
    **dict.fromkeys(("addmm", "addmm_", "baddbmm", "baddbmm_", "addbmm", "addmv", "addmv_"), _product(1)),
    **dict.fromkeys(("_addmm_activation", "_sparse_addmm"), _product(1)),
    **dict.fromkeys(("convolution", "_convolution"), _convolution),
    **dict.fromkeys(("_native_multi_head_attention", "_transformer_encoder_layer_fwd"), _fused_layer),
    **dict.fromkeys(("_cdist_forward", "_euclidean_dist"), _distances),
    "convolution_backward": _convolution_backward,
    "_trilinear": _bilinear,
}


class _Kind(NamedTuple):
    """What is known of an operation before it runs.

    Attributes:
        is_free: It makes a view or reserves memory, and computes nothing.
        is_unknown: It is an extension's or a vendor library's, and may do any amount of work.
        is_for_each: It stands for one operation on each tensor of a list.
    """

    is_free: bool
    is_unknown: bool
    is_for_each: bool
    reads_values: bool
    formula: Formula | None


@functools.cache
def _kind(operation: Any) -> _Kind:
    name, formula = operation.overloadpacket.__name__, _FORMULAS.get(operation.overloadpacket.__name__)
    if name.startswith("_scaled_dot_product"):
        formula = _attention(1, 2) if name.endswith("backward") else _attention(0, 1)
    elif any(word in name for word in _SERIAL):
        formula = _serial
    is_free = operation.is_view or name in _FREE or "empty" in name or operation.namespace in ("profiler", "prim")
    is_unknown = operation.namespace != "aten" or name.startswith(("mkldnn_", "_cudnn_rnn", "miopen_rnn"))
    return _Kind(is_free, is_unknown, name.startswith("_foreach"), name in _READING_VALUES, formula)


class Tally(TorchDispatchMode):
    """While it is entered, it adds up the work of all operations.

    A recurrent layer is counted by formula, since the operations that it turns into depend on the host.

    Attributes:
        reads_values: Whether an operation has handed values to Python, or has given a shape that depends on them.
        uncounted: The names of operations whose work is not known.
    """

    def __init__(self) -> None:
        super().__init__()
        self._operations = self._written_bytes = 0
        self._formulas: list[Work] = []
        self.reads_values = False
        self.uncounted: set[str] = set()
        self._is_muted = False
        # Of each call of a recurrent layer: the numbers of its nodes in the autograd graph, and their work.
        self._recurrent: list[tuple[int, int, Work]] = []
        self._last_recurrent = -1

    @property
    def work(self) -> Work:
        """Since the last `take`."""
        return Work.total([Work(operations=self._operations, written_bytes=self._written_bytes), *self._formulas])

    @work.setter
    def work(self, work: Work) -> None:
        self._operations, self._written_bytes, self._formulas = 0, 0, [work]

    def take(self) -> tuple[Work, bool]:
        """The work and `reads_values`, which start afresh."""
        found = self.work, self.reads_values
        self._operations, self._written_bytes, self._formulas, self.reads_values = 0, 0, [], False
        return found

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Otherwise the first operation imports torch's compiler, which takes a second or two."""
        return False

    def __torch_dispatch__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        result, kind = func(*args, **(kwargs or {})), _kind(func)
        if kind.reads_values or (func is _INDEX and _has_mask(args[1])):
            self.reads_values = True
        if kind.is_free or self._is_muted or (self._recurrent and self._is_in_recurrent_backward()):
            return result
        if kind.is_unknown:
            self.uncounted.add(func.name())
            return result
        self._operations += len(args[0]) if kind.is_for_each else 1
        # An optimizer's kernel for a list of tensors changes them in place, and returns nothing.
        for tensor in tensors_in(args[:1] if result is None else result):
            self._written_bytes += _values(tensor) * tensor.element_size()
        if kind.formula:
            self._formulas.append(kind.formula(args, result))
        return result

    def run_recurrent(self, layer: nn.RNNBase, inputs: Any, run: Callable[[], Any], is_counted: bool) -> Any:
        """Call this even where the forward pass is not counted, so that the backward pass can be."""
        first, self._is_muted = torch.autograd._get_sequence_nr(), True  # type: ignore[attr-defined]
        try:
            result = run()
        finally:
            self._is_muted = False
        work, trains = _recurrent_pass(layer, inputs), any(part.requires_grad for part in layer.parameters())
        if (end := torch.autograd._get_sequence_nr()) > first:  # type: ignore[attr-defined]
            self._recurrent.append((first, end, work * (1 + trains)))
        if is_counted:
            self._formulas.append(work)
        return result

    def _is_in_recurrent_backward(self) -> bool:
        """The layer's whole backward pass is counted at its first operation."""
        if (node := torch._C._current_autograd_node()) is None:
            self._last_recurrent = -1
            return False
        number = node._sequence_nr()
        first, end, work = self._recurrent[bisect.bisect(self._recurrent, number, key=lambda call: call[0]) - 1]
        if not first <= number < end:
            return False
        if first != self._last_recurrent:
            self._last_recurrent = first
            self._formulas.append(work)
        return True


def _has_mask(indices: Sequence[Tensor | None]) -> bool:
    return any(index is not None and index.dtype == torch.bool for index in indices)


def _recurrent_pass(layer: nn.RNNBase, inputs: Tensor | PackedSequence) -> Work:
    if isinstance(inputs, PackedSequence):
        tokens, length = len(inputs.data), len(inputs.batch_sizes)
    else:
        tokens, length = math.prod(inputs.shape[:-1]), inputs.shape[-2 if layer.batch_first else 0]
    weights = [weight for weight in layer._flat_weights if weight is not None and weight.dim() == 2]
    steps = length * layer.num_layers * (1 + layer.bidirectional)
    is_fused = isinstance(layer, nn.LSTM) and isinstance(inputs, Tensor)
    return Work(
        operations=1 if is_fused else _GRU_OPERATIONS * steps,
        lstm_steps=steps if is_fused else 0,
        matmul_flops=2 * tokens * sum(weight.numel() for weight in weights),
        written_bytes=2 * FLOAT_BYTES * tokens * sum(map(len, weights)),
    )
