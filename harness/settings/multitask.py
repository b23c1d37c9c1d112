from typing import Literal

from gradwave.harness.settings.algorithms import AlgorithmSettings


class MultitaskSettings(AlgorithmSettings):
    kind: Literal["multitask"] = "multitask"
