"""Spreads calls over forked copies of this process. A copy has the data and the model already, and the same results."""

import collections
import contextlib
import gc
import io
import mmap
import multiprocessing
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from typing import Any

import torch
from torch import Tensor

from gradwave.harness.support.signals import die_with

Call = Callable[[], tuple[Tensor, Any]]
"""Gives a vector, and something small."""

_inherited: tuple[Sequence[Call], Tensor] | None = None


def can_spread(device: torch.device) -> bool:
    """Neither CUDA, nor OpenMP's threads, nor macOS's system libraries survive a fork."""
    return sys.platform == "linux" and device.type == "cpu" and torch.get_num_threads() == 1


def spread(calls: Sequence[Call], like: Tensor, cores: int) -> Iterator[tuple[Tensor, Any]]:
    """The calls' results in order, up to the first that fails. Making the rest is left to the caller.

    Args:
        like: A vector of the length and type that the calls give. Those come back through shared memory.
    """
    global _inherited
    cores, pending = min(cores, len(calls)), collections.deque[Future[tuple[Any, str]]]()
    width = min(2 * cores + 1, len(calls))
    with contextlib.suppress(Exception), contextlib.ExitStack() as undo:
        shared = mmap.mmap(-1, width * max(1, len(like)) * like.element_size())
        slots = torch.frombuffer(shared, dtype=like.dtype).view(width, -1)[:, : len(like)]
        pool = ProcessPoolExecutor(cores, multiprocessing.get_context("fork"), _begin, (os.getpid(),))
        undo.callback(pool.shutdown, cancel_futures=True)
        sys.stdout.flush()
        _inherited = calls, slots
        try:
            pending.extend(pool.submit(_call, number) for number in range(width))  # The first of these forks.
        finally:
            _inherited = None
        for number in range(len(calls)):
            small, printed = pending.popleft().result()
            vector = slots[number % width].clone()
            if number + width < len(calls):
                pending.append(pool.submit(_call, number + width))
            sys.stdout.write(printed)
            yield vector, small


def _begin(parent_pid: int) -> None:
    die_with(parent_pid)
    gc.freeze()  # A collection would write to every object, and so copy all the parent's pages.


def _call(number: int) -> tuple[Any, str]:
    assert _inherited
    calls, slots = _inherited
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        vector, small = calls[number]()
    slots[number % len(slots)] = vector
    return small, printed.getvalue()
