"""Settings of a run whose nodes are real programs."""

import os
import platform
import re
import shlex
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, PlainValidator, ValidationInfo, model_validator

from gradwave.harness.settings.algorithms.base import AlgorithmSettings
from gradwave.harness.settings.base import AS_LABEL, Count, Duration, Fraction, Section, is_number
from gradwave.harness.settings.capabilities import Need
from gradwave.harness.settings.common import CommonSettings
from gradwave.harness.settings.stop import StopSettings
from gradwave.harness.support.errors import InputError
from gradwave.harness.usercode.references import Reference

MAX_WORKERS = 250
"""Each takes a namespace, a process and up to ten open files."""

_ANY_NAME = ":__name__"
"""A reference to an object in a Python file covers the user's modules that the file imports."""


def _words(value: Any) -> list[str]:
    if isinstance(value, str):
        example = shlex.split(value) if re.fullmatch(r"[^'\"\\]+", value) else ["python", "server.py"]
        raise ValueError(f"no shell reads a command, so give a list of words, such as {example}")
    if not isinstance(value, list) or not value or value[0] == "":
        raise ValueError('give the program and its arguments as a list of words, such as ["python", "server.py"]')
    for word in value:
        if not (isinstance(word, str) or is_number(word)) or "\0" in str(word):
            raise ValueError(f"{word!r} cannot be a word of a command; give text or a number")
    return [str(word) for word in value]


def _source(value: Any, info: ValidationInfo) -> Reference:
    if not isinstance(value, str):
        raise ValueError("give the path of a file")
    return Reference.to_file(value + _ANY_NAME * value.endswith(".py"), _folder(info))


def _folder(info: ValidationInfo) -> Path:
    folder: Path = (info.context or {}).get("folder", Path.cwd())
    return folder


Command = Annotated[list[str], PlainValidator(_words)]


class ProgramsSettings(AlgorithmSettings):
    """Real programs, whose IP packets cross the cell in real time."""

    builder = "gradwave.emulation.programs:Programs"
    learns = False
    uses_task = False
    is_real = True

    kind: Literal["programs"] = "programs"
    server: Command
    """The server's command, as a list of words. `{server}` is its address, `{node}` 0 and `{workers}` their count."""
    worker: Command
    """Each worker's command, in which `{node}` is the worker's number."""
    folder: str = "."
    """The programs' working directory. By default the experiment's folder."""
    sources: list[Annotated[Reference, PlainValidator(_source), AS_LABEL]] = []
    """Files on which the results depend. By default the `.py` and `.sh` files that the commands name."""
    wait_for_port: Annotated[Count, Field(le=65535)] | Literal[False] = False
    """Workers start once the server listens on this port. By default, the one after `{server}:` in their command."""
    interval_s: Annotated[float, Field(ge=0.01, le=1e6)] = 0.1
    """The time between the rows of one flow in the `traffic` table."""
    max_lag_s: Duration = 0.1
    """The run fails if the simulation falls this far behind the clock while packets or output are waiting."""
    max_late_share: Fraction = 0.05
    """It also fails if the simulation is more than 2 ms behind for this share of such time, and for 20 ms in all."""

    @model_validator(mode="before")
    @classmethod
    def _fill_in(cls, table: Any, info: ValidationInfo) -> Any:
        if not isinstance(table, dict) or not isinstance(given := table.get("folder", "."), str):
            return table
        folder = os.path.abspath(_folder(info) / os.path.expanduser(given))  # noqa: PTH100, PTH111 - Path's may raise
        commands = [table.get(key) for key in ("server", "worker")]
        server, worker = ([str(word) for word in words] if isinstance(words, list) else [] for words in commands)
        paths = dict.fromkeys(str(Path(folder, word)) for word in server + worker if word.endswith((".py", ".sh")))
        port = re.search(r"\{server\}:(\d+)(?![\d{])", " ".join(worker))
        defaults = {"sources": list(filter(os.path.isfile, paths)), "wait_for_port": bool(port) and int(port[1])}  # type: ignore[index]
        return defaults | table | {"folder": folder}

    def needs(self) -> Iterable[Need]:
        return [Need("packets", 'algorithm.kind: "programs"')]

    def default_rounds(self, stop: StopSettings) -> None:
        """The run ends when the server's program does."""

    def settle(self, run: CommonSettings) -> None:
        if sys.platform != "linux":
            raise InputError(
                f'algorithm.kind: "programs" needs Linux, and this is {platform.system()}; use the Docker image'
            )
        if run.workers.count > MAX_WORKERS:
            raise InputError(f"workers.count: at most {MAX_WORKERS} workers can run real programs")
        unused: list[tuple[str, Section, Iterable[str], str]] = [
            ("task", run.task, type(run.task).model_fields, "bring their own task"),
            ("messages", run.messages, type(run.messages).model_fields, "send their own messages"),
            ("workers", run.workers, ("sample_time_s", "compute_power_w"), "compute on this machine"),
            ("measure", run.measure, ("every",), "measure their own model"),
        ]
        for name, section, keys, reason in unused:
            for key in section.changed(*keys):
                raise InputError(f"{name}.{key}: real programs {reason}; remove this")
        if run.measure.links is None:
            run.measure.links = True
