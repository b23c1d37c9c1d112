"""The setting of a learning-rate schedule."""

from typing import Annotated

from gradwave.harness.settings.algorithms.base import AlgorithmSettings
from gradwave.harness.settings.base import AS_LABEL, own
from gradwave.harness.settings.common import CommonSettings
from gradwave.harness.support.errors import InputError
from gradwave.harness.usercode.references import Reference


class ScheduledSettings(AlgorithmSettings):
    schedule: Annotated[str | Reference, own("constant", "cosine"), AS_LABEL] = "constant"
    """The learning rate schedule: `constant`, `cosine`, or your own function of the round, which returns a factor on
    `learning_rate`."""

    def settle(self, run: CommonSettings) -> None:
        is_open_ended = run.stop.rounds is None and run.stop.changed("time_s", "updates", "loss", "accuracy", "rule")
        if self.schedule == "cosine" and is_open_ended:
            raise InputError('algorithm.schedule: "cosine" falls to 0 over the rounds of the run; set stop.rounds')
