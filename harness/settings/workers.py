"""The workers: how many, how fast, and when they are away."""

from functools import cached_property
from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from gradwave.harness.errors import InputError
from gradwave.harness.settings.base import (
    MAX_TIME_S,
    Count,
    Duration,
    PerWorker,
    Section,
    check_length,
    per_worker,
    spread,
)

if TYPE_CHECKING:
    from gradwave.harness.settings.run import RunSettings

MAX_WORKERS = 10_000


class Absence(Section):
    worker: Count
    """Who leaves, counted from 1."""
    from_s: Annotated[float, Field(ge=0, le=MAX_TIME_S)] = 0.0
    """When it leaves."""
    to_s: Duration | None = None
    """When it returns. By default never."""


class WorkersSettings(Section):
    count: Annotated[Count, Field(le=MAX_WORKERS)] = 10
    """How many workers there are, besides the server."""
    sample_time_s: Annotated[PerWorker, spread(0, 1e6)] = 1e-6
    """The time to process one sample once: a number, a list, or `{from, to}`."""
    compute_power_w: Annotated[PerWorker, spread(0, 1e6)] = 5.0
    """The power drawn while computing: a number, a list, or `{from, to}`."""
    absences: list[Absence] = []
    """Spells off the network, each `{worker, from_s, to_s}`."""

    def settle(self, run: "RunSettings") -> None:
        check_length("workers.sample_time_s", self.sample_time_s, self.count)
        check_length("workers.compute_power_w", self.compute_power_w, self.count)
        back_s: dict[int, float] = {}
        for absence in sorted(self.absences, key=lambda absence: absence.from_s):
            if absence.worker > self.count:
                raise InputError(f"workers.absences: there is no worker {absence.worker} among {self.count}")
            if absence.to_s is not None and absence.to_s <= absence.from_s:
                raise InputError(f"workers.absences: worker {absence.worker}'s to_s must come after its from_s")
            if absence.from_s <= back_s.get(absence.worker, -1):
                raise InputError(f"workers.absences: two spells of worker {absence.worker} overlap; join them")
            back_s[absence.worker] = absence.to_s or float("inf")
        if self.absences:
            run.network.require("presence", "workers.absences")

    @cached_property
    def compute_powers_w(self) -> list[float]:
        return per_worker(self.compute_power_w, self.count)
