"""What the settings of all algorithms share, and the two that train nothing or are the user's."""

from typing import Annotated, ClassVar, Literal

from gradwave.harness.settings.base import AS_LABEL, Duration, Options, Section, own
from gradwave.harness.settings.common import CommonSettings
from gradwave.harness.settings.stop import StopSettings
from gradwave.harness.support.errors import InputError
from gradwave.harness.usercode.references import Reference

DEFAULT_ROUNDS = 50
ROUNDS_BESIDE_A_TARGET = 10_000
"""A target may never be met, and a run has to end."""


class AlgorithmSettings(Section):
    builder: ClassVar[str]
    """`module:name` of the algorithm. It is called with this section, the run's settings and the seeds."""
    rules: ClassVar[tuple[str, ...]] = ()
    """The values of `stop.rule` that the algorithm knows."""
    learns: ClassVar[bool] = True
    """Whether it has a model to send and to train."""
    is_real: ClassVar[bool] = False
    """Whether it runs real programs by the clock. They may report a loss and an accuracy, and never repeat exactly."""
    uses_task: ClassVar[bool] = True
    """Whether `[task]` describes what it learns."""
    takes_several_tasks: ClassVar[bool] = False
    has_instant_reference: ClassVar[bool] = True
    """Whether the plot repeats the run on an instant network."""
    sums_need: ClassVar[dict[str, str] | None] = None
    """If its server can do with the sum of the updates: the values that its keys must have for that."""

    kind: str | Reference

    def settle(self, run: CommonSettings) -> None:
        """Check this section against the others, and fill in the values that depend on them."""

    def stores_training(self, run: CommonSettings) -> bool:
        """Whether its runs share their training, and go on from what is stored of it."""
        return False

    def default_workers(self) -> int | None:
        """How many workers it comes with, for a run that was given no `workers.count`."""
        return None

    def default_rounds(self, stop: StopSettings) -> int | None:
        """The limit of a run that was given neither `stop.rounds` nor `stop.time_s`."""
        if stop.changed("updates", "loss", "accuracy", "rule"):
            return max(ROUNDS_BESIDE_A_TARGET, 100 * (stop.updates or 0))
        return DEFAULT_ROUNDS


class TrafficSettings(AlgorithmSettings):
    """No training. The network carries only its background traffic."""

    builder = "gradwave.harness.kernel.traffic_only:TrafficOnly"
    learns = False

    kind: Literal["none"] = "none"
    window_s: Duration = 0.1
    """The time between rows of the `rounds` table, and between the controllers' updates."""

    def settle(self, run: CommonSettings) -> None:
        for key in run.messages.changed("codec", "model_codec"):
            raise InputError(f'messages.{key}: algorithm.kind = "none" sends no updates; remove one of the two')


class OwnAlgorithmSettings(AlgorithmSettings):
    """Your own subclass of `gradwave.Algorithm`."""

    builder = "gradwave.training.algorithms.base:build_own"

    kind: Annotated[Reference, own(), AS_LABEL]
    options: Options = {}
    """Any values, which your class reads from `self.options`."""

    def stores_training(self, run: CommonSettings) -> bool:
        return True
