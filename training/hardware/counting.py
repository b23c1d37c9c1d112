"""Counts the torch work of any running code, and the samples that pass through its model.

Watching every operation makes a small model three times as slow. So the code is cut into stretches: a model's forward
pass, a backward pass, an optimizer's step, and the gaps between them. Each kind of stretch is watched once, and is
afterwards known by its model and the shapes of its inputs. One whose work may vary is watched every time.
"""

import collections
import contextlib
import functools
import sys
import threading
import weakref
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from gradwave.harness.devices.work import Work
from gradwave.harness.support.replacing import replaced
from gradwave.training.hardware.operations import Tally, tensors_in

_PLAIN = frozenset({int, float, bool, str, type(None)})
_OPTIONS = _PLAIN - {type(None)} | {tuple}


@dataclass(eq=False)
class _Stretch:
    """A piece of code that does the same work whenever it runs, unless it `varies`.

    Attributes:
        works: By the kind of stretch that came next, since the gap after a loop's last step is not like the others.
        layers: For a forward pass, how many modules it called.
    """

    kind: str
    varies: bool = False
    works: dict[str, Work] = field(default_factory=dict)
    layers: int = 0


@dataclass
class _Model:
    """A module that was called from outside any other. `build` is equal for modules that do the same work."""

    build: Hashable
    parameters: list[nn.Parameter]
    samples: list[int]


class Counter:
    """Keep one for a whole run, since it remembers what it has watched.

    >>> model = nn.Linear(100, 10)
    >>> with Counter().counting() as count:
    ...     for _ in range(3):
    ...         _ = model(torch.ones(8, 100))
    >>> count.samples, count.work.flops
    (24, 48000)

    Args:
        counts_work: If not, only samples are counted.
    """

    def __init__(self, counts_work: bool = True) -> None:
        self.counts_work = counts_work
        self._stretches: dict[Hashable, _Stretch] = {}
        self._labels: set[Hashable] = set()
        self._builds: dict[Hashable, int] = {}
        self._count: Count | None = None
        self._is_installed = False

    @contextlib.contextmanager
    def installed(self) -> Iterator[None]:
        """Hook into torch. That is slow, so do it once around many calls of `counting`."""
        # torch's global hooks for modules would put every layer on a slower path.
        call, backward = nn.Module.__call__, torch.autograd.backward

        def called(module: nn.Module, /, *arguments: Any, **named: Any) -> Any:
            if (count := self._count) is None:
                return call(module, *arguments, **named)
            if count._is_inside and not isinstance(module, nn.RNNBase):
                count._layers += 1
                return call(module, *arguments, **named)
            return count._call(module, arguments, named, functools.partial(call, module, *arguments, **named))

        def differentiate(*arguments: Any, **named: Any) -> None:
            run = functools.partial(backward, *arguments, **named)
            return self._count._backward(run) if self._count else run()

        with contextlib.ExitStack() as undo:
            undo.enter_context(replaced(self, "_is_installed", True))
            undo.enter_context(replaced(nn.Module, "__call__", called))
            if self.counts_work:
                undo.enter_context(replaced(torch.autograd, "backward", differentiate))
                undo.enter_context(register_optimizer_step_pre_hook(self._before_step))
                undo.enter_context(register_optimizer_step_post_hook(self._after_step))
            yield

    @contextlib.contextmanager
    def counting(self, label: Hashable = None, round: int | None = None) -> Iterator["Count"]:
        """
        Args:
            label: The kind of call, such as training or evaluation. In the first of each, all gaps are watched.
            round: If it is given, what comes before the first forward pass is taken for building the model and reading
                the data, and is free unless it holds products. The first call of each round shows whether it does.
        """
        with contextlib.nullcontext() if self._is_installed else self.installed():
            opening = self.stretch("gap", None) if round is None else self.stretch("opening", (label, round))
            count = self._count = Count(self, opening, watches_gaps=label not in self._labels)
            self._labels.add(label)
            count._watch(self.counts_work and (opening.varies or not opening.works))
            try:
                yield count
            finally:
                self._count = None
                count._begin(_Stretch("end", works={"end": Work()}))

    def _before_step(self, optimizer: torch.optim.Optimizer, *_: Any) -> None:
        if self._count:
            self._count._before_step(optimizer)

    def _after_step(self, optimizer: torch.optim.Optimizer, *_: Any) -> None:
        if self._count:
            self._count._after_step(optimizer)

    def stretch(self, kind: str, key: Hashable) -> _Stretch:
        """With no key, it is like no other."""
        if key is None:
            return _Stretch(kind, varies=True)
        return self._stretches.get((kind, key)) or self._stretches.setdefault((kind, key), _Stretch(kind))

    def number(self, build: Hashable) -> int:
        """A short stand-in for a long description."""
        return self._builds.setdefault(build, len(self._builds))


