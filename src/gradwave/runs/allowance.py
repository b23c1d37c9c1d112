"""What a study grants to one of its runs."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Allowance:
    """What a run may use besides its own process.

    Attributes:
        checkpoints: The folder in which it looks for its training, and leaves it.
        family: Where that folder serves many studies, what sets this run and those that may share with it apart.
    """

    cores: int = 1
    checkpoints: Path | None = None
    family: str = ""
