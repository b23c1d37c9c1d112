"""The environment's side in a child process: a run that pauses whenever its agent has to choose."""

import math
from collections.abc import Generator
from typing import Any, NamedTuple, NoReturn

from gradwave.agents.policies import Observation, Policy
from gradwave.harness.kernel.recorder import Row
from gradwave.harness.kernel.runtime import Runtime
from gradwave.harness.kernel.tables import tables_of
from gradwave.harness.settings.run import RunSettings
from gradwave.harness.support.nanoseconds import NS_PER_S
from gradwave.harness.support.pausing import Pause, pausable
from gradwave.jobs import child
from gradwave.runs.simulation import prepared

_ask: Policy | None = None
"""A process has one episode at a time."""


def ask_agent(observation: Observation) -> Any:
    """The policy that the environment plugs in. It returns when the caller has chosen an action."""
    assert _ask is not None
    return _ask(observation)


class Step(NamedTuple):
    """An observation, as bytes since those pickle quickly, and what led up to it.

    The last one has no observation if there is nothing to choose in that state, as when nobody is sending.
    """

    observation: bytes | None
    info: Row
    is_over: bool = False


class _Shown(BaseException):
    """Carries the last observation out of the run, which needs no action."""


class _Progress:
    """What has happened in a run since it was last asked."""

    def __init__(self) -> None:
        self.runtime: Runtime | None = None
        self._rounds = 0
        self._spent_j = 0.0
        self._latest: Row = {"time_s": 0.0}
        self._losses: dict[str | None, float] = {}

    def info(self) -> Row:
        if (runtime := self.runtime) is None:  # A controller is first asked while the run is being put together.
            return {}
        # An allocation is asked while the network is ahead of the clock.
        rows, now_s = runtime.recorder.rounds[self._rounds :], runtime.network.now_ns / NS_PER_S
        self._rounds += len(rows)
        duration_s, fall = now_s - self._latest["time_s"], 0.0
        for row in rows:
            self._latest |= {key: value for key, value in row.items() if value is not None}
            if (loss := row["loss"]) is not None and math.isfinite(loss):
                task = row.get("task")
                before = self._losses.get(task, runtime.recorder.tracks[task].summary["initial_loss"])
                fall += 0.0 if before is None else before - loss
                self._losses[task] = loss
        self._latest["time_s"] = now_s
        received = sum(row["received"] for row in rows)
        step = {"duration_s": duration_s, "loss_fall": fall, "received": received}
        if hasattr(runtime.settings.network, "allocation"):
            spent_j = sum(account["radio_energy_j"] for account in runtime.network.accounts()[1:])
            step["radio_energy_j"], self._spent_j = spent_j - self._spent_j, spent_j
        return self._latest | step


def episode(settings: RunSettings, repetition: int) -> Generator[Step, list[float], None]:
    """Yields a step, and takes an action, until the run is over."""
    progress = _Progress()

    def run(pause: Pause) -> Step:
        global _ask

        def ask(observation: Observation) -> Any:
            return pause(Step(observation.tobytes(), progress.info()))

        _ask = ask
        with prepared(settings, repetition) as runtime:
            progress.runtime = runtime
            runtime.run()
            runs = tables_of(runtime)["runs"]
            info = progress.info() | {"stop_reason": runtime.course.stop_reason, "notes": runs["notes"][0]}
            return Step(_last_observation(runtime), info, is_over=True)

    last = yield from pausable(run)
    yield last


def _last_observation(runtime: Runtime) -> bytes | None:
    """A learner estimates from it what a truncated episode would still have earned."""
    global _ask

    def show(observation: Observation) -> NoReturn:
        raise _Shown(observation.tobytes())

    _ask = show
    try:
        for part in (runtime.controllers, runtime.program, runtime.network):
            if ask_again := getattr(part, "ask_again", None):
                ask_again(len(runtime.recorder.rounds) + 1)
    except _Shown as shown:
        return bytes(shown.args[0])
    return None


def main() -> None:
    """A pair of settings and repetition begins an episode, and a list is an action."""
    current: Generator[Step, list[float], None] | None = None

    def answer(request: Any, tell: child.Tell) -> Step:
        nonlocal current
        if current and isinstance(request, list):
            return current.send(request)
        if current:
            current.close()  # Before the next begins, since ns-3 holds one network at a time.
        current = episode(*request)
        return next(current)

    child.serve(answer)
