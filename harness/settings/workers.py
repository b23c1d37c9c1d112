"""The workers: how many, how fast, and when they are away."""

from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, PlainSerializer, PlainValidator, ValidationInfo

from gradwave.harness.settings.absences import Absences, RandomAbsences, periods_by_worker, read_absences
from gradwave.harness.settings.base import (
    Count,
    PerWorker,
    Section,
    check_length,
    per_worker,
    spread,
)
from gradwave.harness.settings.capabilities import Need
from gradwave.harness.settings.hardware import Hardware, board, read_hardware
from gradwave.harness.settings.profiles import BUILT_IN, Profile, read_part_of_profile
from gradwave.harness.support.errors import InputError
from gradwave.harness.usercode.references import Reference

MAX_WORKERS = 10_000


def _folder(info: ValidationInfo) -> Path:
    folder: Path = (info.context or {}).get("folder", Path.cwd())
    return folder


def _hardware(value: Any, info: ValidationInfo) -> Any:
    if isinstance(value, list) and value:
        return [read_hardware(entry, _folder(info)) for entry in value]
    return read_hardware(value, _folder(info))


def _speed(value: Any, info: ValidationInfo) -> Any:
    """A profile's file is read here, so the stored settings hold its content."""
    if isinstance(value, Profile) or (isinstance(value, str) and value in BUILT_IN):
        return value
    if isinstance(value, str) or (isinstance(value, dict) and value.keys() & {"states", "prices_s"}):
        return read_part_of_profile(Profile, value, _folder(info), BUILT_IN)
    return spread(0, 1e6).func(value)  # type: ignore[call-arg]


def _as_tables(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_as_tables, value))
    if isinstance(value, Reference):
        return value.label
    return value.model_dump(exclude_none=True) if isinstance(value, Section) else value


_AS_TABLE = PlainSerializer(_as_tables)


class WorkersSettings(Section):
    count: Annotated[Count, Field(le=MAX_WORKERS)] = 10
    """How many workers there are, besides the server."""
    hardware: Annotated[str | Hardware | list[str | Hardware], PlainValidator(_hardware), _AS_TABLE] = "generic"
    """What the workers compute on: `generic` (a Raspberry Pi 5's processor, with no cap on the radio),
    `raspberry-pi-4`, `raspberry-pi-5`, `jetson-nano`, a profile's file, or a list of these, repeated over them."""
    sample_time_s: Annotated[PerWorker | str | Profile, PlainValidator(_speed), _AS_TABLE] | None = None
    """The time to process one sample once, in place of the hardware's speed: a number, a list, `{from, to}`,
    `"jetson-nano"`, or a profile's file."""
    state_heat: Annotated[float, Field(ge=1e-9, le=1e9)] = 0.5
    """The softmax temperature with which a worker draws its state from a device profile. At a low value it is nearly
    always in its favourite state, and at a high value all states are equally likely."""
    compute_power_w: Annotated[PerWorker, spread(0, 1e6)] = 5.0
    """The power drawn while computing: a number, a list, or `{from, to}`."""
    absences: Annotated[Absences, PlainValidator(read_absences), _AS_TABLE] = []
    """When workers are off the network: a list of `{worker, from_s, to_s}`, a CSV file with those columns, or
    `{mean_present_s, mean_absent_s}` for stays of random length."""

    def needs(self) -> Iterable[Need]:
        if self.profile and any(state.download_bytes for state in self.profile.states):
            yield Need("competing downloads", "workers.sample_time_s: a profile with download_bytes")

    def check(self) -> None:
        check_length("workers.sample_time_s", self.sample_time_s, self.count)
        check_length("workers.compute_power_w", self.compute_power_w, self.count)
        if self.profile is None and self.changed("state_heat"):
            raise InputError('workers.state_heat: only a profile has states; set workers.sample_time_s = "jetson-nano"')
        if not isinstance(self.absences, RandomAbsences):
            last = max(periods_by_worker(self.absences), default=0)
            if last > self.count:
                raise InputError(f"workers.absences: there is no worker {last} among {self.count} (workers.count)")

    @property
    def profile(self) -> Profile | None:
        speed = self.sample_time_s
        return BUILT_IN[speed]() if isinstance(speed, str) else speed if isinstance(speed, Profile) else None

    @property
    def boards(self) -> list[Hardware]:
        """Each worker's hardware."""
        given = self.hardware if isinstance(self.hardware, list) else [self.hardware]
        boards = [board(entry) if isinstance(entry, str) else entry for entry in given]
        return [boards[worker % len(boards)] for worker in range(self.count)]

    @property
    def station_caps_bps(self) -> list[float | None]:
        """The most goodput that each worker's hardware reaches over Wi-Fi, where that has been measured."""
        return [hardware.station_cap_bps for hardware in self.boards]

    @cached_property
    def compute_powers_w(self) -> list[float]:
        return per_worker(self.compute_power_w, self.count)
