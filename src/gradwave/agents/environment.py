"""A run as a Gymnasium environment."""

import os
import weakref
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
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
        self._is_under_way = False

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
            # A child ends with the thread that started it, and the caller's may end before the episode does.
            keeper = ThreadPoolExecutor(1, "gradwave")
            self._child = keeper.submit(Child, "gradwave.agents.episode").result()
            self._stop_child = weakref.finalize(self, _stop_own, self._child, keeper, os.getpid())
        observed, info, is_over = self._ask((self._settings, self._repetition))
        self._is_under_way = not is_over
        if is_over or observed is None:
            raise InputError(f"experiment: the run ended ({info['stop_reason']}) before its agent was asked")
        return self._array(observed), {"seed": self._settings.seed, "repetition": self._repetition}

    def step(self, action: ArrayLike) -> tuple[Observation, float, bool, bool, Info]:
        if not self._is_under_way:
            raise gymnasium.error.ResetNeeded("no episode is under way; call reset()")
        observed, info, is_over = self._ask(policies.checked_action(action, self._shape[0], "action", self._each))
        self._is_under_way = not is_over
        if observed is None:
            observation = np.zeros(self._shape, np.float32)
            observation[:, self.features.index("time_s")] = info["time_s"]
        else:
            observation = self._array(observed)
        truncated = is_over and info["stop_reason"] in _LIMITS
        return observation, float(self._reward(info)), is_over and not truncated, truncated, info

    def close(self) -> None:
        self._stop_child()
        self._child, self._is_under_way = None, False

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


def _stop_own(child: Child, keeper: ThreadPoolExecutor, pid: int) -> None:
    """A fork, such as a vector environment's, leaves its parent's child alone."""
    if os.getpid() == pid:
        child.stop()
        keeper.shutdown(wait=False)
