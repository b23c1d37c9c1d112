"""Digests of all that decides a training or a measurement. What they leave out could make an entry stale."""

import functools
import os
import sys
import types
from pathlib import Path
from typing import Any

import torch
import xxhash
from torch import Tensor

from gradwave.harness.support.files import file_digest
from gradwave.harness.usercode.fingerprint import is_users_module, state_digest
from gradwave.training.data import Split
from gradwave.training.tasks.measuring import chunks
from gradwave.training.tasks.task import Task


def name_of(*parts: Any) -> str:
    """Of numbers, text, None, and lists, tuples and dicts of those."""
    return xxhash.xxh3_128_hexdigest(ascii(parts).encode())


def bytes_of(tensor: Tensor) -> memoryview:
    return tensor.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy().data


def name_of_tensor(tensor: Tensor) -> str:
    return name_of(str(tensor.dtype), tuple(tensor.shape), xxhash.xxh3_128_hexdigest(bytes_of(tensor)))


def name_of_task(task: Task) -> str:
    """By content, not by settings: the user's code may read any file, or import any library.

    Its output for two examples stands for whatever it reads only as it computes.
    """
    objective, data = task.objective, task.data
    parts: list[Any] = [task.initial, task.shares, data.test_shares, [*task.module.parameters()]]
    task.layout.write(task.initial)
    task.module.eval()
    with torch.no_grad(), task.drawing("naming"):
        parts += [_name_of_split(split, task.measurer.batch_size) for split in (data.train, data.test) if split]
        if objective.is_own:
            parts += [objective.loss(*objective.forward(data.train, slice(2))), _users_files()]
    processor = torch.backends.cpu.get_cpu_capability(), torch.get_num_threads(), str(torch.get_default_dtype())
    device = torch.cuda.get_device_name(task.device) if task.device.type == "cuda" else task.device.type
    return state_digest([parts, processor, device, _libraries()])[0]


def _name_of_split(split: Split, batch_size: int) -> list[str]:
    if isinstance(split.inputs, Tensor):
        return [_name_of_tensors(split, split.writes)]
    return [state_digest(split.batch(chunk))[0] for chunk in chunks(len(split), batch_size)]


@functools.lru_cache(maxsize=2)
def _name_of_tensors(split: Split, writes: tuple[int, ...]) -> str:
    """Loaded tensors serve run after run."""
    return state_digest([split.inputs, split.targets])[0]


def _libraries() -> list[str]:
    """The installed distributions. The names of their folders hold their versions."""
    folders = (Path(folder) for folder in sys.path if os.path.isdir(folder))  # noqa: PTH112
    return sorted({path.name for folder in folders for path in folder.glob("*.dist-info")})


def _users_files() -> list[str]:
    """Of all the modules imported from outside the installed libraries, such as those on `PYTHONPATH`."""
    modules = {name: module for name, module in list(sys.modules.items()) if type(module) is types.ModuleType}
    # A file that a setting names has no spec. It is among the settings' fingerprints.
    imported = [module for name, module in modules.items() if vars(module).get("__spec__") and is_users_module(name)]
    paths = {Path(vars(module).get("__file__") or "") for module in imported}
    return sorted(file_digest(path) for path in paths if path.is_file())
