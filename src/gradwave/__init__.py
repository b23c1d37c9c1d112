"""Train a PyTorch model while ns-3 carries its updates, on one simulated clock.

What `__all__` lists is the public interface. The submodules are not.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gradwave.agents.making import make_env
    from gradwave.agents.policies import as_controller, as_selection
    from gradwave.harness.kernel.controllers import Observation
    from gradwave.harness.kernel.exchange import Sent
    from gradwave.harness.kernel.messages import Message
    from gradwave.harness.kernel.node import Node
    from gradwave.harness.networks.protocol import Link
    from gradwave.harness.support.errors import GradwaveError, InputError
    from gradwave.store.results import Results, load
    from gradwave.studies.study import run
    from gradwave.training.algorithms.base import Algorithm, Update
    from gradwave.training.algorithms.federated.selection.seen import Candidate, Candidates

__all__ = [
    "Algorithm",
    "Candidate",
    "Candidates",
    "GradwaveError",
    "InputError",
    "Link",
    "Message",
    "Node",
    "Observation",
    "Results",
    "Sent",
    "Update",
    "as_controller",
    "as_selection",
    "load",
    "make_env",
    "run",
]

# Imported on first use, so that `gradwave --help` loads next to nothing.
_HOMES = {
    "Algorithm": "training.algorithms.base",
    "Candidate": "training.algorithms.federated.selection.seen",
    "Candidates": "training.algorithms.federated.selection.seen",
    "GradwaveError": "harness.support.errors",
    "InputError": "harness.support.errors",
    "Link": "harness.networks.protocol",
    "Message": "harness.kernel.messages",
    "Node": "harness.kernel.node",
    "Observation": "harness.kernel.controllers",
    "Results": "store.results",
    "Sent": "harness.kernel.exchange",
    "Update": "training.algorithms.base",
    "as_controller": "agents.policies",
    "as_selection": "agents.policies",
    "load": "store.results",
    "make_env": "agents.making",
    "run": "studies.study",
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return importlib.import_module("gradwave.store.versions").installed("gradwave")
    if name not in _HOMES:
        raise AttributeError(f"module 'gradwave' has no attribute {name!r}")
    return getattr(importlib.import_module(f"gradwave.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
