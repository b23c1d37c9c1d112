"""What a finished run has to tell its user: who was affected, the cause, and a setting that the run really has."""

from collections.abc import Iterator

from gradwave.harness.devices.states import unprofiled_models
from gradwave.harness.kernel.recorder import Row
from gradwave.harness.kernel.runtime import Runtime
from gradwave.harness.settings.run import RunSettings
from gradwave.harness.support.naming import named_nodes

_TIME_LIMITS = ("window_s", "deadline_s", "work_s", "max_staleness", "timeout_factor")
"""The algorithms' settings that shut out an update which comes late."""


def notes_of(runtime: Runtime, workers: list[Row]) -> Iterator[str]:
    settings, course, tracks = runtime.settings, runtime.course, runtime.recorder.tracks.values()
    yield from runtime.recorder.notes()
    yield from course.notes.values()
    yield from runtime.network.notes()
    if cut_off := {row["worker"] for row in workers if _is_cut_off(runtime, row)} - runtime.exchange.ever_absent:
        yield f"No update ever arrived from {named_nodes(cut_off)}: packets were lost on the way."
    if settings.algorithm.learns and (models := unprofiled_models(settings)):
        yield f"The profile was not measured on {', '.join(models)}, and gives its general speed. See gradwave profile."
    if course.stop_reason == "stalled":
        waiting = f" Messages were still under way for {named_nodes(runtime.waited_for)}." if runtime.waited_for else ""
        yield f"The run stalled: {course.cause}.{waiting}"
    if any(track.has_diverged() for track in tracks) or course.stop_reason == "diverged":
        yield f"The model diverged (NaN or infinity), so it has no accuracy. Lower {_learning_rates(settings)}."
    elif settings.algorithm.learns:
        if not any(track.updates for track in tracks):
            yield "The model was never updated."
        yield from _left_out(runtime, _unused(runtime) - cut_off)


def _is_cut_off(runtime: Runtime, row: Row) -> bool:
    """A message that is withdrawn before its repairs run out is never lost, so the packets count too."""
    worker = row["worker"]
    unheard = row["packets_dropped_retry_limit"] and not row["packets_delivered"]
    return bool(runtime.exchange.messages_lost[worker] or unheard) and not runtime.exchange.messages_arrived[worker]


def _unused(runtime: Runtime) -> set[int]:
    """Those that were asked for an update, in time for a round that ended, and of whom none entered the model."""
    exchange, is_updated = runtime.exchange, any(track.updates for track in runtime.recorder.tracks.values())
    if is_updated and not any(exchange.updates_used) and not runtime.course.left_out:
        return set()  # A user's algorithm that does not say which updates it uses.
    asked = exchange.asked if runtime.recorder.rounds else exchange.asking
    unused = (worker for worker in runtime.workers if worker in asked and not exchange.updates_used[worker])
    never_there = (worker for worker in exchange.absent if not exchange.leaves_s[worker])
    return {*unused, *never_there, *runtime.course.left_out}


def _left_out(runtime: Runtime, workers: set[int]) -> Iterator[str]:
    away = workers & runtime.exchange.ever_absent
    lossy = {worker for worker in workers - away if runtime.exchange.messages_lost[worker]}
    for group, cause in (
        (away, "They were absent; see workers.absences."),
        (lossy, "Their messages were lost."),
        (workers - away - lossy, _lateness(runtime)),
    ):
        if group:
            yield f"Never entered the model: {named_nodes(group)}. {cause}".rstrip()


def _lateness(runtime: Runtime) -> str:
    if runtime.course.stop_reason == "stalled":
        return ""
    algorithm = runtime.settings.algorithm
    limits = [f"algorithm.{key}" for key in _TIME_LIMITS if getattr(algorithm, key, None) is not None]
    if limits and runtime.recorder.rounds:
        return f"Their updates came too late; raise {' and '.join(limits)}."
    limit = {"time": "time_s", "rounds": "rounds", "updates": "updates"}.get(runtime.course.stop_reason or "")
    is_waiting = bool(runtime.waited_for) or not runtime.recorder.rounds or hasattr(algorithm, "concurrency")
    return f"The run ended before their updates came; raise stop.{limit}." if limit and is_waiting else ""


def _learning_rates(settings: RunSettings) -> str:
    """The settings that say how far a step goes."""
    algorithm = settings.algorithm
    if not hasattr(algorithm, "learning_rate"):
        return "the learning rate in your own code"
    own = [task.learning_rate is not None for task in settings.tasks or ()]
    keys = [] if own and all(own) else ["algorithm.learning_rate"]
    keys += ["the learning_rate of [[tasks]]"] * any(own)
    if (
        getattr(algorithm, "server_optimizer", "sgd") != "sgd"
        or (getattr(algorithm, "server_learning_rate", 0) or 0) > 1
    ):
        keys.append("algorithm.server_learning_rate")
    if hasattr(algorithm, "consensus_step") and settings.messages.codec != "none":
        keys.append("algorithm.consensus_step")
    return " or ".join(keys)