def count_work(function: Callable[[], object]) -> "Count":
    with Counter().counting() as count:
        function()
    return count


class Count:
    """What one call has done. It can be read during the call.

    Attributes:
        reads_values: Whether a forward pass depended on the values of its inputs, and not only on their shapes.
    """

    def __init__(self, counter: Counter, opening: _Stretch, watches_gaps: bool) -> None:
        self.reads_values = False
        self._counter, self._watches_gaps = counter, watches_gaps
        self._tally = Tally()
        self._thread = threading.get_ident()
        self._models: weakref.WeakKeyDictionary[nn.Module, _Model] = weakref.WeakKeyDictionary()
        self._optimizers: weakref.WeakKeyDictionary[torch.optim.Optimizer, int] = weakref.WeakKeyDictionary()
        self._samples: list[list[int]] = []
        self._repeats: collections.Counter[tuple[_Stretch, str]] = collections.Counter()
        self._watched: list[Work] = []
        self._stretch, self._last_backward = opening, _Stretch("gap", varies=True)
        self._graph: list[_Stretch] = []  # The stretches that the next backward pass may run through.
        self._is_watching = self._is_inside = self._has_gradients = False
        self._layers = 0

    @property
    def work(self) -> Work:
        """None at all, if torch only made or copied tensors."""
        total = self.all_work
        return total if total.flops or self._has_gradients or self.samples else Work()

    @property
    def all_work(self) -> Work:
        repeated = (stretch.works[ending] * times for (stretch, ending), times in self._repeats.items())
        self._watched = [Work.total([*self._watched, *repeated])]
        self._repeats.clear()
        return self._watched[0] + self._tally.work if self._is_watching else self._watched[0]

    @property
    def samples(self) -> int:
        """Those that passed through the module through which most passed, in training or in evaluation."""
        return max((samples for [samples] in self._samples), default=0)

    @property
    def uncounted(self) -> list[str]:
        """What ran, but is missing from `work`."""
        return sorted(self._tally.uncounted)

    @contextlib.contextmanager
    def overlooking(self) -> Iterator[None]:
        """Leave out what the block does, unless it runs a model."""
        stretch, work = self._stretch, self._tally.work
        yield
        if self._stretch is stretch:
            self._tally.work = work

    def _call(self, module: nn.Module, arguments: Any, named: Any, run: Callable[[], Any]) -> Any:
        if threading.get_ident() != self._thread:
            self._tally.uncounted.add("a model in another thread")
            return run()
        if isinstance(module, nn.RNNBase) and self._counter.counts_work:
            run = functools.partial(self._run_recurrent, module, arguments[0] if arguments else named["input"], run)
        if self._is_inside:
            self._layers += 1
            return run()
        model = self._models.get(module) or self._meet(module)
        if not model.parameters:  # A loss or a transform, which is part of the gap.
            return run()
        key = None
        if self._counter.counts_work and (shapes := _shapes((arguments, named))) is not None:
            caller, trained = sys._getframe(2), tuple([parameter.requires_grad for parameter in model.parameters])
            place = caller.f_code.co_filename, caller.f_code.co_firstlineno, caller.f_lasti
            accumulates = model.parameters[-1].is_leaf and model.parameters[-1].grad is not None
            key = model.build, shapes, trained, accumulates, module.training, torch.is_grad_enabled(), place
        result = self._run(self._counter.stretch("forward", key), run)
        model.samples[0] += _batch_size(module, (arguments, named), result)
        return result

    def _run_recurrent(self, layer: nn.RNNBase, inputs: Any, run: Callable[[], Any]) -> Any:
        return self._tally.run_recurrent(layer, inputs, run, self._is_watching)

    def _meet(self, module: nn.Module) -> _Model:
        parameters, layers = list(module.parameters()), []
        for layer in module.modules():
            options = [value for value in vars(layer).values() if type(value) in _OPTIONS]
            layers.append((type(layer).__qualname__, *filter(_is_plain, options)))
        sizes = [object() if nn.parameter.is_lazy(part) else (part.shape, part.dtype) for part in parameters]
        model = self._models[module] = _Model(self._counter.number((*layers, *sizes)), parameters, [0])
        self._samples.append(model.samples)
        return model

    def _backward(self, run: Callable[[], None]) -> None:
        if self._is_inside or threading.get_ident() != self._thread:
            return run()
        is_known = self._graph and not any(stretch.varies for stretch in (*self._graph, self._stretch))
        self._last_backward = self._counter.stretch("backward", tuple(self._graph) if is_known else None)
        self._has_gradients = True
        self._run(self._last_backward, run)
        self._graph.clear()
        return None

    def _before_step(self, optimizer: torch.optim.Optimizer) -> None:
        if self._is_inside or threading.get_ident() != self._thread:
            return
        if optimizer not in self._optimizers:
            groups = [
                (*(part.shape for part in group["params"]), *(bool(v) for v in group.values() if type(v) in _PLAIN))
                for group in optimizer.param_groups
            ]
            self._optimizers[optimizer] = self._counter.number((type(optimizer).__qualname__, *groups))
        # The first step also makes the optimizer's state.
        key = self._optimizers[optimizer], bool(optimizer.state), self._last_backward
        self._begin(self._counter.stretch("step", None if self._last_backward.varies else key))

    def _after_step(self, optimizer: torch.optim.Optimizer) -> None:
        if not self._is_inside and threading.get_ident() == self._thread:
            self._begin(self._counter.stretch("gap", self._optimizers.get(optimizer)))

    def _run(self, stretch: _Stretch, run: Callable[[], Any]) -> Any:
        self._begin(stretch)
        self._is_inside, self._layers = True, 0
        try:
            return run()
        except BaseException:
            stretch.varies = True
            raise
        finally:
            self._is_inside = False
            self._begin(self._counter.stretch("gap", None if stretch.varies else stretch))

    def _begin(self, following: _Stretch) -> None:
        """End the present stretch, and watch the following one unless it is known."""
        if not self._counter.counts_work:
            return
        stretch, ending = self._stretch, following.kind
        stretch.varies |= stretch.kind == "opening" and ending != "forward"
        if self._is_watching:
            self._learn(stretch, ending)
        elif stretch.kind == "forward" and self._layers != stretch.layers:
            # It has skipped or repeated layers without looking at a tensor, so this once its work is an estimate.
            self._watched.append(stretch.works[ending] * ((1 + self._layers) / (1 + stretch.layers)))
            stretch.varies = True
        else:
            self._repeats[stretch, ending if ending in stretch.works else next(iter(stretch.works))] += 1
        if stretch.kind == "forward" and torch.is_grad_enabled():
            self._graph.append(stretch)
        self._stretch = following
        self._watch(following.varies or not following.works or (ending == "gap" and self._watches_gaps))

    def _learn(self, stretch: _Stretch, ending: str) -> None:
        work, reads_values = self._tally.take()
        if stretch.kind == "opening" and ending == "forward" and not work.flops:
            work = Work()
        self._watched.append(work)
        stretch.works.setdefault(ending, work)
        if stretch.kind == "forward":
            stretch.layers = self._layers
            stretch.varies |= reads_values
            self.reads_values |= reads_values
        elif work.flops and stretch.kind != "backward":  # Products outside any module, whose shapes are not known.
            stretch.varies = True
            if ending != "end" and self._graph:
                self._graph.append(stretch)

    def _watch(self, watches: bool) -> None:
        if watches and not self._is_watching:
            self._tally.__enter__()
        elif self._is_watching and not watches:
            self._tally.__exit__(None, None, None)
        self._is_watching = watches


