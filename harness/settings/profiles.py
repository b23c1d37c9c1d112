"""Device profiles: the states that a worker can be in, and how fast it is in each."""

import json
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from gradwave.harness.settings.base import MAX_MESSAGE_BYTES, Section, Whole
from gradwave.harness.settings.parse import S, parse
from gradwave.harness.support.errors import InputError, suggest

MAX_FILE_BYTES = 1_000_000
STRESSOR_SIDE = 900
"""The paper's busy learners multiply, or download, square float32 matrices of this side."""
STRESSOR_BYTES = 4 * STRESSOR_SIDE**2

SampleTime = Annotated[float, Field(ge=0, le=1e6)]


class DeviceState(Section):
    name: Annotated[str, Field(min_length=1)]
    """What the worker is busy with."""
    sample_time_s: SampleTime
    """The time to process one sample once, for any model that `by_model` lacks."""
    by_model: dict[str, SampleTime] = {}
    """The same by a task's name or, failing that, by its model's."""
    download_bytes: Annotated[Whole, Field(ge=0, le=MAX_MESSAGE_BYTES)] = 0
    """A competing download from the server, beside each message to or from the worker."""


class Profile(Section):
    states: list[DeviceState]
    """A worker is in one of these for a whole round."""

    @model_validator(mode="after")
    def _check_states(self) -> Self:
        names = {state.name for state in self.states}
        if not names or len(names) < len(self.states):
            raise InputError("states: give one or more, each with a name of its own")
        return self


def _jetson_nano() -> Profile:
    """From the experiments of Mays, Elsayed and Hassanein, in shards of 500 samples a second."""
    shards_per_s = {"mnist_ffn": 5.6, "mnist_cnn": 4.1, "fashion_cnn": 2.7}
    free_s = {model: 1 / (500 * speed) for model, speed in shards_per_s.items()}
    free: dict[str, Any] = {"sample_time_s": free_s["mnist_ffn"], "by_model": free_s}
    return Profile(
        states=[
            DeviceState(name="idle", **free),
            DeviceState(name="training", sample_time_s=1 / (500 * 0.5)),
            DeviceState(name="downloading", **free, download_bytes=STRESSOR_BYTES),
        ]
    )


BUILT_IN = {"jetson-nano": _jetson_nano}


_PARTS = {
    "states": "it has no states of its own; give it as workers.hardware",
    "prices_s": "it has no prices; give it as workers.sample_time_s, or run `gradwave profile` again",
}
"""The keys of a profile's two parts, each with what to do if the file has only the other."""


def read_part_of_profile(schema: type[S], source: str | dict[str, Any], folder: Path, names: Iterable[str]) -> S:
    """From a file or a table. A fault is a `ValueError`, which the caller's setting is put before.

    Args:
        names: The built-in choices, of which a text that is no file's name may be a misspelling.
    """
    where = "" if isinstance(source, dict) else f"in {source}, "
    table = source if isinstance(source, dict) else _read_table(source, folder, names)
    own, other = _PARTS if "states" in schema.model_fields else reversed(_PARTS)
    if other in table and own not in table:
        raise ValueError(f"{where}{_PARTS[own]}")
    others = {other, "station_cap_bps"} - schema.model_fields.keys() if other in table else set()
    try:
        return parse(schema, {key: value for key, value in table.items() if key not in others})
    except InputError as error:
        raise ValueError(f"{where}{error}") from None


def _read_table(source: str, folder: Path, names: Iterable[str]) -> dict[str, Any]:
    if not source.lower().endswith(".toml"):
        raise ValueError(f"{source!r} is not known; {suggest(source, names)} (or a profile, whose name ends in .toml)")
    try:
        path = folder / Path(source).expanduser()
        if not path.is_file() or path.stat().st_size > MAX_FILE_BYTES:
            raise ValueError(f"there is no profile {path}; `gradwave profile` writes one")
        raw = path.read_bytes()
        return tomllib.loads(raw.decode(json.detect_encoding(raw)))
    except (OSError, RuntimeError, UnicodeDecodeError, tomllib.TOMLDecodeError) as error:
        raise ValueError(f"cannot read {source} as TOML: {error}") from None
