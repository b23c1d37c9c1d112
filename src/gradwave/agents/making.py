"""`gradwave.make_env`: from an experiment to a Gymnasium environment."""

import os
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, Literal

from gradwave.agents import policies
from gradwave.experiment.points import read_experiment
from gradwave.harness.settings.parse import parse
from gradwave.harness.settings.run import RunSettings
from gradwave.harness.support.errors import GradwaveError, InputError, suggest

if TYPE_CHECKING:
    from gradwave.agents.environment import RunEnv

Reward = Callable[[dict[str, Any]], float]

_AGENTS: dict[str, tuple[str, str, str, Callable[[policies.Policy], object], tuple[str, ...]]] = {
    "controller": ("controller", "kind", "options", policies.as_controller, policies.CONTROLLER_FEATURES),
    "selection": ("algorithm", "selection", "selection_options", policies.as_selection, policies.SELECTION_FEATURES),
    "allocation": ("network", "allocation", "allocation_options", policies.as_allocation, policies.ALLOCATION_FEATURES),
}
"""The section and key that the agent takes over, the key of that one's options, its plug, and what it sees."""


def make_env(
    experiment: str | os.PathLike[str] | Mapping[str, Any],
    *,
    agent: Literal["controller", "selection", "allocation"] = "controller",
    reward: Reward | None = None,
    overrides: Iterable[str] = (),
    render_mode: None = None,
) -> "RunEnv":
    """A Gymnasium environment in which an episode is a run of the experiment, and a step is a round.

    Args:
        experiment: A TOML file, a preset's name or a dict, as for `run`. It must have a single point.
        agent: `controller` sets each worker's persistence; `selection` chooses the workers of each round;
            `allocation` shares out a cellular uplink, and takes a step whenever the senders or the fades change.
        reward: A function of a step's `info`. By default minus the round's duration; or, where `stop.time_s` is the
            only limit, the fall of the loss.
        overrides: Each `KEY=VALUE`, as for `gradwave run --set`.
        render_mode: Only None, which `gymnasium.make` may pass on.

    Raises:
        InputError: A setting is wrong.
    """
    try:
        from gymnasium.envs.registration import EnvSpec

        from gradwave.agents.environment import RunEnv
        from gradwave.agents.episode import ask_agent
    except ModuleNotFoundError as error:
        raise GradwaveError(f"make_env: {error}; in gradwave's folder, pip install '.[gymnasium]'") from None

    overrides = [overrides] if isinstance(overrides, str) else list(overrides)
    if agent not in _AGENTS:
        raise InputError(f"agent: {agent!r} is not known; {suggest(str(agent), _AGENTS)}")
    if render_mode is not None:
        raise InputError(f"render_mode: {render_mode!r} is not available, since a run has no picture; give None")
    if reward is not None and not callable(reward):
        raise InputError(f"reward: {reward!r} is not a function of a step's info")
    points = read_experiment(experiment, overrides).points
    if len(points) > 1:
        raise InputError(
            f"experiment: an environment needs one point, and this has {len(points)}; remove its cases and its sweep, "
            'or fix the swept keys, as in overrides=["network.background_load=0.4"]'
        )
    section, key, options, plug, features = _AGENTS[agent]
    given = points[0].settings
    if given.algorithm.is_real:
        raise InputError('algorithm.kind: "programs" runs in real time, and cannot wait for an agent; choose another')
    table = {name: value for name, value in getattr(given, section) if name != options} | {key: plug(ask_agent)}
    measure = given.measure.model_copy(update={"transfers": False})  # Nobody could read that table.
    settings = parse(RunSettings, dict(given) | {section: table, "measure": measure})
    env = RunEnv(settings, features, reward or _default_reward(settings))
    arguments = {"experiment": experiment, "agent": agent, "reward": reward, "overrides": overrides}
    env.spec = EnvSpec("gradwave/Run-v0", "gradwave:make_env", kwargs=arguments)
    return env


def _default_reward(settings: RunSettings) -> Reward:
    """An episode's return is what its `[stop]` leaves open: the time that it takes, or how far it gets in its time."""
    if settings.stop.time_s is None or settings.stop.changed("rounds", "updates", "loss", "accuracy", "rule"):
        return lambda info: -info["duration_s"]
    key = "loss_fall" if settings.trains and settings.measure.every else "received"
    return lambda info: info[key]
