"""The settings of a whole study, once they are read and checked."""

import hashlib
import json
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from gradwave.harness.settings.run import RunSettings


@dataclass(frozen=True)
class Point:
    """One combination of settings.

    Attributes:
        columns: What tells it from the others in the tables: its case and its swept values.
    """

    settings: RunSettings
    columns: dict[str, Any] = field(default_factory=dict)

    @cached_property
    def record(self) -> dict[str, Any]:
        """Everything that decides its results, apart from the software's versions."""
        fingerprints = {key: reference.fingerprint for key, reference in self.settings.references().items()}
        return {"settings": self.settings.stored(), "fingerprints": fingerprints}

    @cached_property
    def id(self) -> str:
        return hashlib.sha256(json.dumps(self.record, sort_keys=True).encode()).hexdigest()[:16]


@dataclass(frozen=True)
class Experiment:
    """
    Attributes:
        notices: What the user should know about how the settings were read.
    """

    name: str
    points: list[Point]
    repetitions: range
    notices: list[str]
