"""Tells whether anything that can be reached from some objects has changed."""

import array
import gc
import io
import logging
import operator
import pathlib
import pickle
import random
import types
import weakref
import zlib
from collections.abc import Collection, Iterable, Iterator
from typing import Any

import numpy as np
import torch

_SAMPLED_VALUES, _SAMPLED_ITEMS = 512, 64

_FIXED = (
    *(str, bytes, int, float, complex, types.NoneType, np.generic, np.dtype, pathlib.PurePath, weakref.ref),
    *(types.ModuleType, types.CodeType, types.BuiltinFunctionType, logging.Logger, io.TextIOBase, random.SystemRandom),
    type(vars(Collection)["_abc_impl"]),
)
"""What cannot change, or changes in ways that mean nothing to the app."""
_OPAQUE = (random.Random, np.random.Generator, np.random.RandomState, np.random.SeedSequence, bytearray, array.array)


class Snapshot:
    """It records what each object refers to, and a checksum of each array.

    Attributes:
        objects: By their `id`.
        array_bytes: The size of the arrays among them.

    Args:
        modules: The names of the app's modules. The classes and functions of other modules are not looked into.
        beyond: The ids of further objects that are not.
        is_whole: Unless it is, only evenly spaced parts of long lists and arrays are looked at.
    """

    def __init__(self, roots: Iterable[Any], modules: Collection[str], beyond: Collection[int], is_whole: bool) -> None:
        self.objects: dict[int, Any] = {}
        self._is_whole = is_whole
        self._holders: list[Any] = []
        self._opaque: list[Any] = []
        self._views: dict[object, np.ndarray] = {}
        self._can_tell = True
        waiting = list(roots)
        while waiting:
            value = waiting.pop()
            if not (isinstance(value, _FIXED) or id(value) in self.objects or id(value) in beyond):
                self.objects[id(value)] = value
                waiting += self._enter(value, modules)
        self._referents = gc.get_referents(*self._holders)
        self._digests = list(map(self._digest, self._opaque))
        self.array_bytes = sum(value.nbytes for value in self._opaque if isinstance(value, np.ndarray)) + sum(
            value.numel() * value.element_size() for value in self._opaque if isinstance(value, torch.Tensor)
        )

    def holds(self) -> bool:
        referents = gc.get_referents(*self._holders)
        return (
            self._can_tell
            and len(referents) == len(self._referents)
            and all(map(operator.is_, referents, self._referents))
            and list(map(self._digest, self._opaque)) == self._digests
        )

    def _enter(self, value: Any, modules: Collection[str]) -> list[Any]:
        """Note the object, and return those that it leads to."""
        if isinstance(value, types.MethodType) and _is_ours(value):
            return []
        if isinstance(value, type) and value.__module__ not in modules:
            return []
        if isinstance(value, types.FunctionType):
            is_closure = "<locals>" in value.__code__.co_qualname and not _is_ours(value)
            if value.__module__ not in modules and not is_closure:
                return []
            return [*(value.__closure__ or ()), *(value.__defaults__ or ()), value.__kwdefaults__, vars(value)]
        if isinstance(value, (np.ndarray, torch.Tensor, torch.Generator, *_OPAQUE)):
            self._opaque.append(value)
            return []
        if isinstance(value, Iterator):
            self._can_tell = False
            return []
        if type(value).__dictoffset__:
            vars(value)  # An object refers to its attributes directly until its dict is first asked for.
        referents = gc.get_referents(value)
        if len(referents) > _SAMPLED_ITEMS**2 and not self._is_whole:
            self._opaque.append(value)
        else:
            self._holders.append(value)
        is_long = len(referents) > 2 * _SAMPLED_ITEMS and not self._is_whole
        return referents[:: len(referents) // _SAMPLED_ITEMS] if is_long else referents

    def _view(self, tensor: torch.Tensor) -> np.ndarray:
        """Making one is a torch operation, which is slow while a client's work is being counted."""
        key = tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype
        if key not in self._views:
            self._views[key] = tensor.numpy(force=True)
        return self._views[key]

    def _digest(self, value: Any) -> object:
        if isinstance(value, torch.Tensor):
            is_plain = value.layout == torch.strided and value.is_cpu and value.dtype != torch.bfloat16
            is_plain = is_plain and not (value.is_quantized or value.is_nested or torch.nn.parameter.is_lazy(value))
            values = self._digest(self._view(value)) if is_plain else None
            changes = None if value.is_inference() else value._version
            return changes, value.requires_grad, value.is_leaf and value.grad is None, values
        if isinstance(value, np.ndarray):
            step = 1 if self._is_whole else value.size // _SAMPLED_VALUES | 1
            plain = np.asarray(value)
            part = plain if step == 1 else (plain.ravel() if plain.flags.c_contiguous else plain.flat)[::step]
            is_buffer = part.flags.c_contiguous and part.dtype.kind in "biufc"
            return value.shape, zlib.crc32(part.data if is_buffer else part.tobytes())
        if isinstance(value, torch.Generator):
            return self._digest(value.get_state().numpy())
        return pickle.dumps(value) if isinstance(value, _OPAQUE) else len(value) if hasattr(value, "__len__") else None


def _is_ours(function: Any) -> bool:
    """Such as the simulated clock, which leads to the whole run."""
    return str(getattr(function, "__module__", "")).startswith("gradwave.")
