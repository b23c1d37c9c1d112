"""Workers whose speed changes from round to round (Mays, Elsayed and Hassanein, section IV-A)."""

import bisect
import itertools
import math

from gradwave.harness.devices.work import Work, Workload
from gradwave.harness.settings.profiles import DeviceState
from gradwave.harness.settings.run import RunSettings
from gradwave.harness.settings.task import TaskSettings
from gradwave.harness.support.seeds import Seeds
from gradwave.harness.usercode.references import LIVE_PREFIX, Reference


def state_probabilities(states: int, favourite: int, heat: float) -> list[float]:
    """softmax(one_hot(favourite) / heat).

    >>> [round(chance, 3) for chance in state_probabilities(3, favourite=1, heat=0.5)]
    [0.107, 0.787, 0.107]
    """
    other = math.exp(-1 / heat)
    return [(1 if state == favourite else other) / (1 + (states - 1) * other) for state in range(states)]


def model_name(task: TaskSettings) -> str:
    """What a profile calls the task's model: a built-in's name, or that of the user's class or function."""
    model = task.model
    if not isinstance(model, Reference):
        return model
    return model.name or model.label.removeprefix(LIVE_PREFIX).rpartition(":")[0]


def _model_names(settings: RunSettings) -> dict[str | None, str]:
    if not settings.algorithm.uses_task:
        return {None: "the app's model"}
    return {name: model_name(task) for name, task in settings.named_tasks.items()}


class ChangingDevice:
    """A worker's states. They depend on the seed, the repetition, the worker and the round, and on nothing else.

    Attributes:
        probabilities: Of each state of the profile, in any round.
        round: That of the last message to reach the worker. Its state sets the speed.
    """

    def __init__(self, settings: RunSettings, seeds: Seeds, worker: int) -> None:
        assert settings.workers.profile is not None
        self.states = settings.workers.profile.states
        favourite = seeds.integer("favourite state", worker) % len(self.states)
        self.probabilities = state_probabilities(len(self.states), favourite, settings.workers.state_heat)
        self.round = 0
        self._edges = list(itertools.accumulate(self.probabilities))[:-1]
        self._seeds, self._worker = seeds, worker
        self._models = _model_names(settings)

    def state_index(self, round: int) -> int:
        return bisect.bisect(self._edges, self._seeds.integer("state", self._worker, round) / 2**63)

    def state(self, round: int) -> DeviceState:
        return self.states[self.state_index(round)]

    def time_s(self, samples: float, task: str | None = None, work: Work | Workload | None = None) -> float:
        state = self.state(self.round)
        return samples * state.by_model.get(task or "", state.by_model.get(self._models[task], state.sample_time_s))


def unprofiled_models(settings: RunSettings) -> list[str]:
    """The run's models that a profile of particular models was not measured on."""
    profile = settings.workers.profile
    known = {name for state in profile.states for name in state.by_model} if profile else set()
    models = (model for name, model in _model_names(settings).items() if name not in known)
    return sorted(set(models) - known) if known else []
