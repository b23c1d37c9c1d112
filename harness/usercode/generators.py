"""The random generators that a user's object holds for itself."""

import contextlib
import gc
import importlib.machinery
import pickle
import random
import sys
import types
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from gradwave.harness.usercode.fingerprint import is_users_module


def generators_in(root: object) -> list[Any]:
    """Those that the object reaches through its attributes and the globals of its code, in a fixed order."""
    kinds: tuple[type, ...] = (np.random.Generator, np.random.RandomState, random.Random)
    if torch := sys.modules.get("torch"):
        kinds += (torch.Generator,)
    found, visited, stack = [], set(), [root]
    while stack:
        value = stack.pop()
        if id(value) in visited:
            continue
        visited.add(id(value))
        if issubclass(type(value), kinds):
            found += [] if isinstance(value, random.SystemRandom) else [value]
        elif not _belongs_to_a_library(value):
            stack.extend(gc.get_referents(value))
    return found


@contextlib.contextmanager
def seeded(generators: Sequence[Any], seed: int) -> Iterator[None]:
    """Give each generator a stream of its own, and afterwards put it back as it was.

    The modules `random` and `numpy.random` stand for their global generators.

    >>> with seeded([random], 1):
    ...     random.random() == random.Random(1).random()
    True
    """
    with contextlib.ExitStack() as undo:
        for own_seed, generator in enumerate(generators, seed):
            if isinstance(generator, np.random.Generator):
                bits = generator.bit_generator
                undo.callback(setattr, bits, "state", bits.state)
                bits.state = type(bits)(own_seed).state
            elif hasattr(generator, "getstate"):
                undo.callback(generator.setstate, generator.getstate())
                generator.seed(own_seed)
            else:
                undo.callback(generator.set_state, generator.get_state())
                if hasattr(generator, "manual_seed"):
                    generator.manual_seed(own_seed)
                else:
                    generator.seed(own_seed % 2**32)
        yield


def states_of(generators: Sequence[Any]) -> bytes:
    """It differs once any of them has been drawn from."""

    def state(generator: Any) -> Any:
        if isinstance(generator, np.random.Generator):
            return generator.bit_generator.state
        found = generator.getstate() if hasattr(generator, "getstate") else generator.get_state()
        return found.numpy() if hasattr(found, "numpy") else found

    return pickle.dumps([*map(state, generators)])


def _belongs_to_a_library(value: object) -> bool:
    if type(value) is types.ModuleType:
        return not is_users_module(value.__name__)
    if type(value) is types.FunctionType:
        return not is_users_module(value.__globals__.get("__name__"))
    if issubclass(type(value), type):
        return not is_users_module(value.__module__)
    return issubclass(type(value), types.ModuleType | types.FrameType | importlib.machinery.ModuleSpec)