def _is_plain(value: object) -> bool:
    return type(value) is not tuple or _PLAIN.issuperset(map(type, value))


def _shapes(value: Any) -> Hashable:
    """All that decides the work of most models. None where an argument cannot be looked into."""
    if isinstance(value, Tensor):
        is_dense = value.layout == torch.strided and not value.is_nested
        return (value.shape, value.requires_grad) if is_dense else None
    if isinstance(value, tuple | list):
        parts = tuple([_shapes(part) for part in value])
        return None if None in parts else parts
    if isinstance(value, dict):
        return _shapes(list(value.items())) if value else ()
    return (value,) if type(value) in _PLAIN else None


def _batch_size(module: nn.Module, inputs: Any, outputs: Any) -> int:
    """The first size of the first input, unless the output shows that the batch lies elsewhere."""
    first = inputs[0][0] if inputs[0] else None
    if isinstance(first, Tensor) and isinstance(outputs, Tensor) and first.dim() and outputs.dim():
        if first.size(0) == outputs.size(0) and getattr(module, "batch_first", True):
            return first.size(0)
    elif isinstance(first, PackedSequence):
        return int(first.batch_sizes[0])
    given = [part for part in tensors_in((dict(first) if isinstance(first, Mapping) else None, inputs)) if part.dim()]
    rows = next((part.size(0) for part in tensors_in(outputs) if part.dim()), 0)
    if not given:
        return rows
    if given[0].dim() == 3 and not getattr(module, "batch_first", True):
        return given[0].size(1)
    is_batch = any(part.size(place) == rows for part in given for place in range(min(2, part.dim())))
    return rows if is_batch else given[0].size(0)
