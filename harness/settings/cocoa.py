from typing import Literal

from gradwave.harness.settings.algorithms import AlgorithmSettings


class CocoaSettings(AlgorithmSettings):
    kind: Literal["cocoa"] = "cocoa"
