from typing import Literal

from gradwave.harness.settings.networks import NetworkSettings


class FadingSettings(NetworkSettings):
    kind: Literal["fading"] = "fading"
