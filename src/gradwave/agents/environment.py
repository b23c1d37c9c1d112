"""A run as a Gymnasium environment."""

import os
import weakref
from collections.abc import Callable
from typing import Any, cast

import gymnasium
import numpy as np
from numpy.typing import ArrayLike

from gradwave.agents import policies
from gradwave.agents.episode import Step
from gradwave.agents.policies import Observation
from gradwave.harness.settings.run import RunSettings
from gradwave.harness.support.errors import InputError
from gradwave.jobs.process import Child

Info = dict[str, Any]

_LIMITS = ("rounds", "updates", "time")


class RunEnv(gymnasium.Env[Observation, ArrayLike]):
    """The run is made in a child process, so that it has ns-3 and the global generators to itself and may crash.

    Attributes:
        features: The names of the observation's columns.
    """

    def __init__(self, settings: RunSettings, features: tuple[str, ...], reward: Callable[[Info], float]) -> None:
        self.features = features
        self._shape = settings.workers.count, len(features)
        self.observation_space = gymnasium.spaces.Box(-policies.LARGEST, policies.LARGEST, self._shape, np.float32)
        self._each = 2 if features == policies.ALLOCATION_FEATURES else 1
        actions = (settings.workers.count, self._each) if self._each > 1 else self._shape[:1]
        self.action_space = gymnasium.spaces.Box(0.0, 1.0, actions, np.float32)
        self._settings, self._reward = settings, reward
        self._repetition: int | None = None
        self._child: Child | None = None
        self._stop_child: Callable[[], object] = lambda: None
        self._observed: bytes | None = None
        """None unless an episode is under way."""

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Observation, Info]:
        """A seed begins repetition 0 of the experiment with that seed. Without one, the next repetition begins."""
        super().reset(seed=seed)
        if options:
            raise InputError(f"options: reset() takes none, but got {', '.join(map(str, options))}")
        if seed is not None or self._repetition is None:
            seed = int(self.np_random.integers(2**31)) if seed is None else seed % 2**63
            self._settings, self._repetition = self._settings.model_copy(update={"seed": seed}), 0
        else:
            self._repetition += 1
        if not (self._child and self._child.is_alive()):
            self.close()
            self._child = Child("gradwave.agents.episode")
            self._stop_child = weakref.finalize(self, _stop_own, self._child, os.getpid())
        self._observed, info = self._ask((self._settings, self._repetition))
        if self._observed is None:
            raise InputError(f"experiment: the run ended ({info['stop_reason']}) before its agent was asked")
        return self._array(self._observed), {"seed": self._settings.seed, "repetition": self._repetition}

    def step(self, action: ArrayLike) -> tuple[Observation, float, bool, bool, Info]:
        if (before := self._observed) is None:
            raise gymnasium.error.ResetNeeded("no episode is under way; call reset()")
        self._observed, info = self._ask(policies.checked_action(action, self._shape[0], "action", self._each))
        is_over = self._observed is None
        truncated = is_over and info["stop_reason"] in _LIMITS
        return (
            self._array(self._observed or before),
            float(self._reward(info)),
            is_over and not truncated,
            truncated,
            info,
        )

    def close(self) -> None:
        self._stop_child()
        self._child = self._observed = None

    def _array(self, observed: bytes) -> Observation:
        return np.frombuffer(observed, np.float32).reshape(self._shape).copy()

    def _ask(self, request: object) -> Step:
        assert self._child is not None
        try:
            self._child.ask(request)
            return cast(Step, self._child.answer("the run failed"))
        except BaseException:
            self.close()  # After an error or Ctrl-C, the child may be in any state. The next reset starts another.
            raise


def _stop_own(child: Child, pid: int) -> None:
    """A fork, such as a vector environment's, leaves its parent's child alone."""
    if os.getpid() == pid:
        child.stop()
