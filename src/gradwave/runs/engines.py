"""The same run on another engine."""

from gradwave.harness.settings.parse import parse
from gradwave.harness.settings.run import RunSettings
from gradwave.harness.support.errors import InputError


def on_engine(settings: RunSettings, engine: str) -> RunSettings:
    """
    Raises:
        InputError: That engine does not cover these settings. The message names the first that it lacks.
    """
    network = settings.network.model_dump(exclude_none=True, exclude={"phy"})
    if "engine" not in network:
        raise InputError(f'network.kind: "{settings.network.kind}" has only one engine')
    if getattr(settings.network, "scenario", None):
        raise InputError("network.scenario: a scenario of your own runs only on ns-3")
    return parse(RunSettings, dict(settings) | {"network": network | {"engine": engine}})
