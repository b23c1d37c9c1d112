"""Vectors that wait on disk, such as the residuals of workers that are not training."""

import tempfile
import weakref
from collections.abc import Hashable
from pathlib import Path

import torch
from torch import Tensor

from gradwave.harness.support.errors import GradwaveError
from gradwave.training.execution.means import provided
from gradwave.training.execution.naming import bytes_of

_IN_MEMORY_BYTES = 2**26


class Spill:
    """A dict of vectors. Beyond 64 MiB they are in a file that has no name, and so ends with the process."""

    def __init__(self) -> None:
        # Beside the results where there are any, since the system's temporary folder is often in memory.
        checkpoints = provided().checkpoints
        self._folder = checkpoints.folder.parent if checkpoints else Path(tempfile.gettempdir())
        self._file = tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES, dir=str(self._folder))  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._places: dict[Hashable, tuple[int, int, torch.dtype, torch.device]] = {}
        self._free: dict[int, list[int]] = {}  # Offsets, by size.
        self._end = 0

    def __contains__(self, key: Hashable) -> bool:
        return key in self._places

    def __getitem__(self, key: Hashable) -> Tensor:
        offset, size, dtype, device = self._places[key]
        vector = torch.empty(size // dtype.itemsize, dtype=dtype)
        self._file.seek(offset)
        self._file.readinto(bytes_of(vector))
        return vector.to(device)

    def __setitem__(self, key: Hashable, vector: Tensor) -> None:
        self.discard(key)
        content = bytes_of(vector)
        offset = free.pop() if (free := self._free.get(len(content))) else self._end
        self._end = max(self._end, offset + len(content))
        try:
            self._file.seek(offset)
            self._file.write(content)
            self._file.flush()
        except OSError as error:
            raise GradwaveError(
                f"messages.error_feedback: cannot keep the workers' residuals in {self._folder} ({error.strerror}). "
                "Make room, then give the same command again."
            ) from None
        self._places[key] = offset, len(content), vector.dtype, vector.device

    def discard(self, key: Hashable) -> None:
        if place := self._places.pop(key, None):
            self._free.setdefault(place[1], []).append(place[0])
