"""The congestion controller."""

from collections.abc import Iterable
from typing import Annotated

from pydantic import Field

from gradwave.harness.settings.base import AS_LABEL, Options, Section, own
from gradwave.harness.settings.capabilities import Need
from gradwave.harness.support.errors import InputError
from gradwave.harness.usercode.references import Reference

Persistence = Annotated[float, Field(ge=1e-6, le=1)]


class ControllerSettings(Section):
    kind: Annotated[str | Reference, own("none", "constant", "queue"), AS_LABEL] = "none"
    """What decides when a worker sends: `none` for 802.11's own backoff, `constant` for a fixed persistence, `queue`
    for one that follows the worker's queue, or your own class."""
    persistence: Persistence = 0.2
    """The probability with which a worker sends in an idle slot, until the controller changes it."""
    min_persistence: Persistence = 0.005
    """The lowest persistence that a controller may set. The highest is 1."""
    step: Annotated[float, Field(ge=-1, le=1)] = 0.05
    """What `queue` adds to the persistence when a worker's queue has grown (lambda_a)."""
    factor: Annotated[float, Field(gt=0, le=1000)] = 0.95
    """What `queue` multiplies the persistence by when the queue has not grown (lambda_m)."""
    backoff: bool = False
    """`true` puts persistence on top of exponential backoff, so that 1 is plain DCF; `false` replaces it."""
    interval_s: Annotated[float, Field(ge=1e-4, le=1e9)] | None = None
    """Call the controller at this interval, from time 0. By default it is called once a round."""
    options: Options = {}
    """Keyword arguments for your own class."""

    def needs(self) -> Iterable[Need]:
        return [] if self.kind == "none" else [Need("persistence", "controller.kind")]

    def check(self) -> None:
        if self.interval_s and self.kind in ("none", "constant"):
            raise InputError(f'controller.interval_s: controller.kind = "{self.kind}" is never called; remove it')
        if self.options and not isinstance(self.kind, Reference):
            raise InputError('controller.options: only your own class takes them (kind = "file.py:Class")')
        if self.kind not in ("none", "constant") and self.persistence < self.min_persistence:
            raise InputError(
                f"controller.persistence: {self.persistence:g} is below controller.min_persistence "
                f"({self.min_persistence:g}); change one of them"
            )
